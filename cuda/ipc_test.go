//go:build cgo

package cuda_test

import (
	"errors"
	"testing"

	"github.com/muster-gpu/muster/cuda"
	"github.com/muster-gpu/muster/internal/testrig/gputest"
)

// It covers what one process can. The tests of package collective import memory in another.
func TestGPUExports(t *testing.T) {
	device, err := cuda.Open("cuda:0", cuda.Options{})
	gputest.Need(t, err)
	defer device.Close()
	before := device.Stats().Memory.Live
	memory, err := device.AllocExportable("shared", cuda.ExportGrain+1)
	if err != nil {
		t.Fatal(err)
	}
	export, err := device.Export(memory.Address() + 4096)
	if err != nil || export.Base != memory.Address() || export.Size != 2*cuda.ExportGrain || !device.IsLive(export) {
		t.Fatalf("got %+v and %v", export, err)
	}
	if charged := device.Stats().Memory.Live - before; charged != export.Size {
		t.Errorf("%d bytes are charged", charged)
	}
	if _, err := device.Import(export); err == nil {
		t.Error("a process imported its own memory")
	}
	memory.Close()
	if device.Stats().Memory.Live != before {
		t.Error("the memory is still charged")
	}
	if _, err := device.AllocExportable("in its place", export.Size); err != nil || device.IsLive(export) {
		t.Errorf("freed memory counts as live, or %v", err)
	}

	stream, errStream := device.Stream(t.Context())
	pooled, errAlloc := cuda.Alloc[byte](stream, cuda.ExportGrain)
	if err := errors.Join(errStream, errAlloc); err != nil {
		t.Fatal(err)
	}
	if _, err := device.Export(pooled.Address()); err == nil {
		t.Error("memory of the pool was exported")
	}
}
