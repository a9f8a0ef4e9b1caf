//go:build cgo

package compile_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"testing"
	"time"
	"unsafe"

	"github.com/muster-gpu/muster/cuda/internal/compile"
)

func mustLaunch(b *testing.B, module *compile.Module, kernel string, launch compile.Launch) time.Duration {
	start := time.Now()
	if err := module.Launch(b.Context(), kernel, launch); err != nil {
		b.Fatal(err)
	}
	return time.Since(start)
}

// BenchmarkKMeans takes turns between a kernel on one CPU and the same work as a plain
// C loop, checks that they agree, and reports the median ratio of their times.
func BenchmarkKMeans(b *testing.B) {
	const rows, columns, clusters = 1 << 16, 64, 10
	peer := filepath.Join(b.TempDir(), "kmeans")
	if out, err := exec.Command("cc", "-O3", "-march=native", "-o", peer, "testdata/kmeans.c").CombinedOutput(); err != nil {
		b.Fatalf("%v: %s", err, out)
	}
	module := hostModule(b, testSource(b, "kmeans.cu"))
	random := rand.New(rand.NewPCG(5, 6))
	points := make([]float32, rows*columns)
	for i := range points {
		points[i] = float32(random.IntN(17)) // whole numbers, so that both sides are exact
	}

	var ratios, perRow []float64
	for b.Loop() {
		labels, sums, sizes := make([]int32, rows), make([]float32, clusters*columns), make([]float32, clusters)
		launch := compile.Launch{Grid: line(rows / 256), Block: line(256), Threads: 1, Args: []unsafe.Pointer{
			arg(&points[0]), arg(int32(rows)), arg(int32(columns)), arg(&points[0]), arg(int32(clusters)),
			arg(&labels[0]), arg(&sums[0]), arg(&sizes[0])}}
		mustLaunch(b, module, "assign", launch)
		ours := mustLaunch(b, module, "assign", launch)
		var total int32
		for _, label := range labels {
			total += label
		}

		cmd := exec.Command(peer, fmt.Sprint(rows), fmt.Sprint(columns), fmt.Sprint(clusters))
		cmd.Stdin = bytes.NewReader(unsafe.Slice((*byte)(unsafe.Pointer(&points[0])), 4*len(points)))
		out, err := cmd.Output()
		var theirs time.Duration
		_, _ = fmt.Sscan(string(out), &theirs)
		if want := fmt.Sprintf("%d %d %.0f %.0f\n", theirs, total, sizes[0], sums[0]); err != nil || string(out) != want {
			b.Fatalf("the C loop gave %q (%v), and the kernel %q", out, err, want)
		}
		ratios, perRow = append(ratios, float64(ours)/float64(theirs)), append(perRow, float64(ours)/rows)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(perRow), "ns/row")
	b.ReportMetric(median(ratios), "times-C")
}

// BenchmarkSlots reports how much faster a launch is on every CPU than on one: for
// a kernel whose atomics all hit a few addresses, and for one that has work to do between them.
func BenchmarkSlots(b *testing.B) {
	module := hostModule(b, compile.Source{Text: `extern "C" __global__ void k(float *sums, int work) {
		float x = threadIdx.x;
		while (work--) x = x * 0.5f + 1;
		for (int i = 0; i < 4; i++) atomicAdd(&sums[i], x);
	}`})
	for name, work := range map[string]int32{"contended": 0, "busy": 2000} {
		b.Run(name, func(b *testing.B) {
			var ratios []float64
			for b.Loop() {
				launch := compile.Launch{Grid: line(1024), Block: line(64), Args: []unsafe.Pointer{arg(new([4]float32)), arg(work)}}
				one := mustLaunch(b, module, "k", launch)
				launch.Threads = runtime.NumCPU()
				ratios = append(ratios, float64(one)/float64(mustLaunch(b, module, "k", launch)))
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(median(ratios), "speedup")
		})
	}
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// BenchmarkBarrier reports what one thread pays for one __syncthreads.
func BenchmarkBarrier(b *testing.B) {
	const blocks, threads, barriers = 16, 256, 100
	module := hostModule(b, compile.Source{Text: `extern "C" __global__ void k(int n) { while (n--) __syncthreads(); }`})
	launch := compile.Launch{Grid: line(blocks), Block: line(threads), Args: []unsafe.Pointer{arg(int32(barriers))}}
	for b.Loop() {
		mustLaunch(b, module, "k", launch)
	}
	b.ReportMetric(float64(b.Elapsed())/float64(b.N*blocks*threads*barriers), "ns/barrier")
}
