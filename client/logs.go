package client

import (
	"context"
	"fmt"
	"iter"
	"time"

	"github.com/muster-gpu/muster/internal/store"
	"github.com/muster-gpu/muster/internal/wire"
	"github.com/muster-gpu/muster/job"
)

// Output is bytes that a rank wrote, exactly as written: not necessarily whole lines, nor valid UTF-8.
// Each rank's stream comes in order.
type Output struct {
	Job     string // for an array, the element
	Attempt int
	Rank    int
	Size    int // the number of ranks in the attempt
	Stderr  bool
	Data    []byte
}

// Logs yields what a job's ranks have written so far, over all its attempts.
func (c *Client) Logs(ctx context.Context, id string) iter.Seq2[Output, error] {
	return untilError(func(yield func(Output) bool) error {
		status, err := c.Status(ctx, id)
		if err != nil {
			return err
		}
		_, err = drain(ctx, c.logs.ReadLog(logOf(status)), patience, yield)
		return err
	})
}

// Follow is like Logs, and goes on until the job has ended and all its output has been yielded.
func (c *Client) Follow(ctx context.Context, id string) iter.Seq2[Output, error] {
	return untilError(func(yield func(Output) bool) error {
		if err := checkID(id); err != nil {
			return err
		}
		changes, err := c.listen(wire.StatusChanged(id), store.LogGrew(id), store.LogGrew(store.ElementsOf(id)))
		if err != nil {
			return err
		}
		defer changes.close()
		var reader *store.LogReader
		for {
			// A job ends only once its log is stored, so what is read after its end is all there is.
			detail, err := c.detail(ctx, id, watchPatience)
			if err != nil {
				return err
			}
			if reader == nil {
				reader = c.logs.ReadLog(logOf(&detail.Status))
			}
			if more, err := drain(ctx, reader, watchPatience, yield); !more || detail.Status.State.Ended() {
				return err
			}
			if err := changes.wait(ctx); err != nil {
				return err
			}
		}
	})
}

func logOf(status *job.Status) string {
	if status.Array != nil {
		return store.ElementsOf(status.ID)
	}
	return status.ID
}

// drain yields all that the store has now. It reports whether the caller wants more.
func drain(ctx context.Context, reader *store.LogReader, limit time.Duration, yield func(Output) bool) (more bool, err error) {
	for {
		var batch *store.LogBatch
		var gap bool
		err := persist(ctx, limit, func(ctx context.Context) (err error) {
			batch, gap, err = reader.Next(ctx)
			return err
		})
		if batch == nil {
			return err == nil, err
		}
		for _, chunk := range batch.Chunks {
			output := Output{Job: batch.Job, Attempt: batch.Attempt, Rank: chunk.Rank, Size: batch.Size, Stderr: true}
			if gap {
				gap, output.Data = false, fmt.Appendf(nil, "muster: earlier output of node %s was dropped to make room in the log store\n", batch.Node)
				if !yield(output) {
					return false, nil
				}
			}
			if output.Stderr, output.Data = chunk.Stderr, chunk.Data; !yield(output) {
				return false, nil
			}
		}
	}
}
