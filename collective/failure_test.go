package collective

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/muster-gpu/muster/cuda"
)

func floats(count int) Buffer { return Host(make([]float32, count)) }

// deviceFloats returns zeros on the rank's device, which frees them when it closes.
func deviceFloats(ctx context.Context, comm *Comm, count int) (Buffer, error) {
	device, err := comm.Device()
	if err != nil {
		return Buffer{}, err
	}
	stream, err := device.Stream(ctx)
	if err != nil {
		return Buffer{}, err
	}
	defer stream.Release()
	buffer, err := cuda.FromSlice(ctx, stream, make([]float32, count))
	return Device(buffer), err
}

// errorsOf runs call, a barrier and Close on every rank, and returns the first error of each.
func errorsOf(t *testing.T, layout string, call program) []error {
	found := make([]error, len(layout))
	var all sync.WaitGroup
	all.Add(len(layout))
	_ = runLayout(t, layout, func(ctx context.Context, comm *Comm) error {
		err := call(ctx, comm)
		if err == nil {
			err = comm.Barrier(ctx)
		}
		found[comm.Rank()] = errors.Join(err, comm.Close())
		all.Done()
		all.Wait()
		return nil
	})
	return found
}

func TestRanksThatDisagreeAreNamed(t *testing.T) {
	allReduce := func(buffer func() Buffer, op Op) program {
		return func(ctx context.Context, c *Comm) error { return c.AllReduce(ctx, buffer(), buffer(), op) }
	}
	of := func(count int) func() Buffer { return func() Buffer { return floats(count) } }
	broadcast := func(root int) program {
		return func(ctx context.Context, c *Comm) error { return c.Broadcast(ctx, floats(4), root) }
	}
	gatherV := func(mine int) program {
		return func(ctx context.Context, c *Comm) error {
			return c.GatherV(ctx, floats(3), floats(mine), []int{1, 1, 1}, 0)
		}
	}
	cases := map[string]struct {
		others, second program
		words          []string
	}{
		"count":       {allReduce(of(4), Sum), allReduce(of(1<<20), Sum), []string{"of 4 float32", "of 1048576 float32"}},
		"large count": {allReduce(of(1<<19), Sum), allReduce(of(1<<20), Sum), []string{"of 524288 float32", "of 1048576 float32"}},
		"empty":       {allReduce(of(4), Sum), allReduce(of(0), Sum), []string{"of 4 float32", "of 0 float32"}},
		"type":        {allReduce(of(4), Sum), allReduce(func() Buffer { return Host(make([]int32, 4)) }, Sum), []string{"float32", "int32"}},
		"reduction":   {allReduce(of(4), Sum), allReduce(of(4), Max), []string{"by sum", "by max"}},
		"operation":   {allReduce(of(4), Sum), broadcast(0), []string{"allreduce", "broadcast"}},
		"two roots":   {broadcast(0), broadcast(1), []string{"root 0", "root 1"}},
		"no root":     {broadcast(1), broadcast(2), []string{"root 1", "root 2"}},
		"block size":  {gatherV(1), gatherV(2), []string{"rank 1 sent 2 float32", "rank 0 expected 1 float32"}},
	}
	for name, c := range cases {
		for _, layout := range []string{"aaa", "abc", "aab"} {
			t.Run(name+" "+layout, func(t *testing.T) {
				t.Parallel()
				requireMismatch(t, c.words, errorsOf(t, layout, func(ctx context.Context, comm *Comm) error {
					if comm.Rank() == 1 {
						return c.second(ctx, comm)
					}
					return c.others(ctx, comm)
				}))
			})
		}
	}
}

func requireMismatch(t *testing.T, words []string, found []error) {
	for rank, err := range found {
		if err == nil && rank == 2 {
			continue // It agrees with rank 0, and may be gone before rank 1 compares.
		}
		if !errors.Is(err, ErrMismatch) {
			t.Fatalf("rank %d got %v", rank, err)
		}
		// A rank that has run ahead may be met at its barrier instead.
		has := func(words string) bool { return strings.Contains(err.Error(), words) }
		if both := has(words[0]) && has(words[1]) || has("barrier"); !both || !has("rank 1 called") && !has("rank 1 sent") {
			t.Errorf("rank %d got %v; want rank 1 and %q", rank, err, words)
		}
	}
}

func init() {
	bothRoots := func(ctx context.Context, comm *Comm) error { return comm.Broadcast(ctx, floats(1), comm.Rank()) }
	programs["ignores-mismatch"] = func(ctx context.Context, comm *Comm) error {
		_, _ = bothRoots(ctx, comm), comm.Close()
		return nil
	}
	programs["never-closes-mismatch"] = func(ctx context.Context, comm *Comm) error {
		_ = bothRoots(ctx, comm)
		os.Exit(0)
		return nil
	}
	programs["never-closes"] = func(ctx context.Context, comm *Comm) error {
		if err := programs["host"](ctx, comm); err != nil {
			return err
		}
		os.Exit(0)
		return nil
	}
	programs["last-dies"] = lastRankDies(func(context.Context, *Comm, int) (Buffer, error) { return floats(1 << 16), nil })
	programs["last-dies-on-device"] = lastRankDies(deviceFloats)
	programs["disagree-on-device"] = func(ctx context.Context, comm *Comm) error {
		buffer, err := deviceFloats(ctx, comm, 1<<20)
		if err != nil {
			return err
		}
		if comm.Rank() == 0 {
			return failTogether(ctx, comm, comm.AllReduce(ctx, buffer, buffer, Sum))
		}
		return failTogether(ctx, comm, comm.Broadcast(ctx, buffer, 0))
	}
	programs["times-out-on-device"] = func(ctx context.Context, comm *Comm) error {
		buffer, err := deviceFloats(ctx, comm, 16)
		if err != nil {
			return err
		}
		if comm.Rank() == 1 {
			<-comm.state.audit.Broken()
			return failTogether(ctx, comm, nil)
		}
		brief, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
		defer cancel()
		return failTogether(ctx, comm, comm.AllReduce(brief, buffer, buffer, Sum))
	}
}

// failTogether returns err once the other of two ranks has its own. Otherwise word of this one's exit could reach it before the cause.
func failTogether(ctx context.Context, comm *Comm, err error) error {
	session := comm.state.member.session
	told := session.Put(ctx, "failed", nil)
	_, heard := session.Get(ctx, 1-comm.Rank(), "failed")
	return errors.Join(err, told, heard)
}

func lastRankDies(allocate func(context.Context, *Comm, int) (Buffer, error)) program {
	return func(ctx context.Context, comm *Comm) error {
		buffer, err := allocate(ctx, comm, 1<<16)
		for call := 0; err == nil; call++ {
			if call == 3 && comm.Rank() == comm.Size()-1 {
				return syscall.Kill(os.Getpid(), syscall.SIGKILL)
			}
			err = comm.AllReduce(ctx, buffer, buffer, Sum)
		}
		if lost, ok := errors.AsType[*PeerError](err); ok {
			return fmt.Errorf("typed error for rank %d: %w", lost.Rank, err)
		}
		return err
	}
}

func (o outcome) requireFailures(t *testing.T, count int, words string) {
	t.Helper()
	found := 0
	for _, failure := range o.failures {
		if strings.Contains(failure, words) {
			found++
		}
	}
	if found != count {
		t.Errorf("%d processes said %q, want %d:\n%s", found, words, count, strings.Join(o.failures, ""))
	}
}

func TestAMismatchFailsTheJobWhateverTheRanksDo(t *testing.T) {
	if o := runProcesses(t, gangOf("ab", "cpu"), "ignores-mismatch"); len(o.faults) == 0 || len(o.failures) > 0 {
		t.Errorf("ranks that ignore errors: %+v", o)
	}
	if o := runProcesses(t, gangOf("aa", "cpu"), "never-closes-mismatch"); o.balance == 0 {
		t.Errorf("ranks that never close: %+v", o)
	}
}

func TestRanksThatAgreeNeedNotClose(t *testing.T) {
	runProcesses(t, gangOf("aab", "cpu"), "never-closes").requireSuccess(t)
}

func TestEverySurvivorLearnsWhoDied(t *testing.T) {
	for _, layout := range []string{"aaa", "abc", "abb"} {
		runProcesses(t, gangOf(layout, "cpu"), "last-dies").requireFailures(t, 2, "typed error for rank 2")
	}
}

func TestGPUSurvivorLearnsWhoDied(t *testing.T) {
	runProcesses(t, gpuGang(t, "ab", false), "last-dies-on-device").requireFailures(t, 1, "typed error for rank 1")
}

func TestGPURanksThatDisagreeAreNamed(t *testing.T) {
	const words = "rank 0 called allreduce of 1048576 float32 by sum on its device, but rank 1 called broadcast"
	runProcesses(t, gpuGang(t, "ab", false), "disagree-on-device").requireFailures(t, 2, words)
	if err := RunLocal(t.Context(), 2, needGPU(t), programs["disagree-on-device"]); err == nil || !strings.Contains(err.Error(), words) {
		t.Errorf("in one process: %v", err)
	}
}

func TestGPUCallHonoursItsContext(t *testing.T) {
	runProcesses(t, gpuGang(t, "ab", false), "times-out-on-device").requireFailures(t, 2, "deadline exceeded")
}

func TestACallHonoursItsContextAndFreesTheOthers(t *testing.T) {
	for _, layout := range []string{"aaa", "abc"} {
		t.Run(layout, func(t *testing.T) {
			t.Parallel()
			found := errorsOf(t, layout, func(ctx context.Context, comm *Comm) error {
				switch comm.Rank() {
				case 0:
					<-comm.state.audit.Broken()
				case 1:
					var cancel context.CancelFunc
					ctx, cancel = context.WithTimeout(ctx, 30*time.Millisecond)
					defer cancel()
				}
				return comm.Barrier(ctx)
			})
			for rank, err := range found {
				lost, isPeer := errors.AsType[*PeerError](err)
				if rank == 1 && !errors.Is(err, context.DeadlineExceeded) || rank != 1 && (!isPeer || lost.Rank != 1) {
					t.Errorf("rank %d got %v", rank, err)
				}
			}
		})
	}
}

func TestARankThatLeavesEarlyIsNamed(t *testing.T) {
	for _, layout := range []string{"aaa", "abc"} {
		for leaver := range 2 {
			t.Run(fmt.Sprint(layout, leaver), func(t *testing.T) {
				t.Parallel()
				err := runLayout(t, layout, func(ctx context.Context, comm *Comm) error {
					if comm.Rank() == leaver {
						_ = comm.Close()
						return nil
					}
					return comm.Barrier(ctx)
				})
				if lost, isPeer := errors.AsType[*PeerError](err); !isPeer || lost.Rank != leaver {
					t.Errorf("got %v", err)
				}
			})
		}
	}
}

func TestAnUnreceivedSendFailsALocalRun(t *testing.T) {
	err := RunLocal(t.Context(), 2, "cpu", func(ctx context.Context, comm *Comm) error {
		if comm.Rank() == 0 {
			return comm.Send(ctx, floats(1), 1)
		}
		return nil
	})
	if !errors.Is(err, ErrMismatch) {
		t.Errorf("got %v", err)
	}
}

func TestCloseEndsACallUnderWay(t *testing.T) {
	found := errorsOf(t, "aa", func(ctx context.Context, comm *Comm) error {
		if comm.Rank() == 1 {
			<-comm.state.audit.Broken()
			return nil
		}
		blocked := make(chan error)
		go func() {
			err := errConcurrent
			for errors.Is(err, errConcurrent) {
				err = comm.Barrier(ctx)
			}
			blocked <- err
		}()
		for !errors.Is(comm.Wait(ctx), errConcurrent) && ctx.Err() == nil {
			time.Sleep(time.Millisecond)
		}
		_ = comm.Close()
		return <-blocked
	})
	if !errors.Is(found[0], ErrClosed) || found[1] == nil {
		t.Errorf("got %v", found)
	}
}
