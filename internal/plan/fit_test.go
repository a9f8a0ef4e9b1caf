package plan

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/muster-gpu/muster/internal/blob/blobtest"
	"github.com/muster-gpu/muster/job"
)

func drawProgram(t *rapid.T) *Program {
	p := &Program{}
	for i := range rapid.IntRange(1, 5).Draw(t, "arrays") {
		rows, cols := rapid.SampledFrom([]int{0, 1, 5, 1000, 1e7}).Draw(t, "rows"), rapid.IntRange(0, 300).Draw(t, "cols")
		p.Job.Arrays = append(p.Job.Arrays, job.KernelArray{
			Name: fmt.Sprint("a", i), Type: "float32", Shape: []string{strconv.Itoa(rows), strconv.Itoa(cols)},
			Shard: rapid.IntRange(0, 4).Draw(t, "shard") < 4, Resident: rapid.IntRange(0, 4).Draw(t, "resident") == 4,
		})
	}
	p.Job.Steps = []job.KernelStep{{Zero: []string{"a0"}}}
	return p
}

func TestFitStaysWithinTheBudget(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		program, size := drawProgram(t), rapid.IntRange(1, 7).Draw(t, "size")
		layout, err := program.Layout(size, nil)
		if err != nil {
			t.Fatal(err)
		}
		if _, err := layout.Fit(0, layout.needs(0).least()-1); err == nil {
			t.Fatal("the job fits in less than its least memory")
		}
		budget, next := layout.needs(0).least()+rapid.Int64Range(0, 1<<34).Draw(t, "spare"), map[*Array]int64{}
		for rank := range size {
			fit, err := layout.Fit(rank, budget)
			if err != nil {
				t.Fatal(err)
			}
			if used := footprint(t, layout, fit, rank); used > budget {
				t.Fatalf("rank %d uses %d of %d", rank, used, budget)
			}
			for _, a := range layout.Arrays {
				held := layout.Held(a, rank)
				if next[a] += held.Rows; a.Shard && (held.Offset+held.Rows != next[a] || rank == size-1 && next[a] != a.Shape.Rows()) {
					t.Fatalf("rank %d holds %+v of %v", rank, held, a.Shape)
				}
			}
		}
	})
}

// footprint also checks that only shards stream, and those of equal rows in equal chunks.
func footprint(t *rapid.T, layout *Layout, fit Fit, rank int) (used int64) {
	chunks := map[int64]int64{}
	for _, a := range layout.Arrays {
		rows, streams := fit.ChunkRows[a]
		if !streams {
			used += aligned(layout.Held(a, rank).Rows * a.RowBytes())
			continue
		}
		if other, seen := chunks[a.Shape.Rows()]; rows < 1 || fit.Slots < 1 || !a.Shard || a.resident != "" || seen && other != rows {
			t.Fatalf("%s streams in %d chunks of %d rows", a.Name, fit.Slots, rows)
		}
		chunks[a.Shape.Rows()], used = rows, used+int64(fit.Slots)*aligned(rows*a.RowBytes())
	}
	return used
}

func TestRefusalShowsTheArithmetic(t *testing.T) {
	program, err := prepare(t, &blobtest.Store{}, `kernels: k.cu
arrays:
  a: {shape: [2048], dtype: float32, shard: true}
  b: {shape: [1024], dtype: float32, shard: true}
  c: {shape: [100, 256], dtype: float32, shard: true}
steps: [{kernel: k, threads: 1, args: [a, b]}]`)
	if err != nil {
		t.Fatal(err)
	}
	layout, _ := program.Layout(2, nil)
	_, err = layout.Fit(0, 4096)
	for _, want := range []string{"at least 7 KiB = 4 KiB for a (cannot stream: kernel k also takes b", "+ 1 KiB for one row of c, over a rank's budget of 4 KiB"} {
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
