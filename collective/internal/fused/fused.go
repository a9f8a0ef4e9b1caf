// Package fused reduces any number of buffers of one GPU into any number of others with a
// single kernel. It writes the kernel as PTX, so it needs the driver and no compiler.
package fused

import (
	"context"
	"encoding/binary"
	"fmt"

	"github.com/muster-gpu/muster/collective/internal/reduce"
	"github.com/muster-gpu/muster/cuda"
	"github.com/muster-gpu/muster/dtype"
)

const (
	// maxThreads keeps a grid legal. Threads loop over what is beyond it.
	maxThreads = 1 << 30
	// A kernel takes a microsecond less to enqueue than the driver's copy. Below this size the driver
	// copies all the same, so that a job which needs no other kernel never waits for one to load.
	kernelCopyBytes = 8 << 20
)

// Kernels holds the kernels that one caller has used. Its zero value is ready.
type Kernels struct {
	loaded map[key]*kernel
	uses   []cuda.Use
}

type key struct {
	device *cuda.Device
	shape  shape
}

type kernel struct {
	*cuda.Kernel
	argument []byte
	boxed    []any // argument, as Launch takes it
}

// Reduce enqueues what package reduce does on the host. An output may be one of the sources.
func (k *Kernels) Reduce(stream *cuda.Stream, op reduce.Op, outputs, sources []cuda.Array) error {
	elem := sources[0].Type()
	if len(sources) == 1 {
		return k.Copy(stream, outputs, sources[0])
	}
	if elem.IsFloat() && elem.Size() == 1 {
		return fmt.Errorf("%v can be reduced on GPUs only by NCCL, which takes one rank on each and fixes no order", elem)
	}
	return k.launch(stream, shape{elem, op, len(outputs), len(sources)}, outputs, sources)
}

// Copy enqueues a copy of source to each output, which reads it once.
func (k *Kernels) Copy(stream *cuda.Stream, outputs []cuda.Array, source cuda.Array) error {
	switch {
	case len(outputs) == 0:
		return nil
	case len(outputs) == 1 && !kernelCopiesFaster(outputs[0], source):
		return stream.Copy(outputs[0], source)
	}
	unit := dtype.Uint8
	if source.Type().Size() >= 4 {
		unit = dtype.Uint32
	}
	return k.launch(stream, shape{unit, reduce.Sum, len(outputs), 1}, outputs, []cuda.Array{source})
}

func kernelCopiesFaster(dst, src cuda.Array) bool {
	return src.Size() >= kernelCopyBytes && dst.Address() != src.Address() && (dst.Address()|src.Address())%vectorBytes == 0
}

func (k *Kernels) launch(stream *cuda.Stream, s shape, outputs, sources []cuda.Array) error {
	found, err := k.find(stream.Device(), s)
	if err != nil {
		return err
	}
	k.uses = k.uses[:0]
	for _, output := range outputs {
		k.uses = append(k.uses, cuda.Use{Array: output, Write: true})
	}
	for _, source := range sources {
		k.uses = append(k.uses, cuda.Use{Array: source})
	}

	size := int(sources[0].Size())
	vectors, count := size/vectorBytes, size/s.elem.Size()
	argument := found.argument[:0]
	for _, use := range k.uses {
		if use.Array.Address()%vectorBytes != 0 {
			vectors = 0
		}
		argument = binary.LittleEndian.AppendUint64(argument, uint64(use.Array.Address()))
	}
	binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(argument, uint64(vectors)), uint64(count))

	config := cuda.Threads(min(maxThreads, max(vectors, count-vectors*vectorBytes/s.elem.Size())))
	config.Uses = k.uses
	return stream.Launch(found.Kernel, config, found.boxed...)
}

func (k *Kernels) find(device *cuda.Device, s shape) (*kernel, error) {
	if found := k.loaded[key{device, s}]; found != nil {
		return found, nil
	}
	// The driver's compiler cannot be interrupted, and takes milliseconds.
	module, err := device.Load(context.Background(), []byte(s.source()))
	if err != nil {
		return nil, err
	}
	found := &kernel{argument: make([]byte, s.argumentBytes())}
	if found.Kernel, err = module.Kernel(entry); err != nil {
		return nil, err
	}
	found.boxed = []any{found.argument}
	if k.loaded == nil {
		k.loaded = map[key]*kernel{}
	}
	k.loaded[key{device, s}] = found
	return found, nil
}
