//go:build cgo

package gpu

// #include "call.h"
import "C"

import (
	"bytes"
	"context"
	"debug/elf"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/muster-gpu/muster/cuda/internal/compile"
	"github.com/muster-gpu/muster/cuda/internal/driver"
)

type function struct {
	handle C.CUfunction

	mu     sync.Mutex
	shared int // the dynamic shared memory that it has opted in to
}

func (d *device) Compile(ctx context.Context, source compile.Source) (driver.Module, error) {
	image, err := compile.Compiler{}.GPU(ctx, source, 10*d.info.Major+d.info.Minor)
	if err != nil {
		return driver.Module{}, err
	}
	module, err := d.load(image.Code, image.Kernels)
	module.Log = image.Log
	return module, err
}

func (d *device) Load(image []byte) (driver.Module, error) {
	if !bytes.HasPrefix(image, []byte(elf.ELFMAG)) {
		if !bytes.Contains(image, []byte(".version")) {
			return driver.Module{}, errors.New("it is neither PTX nor a cubin")
		}
		kernels, err := compile.PTXKernels(image)
		if err != nil {
			return driver.Module{}, err
		}
		return d.load(append(slices.Clip(image), 0), kernels)
	}
	kernels, err := cubinKernels(image)
	if err != nil {
		return driver.Module{}, fmt.Errorf("it is not a whole cubin: %w", err)
	}
	module, err := d.load(image, kernels)
	if err != nil {
		return driver.Module{}, err
	}
	for i := range module.Functions {
		if err := d.askParams(&module.Functions[i]); err != nil {
			return driver.Module{}, errors.Join(err, module.Unload())
		}
	}
	return module, nil
}

func (d *device) load(image []byte, kernels []compile.Kernel) (driver.Module, error) {
	handle, err := loadModule(d.context, image)
	if err != nil {
		return driver.Module{}, err
	}
	module := driver.Module{Unload: func() error { return unloadModule(d.context, handle) }}
	for _, kernel := range kernels {
		f, err := findFunction(d.context, handle, kernel.Symbol)
		if err != nil {
			return driver.Module{}, errors.Join(fmt.Errorf("kernel %s: %w", kernel.Name, err), module.Unload())
		}
		module.Functions = append(module.Functions, driver.NewFunction(kernel, &function{handle: f}))
	}
	return module, nil
}

// cubinKernels also makes sure that the file is whole, since the driver is not told its length.
func cubinKernels(image []byte) ([]compile.Kernel, error) {
	const isEntry = 0x10 // in a symbol's st_other
	file, err := elf.NewFile(bytes.NewReader(image))
	if err != nil {
		return nil, err
	}
	if file.Machine != elf.EM_CUDA {
		return nil, fmt.Errorf("it holds code for %v", file.Machine)
	}
	for _, section := range file.Sections {
		if section.Type == elf.SHT_PROGBITS && section.Offset+section.FileSize > uint64(len(image)) {
			return nil, fmt.Errorf("section %s ends beyond the file", section.Name)
		}
	}
	symbols, err := file.Symbols()
	if err != nil {
		return nil, err
	}
	var kernels []compile.Kernel
	for _, symbol := range symbols {
		if elf.ST_TYPE(symbol.Info) == elf.STT_FUNC && symbol.Other&isEntry != 0 {
			kernels = append(kernels, compile.Kernel{Name: compile.KernelName(symbol.Name), Symbol: symbol.Name})
		}
	}
	return kernels, nil
}

func (d *device) askParams(f *driver.Function) error {
	for {
		var offset, size C.size_t
		result := C.in_cuFuncGetParamInfo(d.context, f.Entry.(*function).handle, C.size_t(len(f.Params)), &offset, &size)
		if result == C.CUDA_ERROR_INVALID_VALUE {
			*f = driver.NewFunction(f.Kernel, f.Entry)
			return nil
		}
		if err := check("reading a cubin's parameters", result); err != nil {
			return err
		}
		f.Params = append(f.Params, compile.Param{Size: int(size)})
	}
}

func (s *stream) Launch(call *driver.Call) error {
	f := call.Function.Entry.(*function)
	// More than 48 KiB needs an opt-in. Static shared memory counts too, so any use opts in.
	if call.Shared > 0 {
		if err := f.allowShared(s.device.context, call.Shared); err != nil {
			return err
		}
	}
	return s.launch(f.handle, call)
}

func (f *function) allowShared(context C.CUcontext, bytes int) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if bytes <= f.shared {
		return nil
	}
	result := C.in_cuFuncSetAttribute(context, f.handle, C.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, C.int(min(bytes, 1<<30)))
	if result == C.CUDA_ERROR_INVALID_VALUE {
		return fmt.Errorf("%d bytes of shared memory are more than a block can have", bytes)
	}
	if result == C.CUDA_SUCCESS {
		f.shared = bytes
	}
	return check("cuFuncSetAttribute", result)
}
