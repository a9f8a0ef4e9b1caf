package client

import (
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"strconv"

	"github.com/muster-gpu/muster/internal/plan"
	"github.com/muster-gpu/muster/internal/store"
	"github.com/muster-gpu/muster/internal/tree"
	"github.com/muster-gpu/muster/internal/wire"
	"github.com/muster-gpu/muster/job"
)

// Fetch writes the outputs of a job that has ended under dir, each file whole or not at all, and returns their paths.
//
// A kernel job's are the files that it names, if it succeeded. A command's are a folder rank-N for each rank of
// its last attempt that left anything in MUSTER_OUTPUT_DIR, however it ended. An array has a folder for each element.
func (c *Client) Fetch(ctx context.Context, id, dir string) ([]string, error) {
	detail, err := c.ended(ctx, id)
	switch {
	case err != nil:
		return nil, err
	case detail.Status.Array != nil:
		return c.fetchElements(ctx, id, dir)
	case detail.Status.Kind == job.CommandJob:
		return c.fetchFolders(ctx, detail, dir)
	}
	files, err := c.resultsOf(ctx, detail, job.KernelJob)
	if err != nil {
		return nil, err
	}
	program, err := plan.Load(ctx, files, detail.Program)
	if err != nil {
		return nil, err
	}
	return program.WriteOutputs(ctx, files, detail.Results, dir)
}

func (c *Client) fetchElements(ctx context.Context, id, dir string) (paths []string, err error) {
	elements, err := c.Elements(ctx, id)
	for i := 0; err == nil && i < len(elements); i++ {
		var more []string
		if err = checkID(elements[i].ID); err == nil {
			more, err = c.Fetch(ctx, elements[i].ID, filepath.Join(dir, elements[i].ID))
		}
		paths = append(paths, more...)
	}
	return paths, err
}

func (c *Client) fetchFolders(ctx context.Context, detail *wire.JobDetail, dir string) (paths []string, _ error) {
	for rank, result := range detail.Results {
		if result == "" {
			continue
		}
		folder := filepath.Join(dir, "rank-"+strconv.Itoa(rank))
		files, err := c.files(ctx)
		if err == nil {
			err = tree.Unpack(ctx, files, result, folder)
		}
		if err != nil {
			return paths, err
		}
		paths = append(paths, folder)
	}
	return paths, nil
}

// BenchReport returns the report of a benchmark that has succeeded.
func (c *Client) BenchReport(ctx context.Context, id string) (*job.BenchReport, error) {
	detail, err := c.detail(ctx, id, patience)
	if err != nil {
		return nil, err
	}
	files, err := c.resultsOf(ctx, detail, job.BenchJob)
	if err != nil {
		return nil, err
	}
	data, err := files.Get(ctx, detail.Results[0])
	if err != nil {
		return nil, err
	}
	report := new(job.BenchReport)
	if err = json.Unmarshal(data, report); err == nil {
		err = report.Validate()
	}
	if err != nil {
		return nil, fmt.Errorf("read the report of job %s: %w", id, err)
	}
	return report, nil
}

func (c *Client) ended(ctx context.Context, id string) (*wire.JobDetail, error) {
	detail, err := c.detail(ctx, id, patience)
	if err == nil && !detail.Status.State.Ended() {
		return nil, notEndedError(&detail.Status)
	}
	return detail, err
}

func notEndedError(status *job.Status) error {
	return fmt.Errorf("job %s is still %s; `muster wait %s` waits for it", status.ID, status.State, status.ID)
}

// resultsOf returns the store that has the results of a job of that kind, if it succeeded.
func (c *Client) resultsOf(ctx context.Context, detail *wire.JobDetail, kind job.Kind) (*store.Store, error) {
	switch status := &detail.Status; {
	case status.Kind != kind:
		return nil, &job.InvalidError{Err: fmt.Errorf("job %s is a %s job, which has no such results; `muster logs %s` shows its output", status.ID, status.Kind, status.ID)}
	case !status.State.Ended():
		return nil, notEndedError(status)
	case status.State != job.Succeeded || len(detail.Results) == 0:
		return nil, fmt.Errorf("job %s has no results: its state is %s", status.ID, status.State)
	}
	return c.files(ctx)
}
