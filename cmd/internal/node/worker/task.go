package worker

import (
	"context"
	"encoding/json"
	"errors"
	"sync"

	"github.com/muster-gpu/muster/bench"
	"github.com/muster-gpu/muster/cmd/internal/node/rank"
	"github.com/muster-gpu/muster/cmd/internal/node/worker/execute"
	"github.com/muster-gpu/muster/collective"
	"github.com/muster-gpu/muster/cuda"
	"github.com/muster-gpu/muster/internal/blob"
	"github.com/muster-gpu/muster/internal/kernel/plan"
	"github.com/muster-gpu/muster/internal/rendezvous"
	"github.com/muster-gpu/muster/job"
)

// task is a Task, as the worker runs it.
type task struct {
	Task
	id     int
	server *server
	cancel context.CancelFunc
	shares []*cuda.Device // of its ranks; guarded by server.mu
}

func (t *task) run(ctx context.Context) {
	defer t.cancel()
	s := t.server
	program := sync.OnceValues(func() (*plan.Program, error) { return plan.Load(ctx, s.store, t.Program) })
	var ranks sync.WaitGroup
	for number, address := range t.Ranks {
		ranks.Go(func() { t.runRank(rendezvous.WithAddress(ctx, address), number, program) })
	}
	ranks.Wait()
	s.mu.Lock()
	delete(s.tasks, t.id)
	s.mu.Unlock()
	s.conn.send(message{Kind: kindDone, ID: t.id})
}

func (t *task) send(number int, m message) {
	m.ID, m.Rank = t.id, number
	t.server.conn.send(m)
}

// rankLog is a rank's standard output.
type rankLog struct {
	task   *task
	number int
}

func (l rankLog) Write(text []byte) (int, error) {
	l.task.send(l.number, message{Kind: kindOutput, payload: text})
	return len(text), nil
}

func (t *task) runRank(ctx context.Context, number int, program func() (*plan.Program, error)) {
	s := t.server
	select {
	case <-s.ready:
	case <-ctx.Done():
		t.exit(ctx, number, rank.Exit{}, ctx.Err())
		return
	}
	t.send(number, message{Kind: kindStarted})
	comm, err := s.ranks.Join(ctx)
	var share *cuda.Device
	if err == nil {
		share, err = comm.Device()
	}
	if err != nil {
		t.exit(ctx, number, rank.Exit{}, err)
		_ = comm.Close() // The first error is the cause.
		return
	}
	s.mu.Lock()
	t.shares = append(t.shares, share)
	s.mu.Unlock()

	var exit rank.Exit
	if t.Bench != nil {
		exit.Result, err = t.bench(ctx, comm)
	} else {
		exit, err = t.execute(ctx, comm, program)
	}
	if err == nil {
		t.exit(ctx, number, exit, comm.Close())
		return
	}
	// A failure is told at once, since the rank's kernels may never end. In that case the Keeper ends the worker.
	t.exit(ctx, number, exit, err)
	err = comm.Close()
	for errors.Is(err, context.DeadlineExceeded) {
		err = share.Close()
	}
	s.checkDevice()
}

func (t *task) exit(ctx context.Context, number int, exit rank.Exit, err error) {
	t.server.checkDevice()
	if err != nil {
		exit.Code, exit.Message, exit.FailureCode = exitFailed, err.Error(), failureCode(err)
		if ctx.Err() != nil {
			exit.Code, exit.Message = stopped.Code, stopped.Message
		}
	}
	t.send(number, message{Kind: kindExited, Exit: &exit})
}

// failureCode picks out the errors that the job's own settings caused.
func failureCode(err error) job.FailureCode {
	if refused, ok := errors.AsType[*cuda.MemoryError](err); ok && refused.Cause == nil {
		return job.FailureMemory
	}
	if job.CodeOf(err) == job.CodeInvalid {
		return job.FailureInvalid
	}
	return job.FailureRank
}

func (t *task) execute(ctx context.Context, comm *collective.Comm, load func() (*plan.Program, error)) (rank.Exit, error) {
	program, err := load()
	if err != nil {
		return rank.Exit{}, err
	}
	report, err := execute.Run(ctx, execute.Config{
		Program: program, Comm: comm, Store: t.server.store, Overflow: t.Overflow, Dir: t.Dir,
		HostMemory: t.HostMemory / int64(len(t.Ranks)), Resume: t.Checkpoint, Vouch: t.server.store.vouch,
		Checkpointed: func(digest blob.Digest) { t.send(comm.Rank(), message{Kind: kindCheckpoint, Digest: digest}) },
		Log:          rankLog{t, comm.Rank()}, ReleaseNCCL: t.server.ranks.Close,
	})
	return rank.Exit{Result: report.Result, Timings: report.Timings, Notes: report.Notes}, err
}

func (t *task) bench(ctx context.Context, comm *collective.Comm) (blob.Digest, error) {
	report, err := bench.Run(ctx, comm, *t.Bench, rankLog{t, comm.Rank()})
	if err != nil || comm.Rank() != 0 {
		return "", err
	}
	data, err := json.Marshal(report)
	if err != nil {
		return "", err
	}
	digest, err := t.server.store.Put(ctx, data)
	if errors.Is(err, blob.ErrFull) {
		return t.Overflow.Put(ctx, data)
	}
	return digest, err
}
