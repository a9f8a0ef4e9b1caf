//go:build cgo

package collective

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/muster-gpu/muster/cuda"
	"github.com/muster-gpu/muster/internal/rendezvous"
)

func init() {
	programs["loses-one"] = shrinksTo(2, func(*Comm) error { return nil })
	programs["loses-another-within-nccl"] = shrinksTo(2, func(comm *Comm) error {
		if comm.Rank() == 2 {
			return os.Setenv("MUSTER_STANDIN_DIE_IN_NCCL_INIT", "1")
		}
		return nil
	})
	for idler := range 2 {
		programs[fmt.Sprint("never-shrinks-", idler)] = neverShrinks(idler)
	}
}

// neverShrinks kills the last rank. The idler then only waits for the others to give up.
func neverShrinks(idler int) program {
	return func(ctx context.Context, comm *Comm) error {
		if err := comm.Barrier(ctx); comm.Rank() == comm.Size()-1 {
			return errors.Join(err, syscall.Kill(os.Getpid(), syscall.SIGKILL))
		}
		if comm.Barrier(ctx) == nil {
			return errors.New("the barrier was passed")
		}
		if comm.Rank() != idler {
			_, err := comm.Shrink(ctx)
			return err
		}
		ended := make(chan struct{}, comm.Size())
		defer comm.state.member.watch(func(rendezvous.Ending) { ended <- struct{}{} })()
		for range comm.Size() - 1 {
			select {
			case <-ended:
			case <-ctx.Done():
			}
		}
		return nil
	}
}

// shrinksTo kills the last rank, and requires that the survivors are charged for no other communicator than their new one.
// Each communicator ends with a graph still open.
func shrinksTo(survivors int, beforeShrink func(*Comm) error) program {
	return func(ctx context.Context, comm *Comm) error {
		buffer, err := deviceFloats(ctx, comm, 1<<16)
		if err != nil {
			return err
		}
		device := comm.state.member.opened
		held := device.Stats().Memory.Live
		if err = errors.Join(groupAndGraph(ctx, comm), comm.Barrier(ctx)); comm.Rank() == comm.Size()-1 {
			return errors.Join(err, syscall.Kill(os.Getpid(), syscall.SIGKILL))
		}
		if err == nil {
			err = comm.AllReduce(ctx, buffer, buffer, Sum)
		}
		if _, lost := errors.AsType[*PeerError](err); !lost {
			return fmt.Errorf("the call after the death gave %w", err)
		}
		if err := beforeShrink(comm); err != nil {
			return err
		}
		next, err := comm.Shrink(ctx)
		if err != nil {
			return err
		}
		if now := device.Stats().Memory.Live; next.Size() != survivors || now-held >= cuda.CommunicatorBytes {
			err = fmt.Errorf("%d ranks go on, and this one holds %d bytes, having held %d", next.Size(), now, held)
		}
		return errors.Join(err, groupAndGraph(ctx, next), next.Close())
	}
}

func (o outcome) requireOnlyKills(t *testing.T, count int) {
	t.Helper()
	o.requireFailures(t, count, "signal: killed")
	o.requireFailures(t, count, "")
}

func TestGPUSurvivorsShrink(t *testing.T) {
	runProcesses(t, recovering(gpuGang(t, "abc", false)), "loses-one").requireOnlyKills(t, 1)
}

func TestStandInsThatMayRecover(t *testing.T) {
	t.Run("every call works", func(t *testing.T) {
		gang, environment := standInGang(t, "aab", false)
		runProcesses(t, recovering(gang), "device-without-ptx", environment...).requireSuccess(t)
	})
	t.Run("a rank dies", func(t *testing.T) {
		gang, environment := standInGang(t, "abc", false)
		runProcesses(t, recovering(gang), "loses-one", environment...).requireOnlyKills(t, 1)
	})
	t.Run("another dies while NCCL connects", func(t *testing.T) {
		gang, environment := standInGang(t, "abcd", false)
		runProcesses(t, recovering(gang), "loses-another-within-nccl", environment...).requireOnlyKills(t, 2)
	})
}

func TestASurvivorThatNeverShrinksIsNamed(t *testing.T) {
	t.Parallel()
	for idler := range 2 {
		check := func(t *testing.T, gang rendezvous.Gang, environment ...string) {
			t.Parallel()
			gang.StallTimeout = 3 * time.Second
			o := runProcesses(t, recovering(gang), fmt.Sprint("never-shrinks-", idler), environment...)
			if want := fmt.Sprintf("stalled for 3s: rank %d ", idler); !strings.Contains(strings.Join(o.failures, ""), want) {
				t.Errorf("nobody said %q: %q", want, o.failures)
			}
		}
		t.Run(fmt.Sprintf("rank %d on CPUs", idler), func(t *testing.T) { check(t, gangOf("abcd", rendezvous.CPU)) })
		t.Run(fmt.Sprintf("rank %d on stand-ins", idler), func(t *testing.T) {
			gang, environment := standInGang(t, "abcd", false)
			check(t, gang, environment...)
		})
	}
}
