package test

import (
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"testing"
	"time"
)

var largestInput = flag.Int64("input", 0, "send a kernel job this many MiB, and want the coordinator to stay within its memory limit")

// writeNoise writes an npy file in which no block repeats.
func (r *rig) writeNoise(name string, size int64) {
	file, err := os.Create(r.path(name))
	if err != nil {
		r.t.Fatal(err)
	}
	defer file.Close()
	header := fmt.Sprintf("%-117s\n", fmt.Sprintf("{'descr':'|u1','fortran_order':False,'shape':(%d,)}", size))
	if _, err = fmt.Fprintf(file, "\x93NUMPY\x01\x00%c\x00%s", len(header), header); err == nil {
		_, err = io.CopyN(file, rand.NewChaCha8([32]byte{}), size)
	}
	if err != nil {
		r.t.Fatal(err)
	}
}

func TestALargeInputStaysWithinTheMemoryLimit(t *testing.T) {
	if *largestInput == 0 {
		t.Skip("needs -input MIB")
	}
	r := newCluster(t, "a")
	r.writeNoise("x.npy", *largestInput<<20)
	r.write("look.cu", "__global__ void look(const unsigned char *x) {}")
	r.write("job.yaml", "kernels: look.cu\nmemory: 256M\narrays: {x: {file: x.npy, shard: true, stream: true}}\nsteps: [{kernel: look, grid: 1, block: 1, args: [x]}]")
	start := time.Now()
	r.muster("run", "--device", "cpu", "-f", "job.yaml")
	peak := r.coordinator.footprint().peak
	t.Logf("%d MiB took %.1f s, and the coordinator at most %.0f MiB", *largestInput, time.Since(start).Seconds(), peak)
	const limit, program = 1024, 100 // MiB
	if peak > limit+program {
		t.Error("that is over its memory limit")
	}
}
