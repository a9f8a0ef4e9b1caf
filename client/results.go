package client

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/muster-gpu/muster/internal/plan"
	"github.com/muster-gpu/muster/internal/store"
	"github.com/muster-gpu/muster/internal/wire"
	"github.com/muster-gpu/muster/job"
)

// Fetch writes the outputs of a kernel job that has succeeded under dir, each whole or not at all, and returns their paths.
func (c *Client) Fetch(ctx context.Context, id, dir string) ([]string, error) {
	detail, files, err := c.results(ctx, id, job.KernelJob)
	if err != nil {
		return nil, err
	}
	program, err := plan.Load(ctx, files, detail.Program)
	if err != nil {
		return nil, err
	}
	return program.WriteOutputs(ctx, files, detail.Results, dir)
}

// BenchReport returns the report of a benchmark that has succeeded. It decodes into a bench.Report.
func (c *Client) BenchReport(ctx context.Context, id string) (json.RawMessage, error) {
	detail, files, err := c.results(ctx, id, job.BenchJob)
	if err != nil {
		return nil, err
	}
	if len(detail.Results) == 0 {
		return nil, fmt.Errorf("job %s left no report", id)
	}
	return files.Get(ctx, detail.Results[0])
}

func (c *Client) results(ctx context.Context, id string, kind job.Kind) (*wire.JobDetail, *store.Store, error) {
	detail, err := c.detail(ctx, id, patience)
	if err != nil {
		return nil, nil, err
	}
	switch status := &detail.Status; {
	case status.Kind != kind:
		return nil, nil, &job.InvalidError{Err: fmt.Errorf("job %s is a %s job, and only a %s job has such results", id, status.Kind, kind)}
	case !status.State.Ended():
		return nil, nil, fmt.Errorf("job %s is still %s; `muster wait %s` waits for it", id, status.State, id)
	case status.State != job.Succeeded:
		return nil, nil, fmt.Errorf("job %s has no results: it %s", id, map[job.State]string{job.Failed: "failed", job.Cancelled: "was cancelled"}[status.State])
	}
	files, err := c.files(ctx)
	return detail, files, err
}
