package main

import (
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"testing"
	"time"
)

var largestInput = flag.Int64("input", 0, "send a kernel job this many MiB, and want the coordinator no larger than for a tenth of that")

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

func TestALargerInputTakesNoMoreMemory(t *testing.T) {
	if *largestInput == 0 {
		t.Skip("needs -input MIB")
	}
	var peaks []float64
	for _, size := range []int64{*largestInput / 10, *largestInput} {
		r := newDefaultCluster(t, "a")
		r.writeNoise("x.npy", size<<20)
		r.write("look.cu", "__global__ void look(const unsigned char *x) {}")
		r.write("job.yaml", "kernels: look.cu\nmemory: 256M\narrays: {x: {file: x.npy, shard: true}}\nsteps: [{kernel: look, grid: 1, block: 1, args: [x]}]")
		start := time.Now()
		r.muster("run", "--device", "cpu", "-f", "job.yaml")
		peaks = append(peaks, r.coordinator.footprint().peak)
		t.Logf("%d MiB took %.1f s, and the coordinator at most %.0f MiB", size, time.Since(start).Seconds(), peaks[len(peaks)-1])
	}
	if peaks[1] > 1.25*peaks[0] {
		t.Errorf("the coordinator grew from %.0f to %.0f MiB", peaks[0], peaks[1])
	}
}
