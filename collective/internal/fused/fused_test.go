package fused

import (
	"errors"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/muster-gpu/muster/collective/internal/reduce"
	"github.com/muster-gpu/muster/collective/internal/serial"
	"github.com/muster-gpu/muster/cuda"
	"github.com/muster-gpu/muster/dtype"
	"github.com/muster-gpu/muster/internal/gputest"
)

func everyShape() (shapes []shape) {
	for _, elem := range dtype.All()[:dtype.Float64] {
		for op := reduce.Sum; op <= reduce.Avg; op++ {
			shapes = append(shapes, shape{elem, op, 2, 3})
		}
	}
	return shapes
}

func TestEveryKernelAssembles(t *testing.T) {
	assembler, err := exec.LookPath("ptxas")
	if err != nil && !gputest.Required() {
		t.Skip("needs ptxas, from the CUDA toolkit")
	} else if err != nil {
		t.Fatal(err)
	}
	var module strings.Builder
	for i, s := range everyShape() {
		source := strings.Replace(s.source(), entry, entry+s.elem.String()+s.op.String(), 1)
		if i > 0 {
			_, source, _ = strings.Cut(source, ".address_size 64")
		}
		module.WriteString(source)
	}
	file := filepath.Join(t.TempDir(), "all.ptx")
	if err := os.WriteFile(file, []byte(module.String()), 0o600); err != nil {
		t.Fatal(err)
	}
	if output, err := exec.CommandContext(t.Context(), assembler, "-arch=sm_80", "-o", file+".cubin", file).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
}

func TestGPUEveryKernelMatchesASerialReduction(t *testing.T) {
	device, err := cuda.Open("cuda:0", cuda.Options{})
	gputest.Need(t, err)
	defer device.Close()
	ctx, random := t.Context(), rand.New(rand.NewPCG(1, 2))
	stream, err := device.Stream(ctx)
	if err != nil {
		t.Fatal(err)
	}
	var kernels Kernels
	for _, s := range everyShape() {
		const count = 5003
		var inputs [][]byte
		var arrays []cuda.Array
		for range s.sources + 1 {
			input := serial.Hostile(random, s.elem, count)
			array, err := stream.Alloc(cuda.Request{Type: s.elem, Len: count})
			if err = errors.Join(err, array.Upload(ctx, stream, input)); err != nil {
				t.Fatal(err)
			}
			inputs, arrays = append(inputs, input), append(arrays, array)
		}
		want, outputs := serial.Reduce(s.elem, s.op.String(), inputs[:s.sources]), arrays[s.sources-1:]
		if err := kernels.Reduce(stream, s.op, outputs, arrays[:s.sources]); err != nil {
			t.Fatalf("%v of %v: %v", s.op, s.elem, err)
		}
		for _, output := range outputs {
			got := make([]byte, len(want))
			if err := errors.Join(output.Download(ctx, stream, got), serial.Compare(s.elem, got, want)); err != nil {
				t.Errorf("%v of %v: %v", s.op, s.elem, err)
			}
		}
	}
}
