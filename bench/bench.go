// Package bench measures collectives by the method of nccl-tests, and checks their results.
package bench

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/muster-gpu/muster/collective"
	"github.com/muster-gpu/muster/cuda"
	"github.com/muster-gpu/muster/job"
)

// runner is one rank's side of a benchmark.
type runner struct {
	config      job.Bench
	op          collective.Op
	rank, ranks int
	comm        *collective.Comm
	// calls is comm, or a view of it that only enqueues.
	calls    *collective.Comm
	dst, src *pool
}

// Run is called by every rank of a job, and uses the rank's device. Rank 0 writes a table as it
// goes, and returns the Report; other ranks return nil. A wrong element is an error on every rank.
func Run(ctx context.Context, comm *collective.Comm, config job.Bench, table io.Writer) (*Report, error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	if config.Root >= comm.Size() {
		return nil, fmt.Errorf("the root (-r) is %d, but the ranks are 0 to %d", config.Root, comm.Size()-1)
	}
	op, err := collective.ParseOp(config.Op)
	if err != nil {
		return nil, err
	}
	r := &runner{config: config, op: op, rank: comm.Rank(), ranks: comm.Size(), comm: comm, calls: comm}
	if r.rank != 0 || table == nil {
		table = io.Discard
	}

	stream, err := gpuStream(ctx, comm)
	if err != nil {
		return nil, err
	}
	if stream != nil {
		defer stream.Release()
	}
	count := int(config.MaxBytes) / config.Type.Size()
	if r.src, err = newPool(stream, "send", config.Type, count); err != nil {
		return nil, err
	}
	defer r.src.free()
	if r.dst, err = newPool(stream, "receive", config.Type, count); err != nil {
		return nil, err
	}
	defer r.dst.free()

	report, err := r.run(ctx, table)
	if r.rank != 0 {
		return nil, err
	}
	return report, err
}

// gpuStream returns nil for a rank without a GPU.
func gpuStream(ctx context.Context, comm *collective.Comm) (*cuda.Stream, error) {
	device, err := comm.Device()
	if err != nil || !device.Info().GPU {
		return nil, err
	}
	return device.Stream(ctx)
}

// connect makes a first call, after which the path is known.
func (r *runner) connect(ctx context.Context) (*Report, error) {
	empty := span{pool: r.dst}.buffer()
	if err := r.comm.Broadcast(ctx, empty, 0); err != nil {
		return nil, err
	}
	backend, detail := r.comm.Path(empty)
	report := &Report{Collective: r.config.Collective, Backend: backend, Path: backend, Ranks: r.ranks}
	if detail != "" {
		report.Path += " (" + detail + ")"
	}
	if strings.HasSuffix(backend, "nccl") {
		report.Backend = "nccl"
	}
	// Ranks that share a GPU meet for each call anyway, so they wait for each.
	if r.dst.stream != nil && !strings.HasPrefix(backend, "fused") {
		r.calls = r.comm.On(r.dst.stream)
	}
	return report, nil
}

func (r *runner) run(ctx context.Context, table io.Writer) (*Report, error) {
	report, err := r.connect(ctx)
	if err != nil {
		return nil, err
	}
	names := []string{r.config.Collective}
	if r.config.Collective == job.BenchAll {
		names = slices.DeleteFunc(job.BenchCollectives(), func(name string) bool { return name == job.BenchAll })
	}
	for _, name := range names {
		writeHeader(table, report, name, &r.config)
		var results []Result
		var wrong int64
		for _, size := range r.config.Sizes() {
			result, err := r.measure(ctx, name, size)
			if err != nil {
				return nil, err
			}
			writeRow(table, result)
			if results = append(results, *result); r.config.Checks > 0 {
				wrong += *result.InPlace.Wrong + *result.OutOfPlace.Wrong
			}
		}
		writeFooter(table, results, wrong)
		if report.Results = append(report.Results, results...); wrong > 0 {
			return report, fmt.Errorf("%s gave %d wrong elements", name, wrong)
		}
	}
	return report, nil
}
