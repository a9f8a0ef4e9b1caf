//go:build cgo

package gpu

// #include "call.h"
import "C"

import (
	"fmt"

	"github.com/muster-gpu/muster/cuda/internal/driver"
)

// resultError is a CUresult other than success.
type resultError struct {
	call   string
	result C.CUresult
}

func check(call string, result C.CUresult) error {
	if result == C.CUDA_SUCCESS {
		return nil
	}
	return &resultError{call, result}
}

// ready reads the result of a query.
func ready(call string, result C.CUresult) (bool, error) {
	if result == C.CUDA_ERROR_NOT_READY {
		return false, nil
	}
	return result == C.CUDA_SUCCESS, check(call, result)
}

//nolint:gocritic // it misreads the pointer checks that cgo generates
func (e *resultError) Error() string {
	if e.result > C.result_too_old {
		return fmt.Sprintf("%s needs CUDA %s, and the driver has %s; upgrade the NVIDIA driver",
			e.call, release(int(e.result-C.result_too_old)), release(driverVersion()))
	}
	var name, text *C.char
	C.in_cuGetErrorName(0, e.result, &name)
	C.in_cuGetErrorString(0, e.result, &text)
	if name == nil || text == nil {
		return fmt.Sprintf("%s: CUDA error %d", e.call, e.result)
	}
	if e.Unwrap() == driver.ErrPoisoned { //nolint:errorlint // Unwrap returns a bare class
		// The call that meets a fault is not the one that caused it.
		return fmt.Sprintf("%s (%s)", C.GoString(text), C.GoString(name))
	}
	return fmt.Sprintf("%s: %s (%s)", e.call, C.GoString(text), C.GoString(name))
}

// Unwrap returns the failure's class, if it has one.
func (e *resultError) Unwrap() error {
	switch e.result {
	case C.CUDA_ERROR_OUT_OF_MEMORY:
		return driver.ErrOutOfMemory
	case C.CUDA_ERROR_ECC_UNCORRECTABLE, C.CUDA_ERROR_NVLINK_UNCORRECTABLE, C.CUDA_ERROR_CONTAINED,
		C.CUDA_ERROR_ILLEGAL_ADDRESS, C.CUDA_ERROR_LAUNCH_TIMEOUT, C.CUDA_ERROR_ASSERT,
		C.CUDA_ERROR_HARDWARE_STACK_ERROR, C.CUDA_ERROR_ILLEGAL_INSTRUCTION, C.CUDA_ERROR_MISALIGNED_ADDRESS,
		C.CUDA_ERROR_INVALID_ADDRESS_SPACE, C.CUDA_ERROR_INVALID_PC, C.CUDA_ERROR_LAUNCH_FAILED,
		C.CUDA_ERROR_TENSOR_MEMORY_LEAK, C.CUDA_ERROR_EXTERNAL_DEVICE:
		return driver.ErrPoisoned
	}
	if e.result == C.CUDA_ERROR_NOT_SUPPORTED || e.result > C.result_too_old {
		return driver.ErrUnavailable
	}
	return nil
}

func driverVersion() int {
	var version C.int
	C.in_cuDriverGetVersion(0, &version)
	return int(version)
}

func release(version int) string { return fmt.Sprintf("%d.%d", version/1000, version%1000/10) }
