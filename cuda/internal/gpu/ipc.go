//go:build cgo

package gpu

// #cgo noescape in_cuPointerGetAttribute
// #cgo nocallback in_cuPointerGetAttribute
// #include "call.h"
import "C"

import (
	"errors"
	"unsafe"

	"github.com/muster-gpu/muster/cuda/internal/driver"
)

var errNotExportable = errors.New("the memory does not come from cuMemAlloc")

// AllocExportable first empties the pool's cache, which the budget counts as room.
func (d *device) AllocExportable(bytes int64) (uintptr, error) {
	if err := d.TrimPool(0); err != nil {
		return 0, err
	}
	var addr C.CUdeviceptr
	err := check("cuMemAlloc", C.in_cuMemAlloc_v2(d.context, &addr, C.size_t(bytes)))
	return uintptr(addr), err
}

func (d *device) FreeExportable(addr uintptr) error {
	return check("cuMemFree", C.in_cuMemFree_v2(d.context, C.CUdeviceptr(addr)))
}

// pointerAttribute returns 0 for an address that the driver does not know. A narrower attribute fills the low bytes.
//
//nolint:gocritic // it misreads the pointer checks that cgo generates
func (d *device) pointerAttribute(addr uintptr, attribute C.unsigned) (value uint64) {
	if C.in_cuPointerGetAttribute(d.context, unsafe.Pointer(&value), attribute, C.CUdeviceptr(addr)) != C.CUDA_SUCCESS {
		return 0
	}
	return value
}

func (d *device) AllocationID(addr uintptr) uint64 {
	return d.pointerAttribute(addr, C.CU_POINTER_ATTRIBUTE_BUFFER_ID)
}

func (d *device) Export(addr uintptr) (driver.Export, error) {
	if d.pointerAttribute(addr, C.CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE) == 0 {
		return driver.Export{}, errNotExportable
	}
	var base C.CUdeviceptr
	var size C.size_t
	if err := check("cuMemGetAddressRange", C.in_cuMemGetAddressRange_v2(d.context, &base, &size, C.CUdeviceptr(addr))); err != nil {
		return driver.Export{}, err
	}
	export := driver.Export{ID: d.AllocationID(uintptr(base)), Base: uintptr(base), Size: int64(size)}
	if export.ID == 0 {
		return driver.Export{}, errors.New("the driver gives the allocation no id")
	}
	err := check("cuIpcGetMemHandle", C.in_cuIpcGetMemHandle(d.context, handleOf(&export), base))
	return export, err
}

func handleOf(export *driver.Export) *C.CUipcMemHandle {
	return (*C.CUipcMemHandle)(unsafe.Pointer(&export.Handle))
}

func (d *device) Import(export driver.Export) (uintptr, error) {
	var addr C.CUdeviceptr
	err := check("cuIpcOpenMemHandle", C.in_cuIpcOpenMemHandle_v2(d.context, &addr, *handleOf(&export), C.CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS))
	return uintptr(addr), err
}

func (d *device) CloseImport(addr uintptr) error {
	return check("cuIpcCloseMemHandle", C.in_cuIpcCloseMemHandle(d.context, C.CUdeviceptr(addr)))
}
