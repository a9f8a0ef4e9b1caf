//go:build cgo && !gorgonia

package gpu

// #include "call.h"
import "C"

import (
	"time"
	"unsafe"

	"github.com/muster-gpu/muster/cuda/internal/driver"
)

func deviceCount() (int, error) {
	var count C.int
	err := check("cuDeviceGetCount", C.in_cuDeviceGetCount(0, &count))
	return int(count), err
}

func deviceAt(ordinal int) (d C.CUdevice, err error) {
	err = check("cuDeviceGet", C.in_cuDeviceGet(0, &d, C.int(ordinal)))
	return d, err
}

func retainContext(d C.CUdevice) (context C.CUcontext, err error) {
	err = check("cuDevicePrimaryCtxRetain", C.in_cuDevicePrimaryCtxRetain(0, &context, d))
	return context, err
}

func releaseContext(d C.CUdevice) error {
	return check("cuDevicePrimaryCtxRelease", C.in_cuDevicePrimaryCtxRelease_v2(0, d))
}

func createStream(context C.CUcontext, priority int) (s C.CUstream, err error) {
	err = check("cuStreamCreate", C.in_cuStreamCreateWithPriority(context, &s, C.CU_STREAM_NON_BLOCKING, C.int(priority)))
	return s, err
}

func (s *stream) destroy() error {
	return check("cuStreamDestroy", C.in_cuStreamDestroy_v2(s.context, s.handle))
}

func (s *stream) Idle() (bool, error) {
	return ready("cuStreamQuery", C.in_cuStreamQuery(s.context, s.handle))
}

func (s *stream) synchronize() error {
	return check("cuStreamSynchronize", C.in_cuStreamSynchronize(s.context, s.handle))
}

func (s *stream) Copy(dst, src uintptr, bytes int64) error {
	return check("cuMemcpyAsync", C.in_cuMemcpyAsync(s.context, C.CUdeviceptr(dst), C.CUdeviceptr(src), C.size_t(bytes), s.handle))
}

func (s *stream) copyIn(dst uintptr, src unsafe.Pointer, bytes int) error {
	return check("cuMemcpyHtoDAsync", C.in_cuMemcpyHtoDAsync_v2(s.context, C.CUdeviceptr(dst), src, C.size_t(bytes), s.handle))
}

func (s *stream) copyOut(dst unsafe.Pointer, src uintptr, bytes int) error {
	return check("cuMemcpyDtoHAsync", C.in_cuMemcpyDtoHAsync_v2(s.context, dst, C.CUdeviceptr(src), C.size_t(bytes), s.handle))
}

func (s *stream) launch(f C.CUfunction, call *driver.Call) error { return s.launchDirectly(f, call) }

func createEvent(context C.CUcontext, flags C.unsigned) (e C.CUevent, err error) {
	err = check("cuEventCreate", C.in_cuEventCreate(context, &e, flags))
	return e, err
}

func (s *stream) Record(e driver.Event) error {
	return check("cuEventRecord", C.in_cuEventRecord(s.context, e.(*event).handle, s.handle))
}

func (s *stream) Wait(e driver.Event) error {
	return check("cuStreamWaitEvent", C.in_cuStreamWaitEvent(s.context, s.handle, e.(*event).handle, 0))
}

func (e *event) Done() (bool, error) {
	return ready("cuEventQuery", C.in_cuEventQuery(e.context, e.handle))
}

func (e *event) Since(start driver.Event) (time.Duration, error) {
	var ms C.float
	err := check("cuEventElapsedTime", C.in_cuEventElapsedTime(e.context, &ms, start.(*event).handle, e.handle))
	return time.Duration(float64(ms) * float64(time.Millisecond)), err
}

func (e *event) Close() error {
	return check("cuEventDestroy", C.in_cuEventDestroy_v2(e.context, e.handle))
}

func loadModule(context C.CUcontext, image []byte) (C.CUmodule, error) {
	return loadDirectly(context, image)
}

func unloadModule(context C.CUcontext, m C.CUmodule) error {
	return check("cuModuleUnload", C.in_cuModuleUnload(context, m))
}

func findFunction(context C.CUcontext, m C.CUmodule, symbol string) (f C.CUfunction, err error) {
	name := append([]byte(symbol), 0)
	err = check("cuModuleGetFunction", C.in_cuModuleGetFunction(context, &f, m, (*C.char)(unsafe.Pointer(&name[0]))))
	return f, err
}
