//go:build cgo

package collective

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/muster-gpu/muster/cuda"
	"github.com/muster-gpu/muster/dtype"
	"github.com/muster-gpu/muster/internal/rendezvous"
	"github.com/muster-gpu/muster/internal/testrig/standin"
)

func init() {
	programs["uses-ipc"] = requirePath("fused", "CUDA IPC")
	// Rank 0 fails at the end, so that its output is kept.
	programs["uses-nccl"] = func(ctx context.Context, c *Comm) error {
		if err := errors.Join(requirePath("nccl", "")(ctx, c), sendToAll(ctx, c), c.Barrier(ctx), c.Close()); err != nil || c.Rank() > 0 {
			return err
		}
		return errors.New("NCCL has worked")
	}
	programs["every-type"] = everyType
	programs["pool-memory"] = randomCalls(5, 3*len(kinds), onDevice, dtype.Int32)
	programs["reallocates"] = reallocates
	programs["splits-backwards"] = func(ctx context.Context, c *Comm) error {
		part, err := c.Split(ctx, 0, -c.Rank())
		if err != nil {
			return err
		}
		calls := randomCalls(6, len(kinds), onExportable, dtype.Int32)
		return errors.Join(programs["uses-ipc"](ctx, part), calls(ctx, part), calls(ctx, c), part.Close(), calls(ctx, c))
	}
	programs["receives-in-a-group"] = receivesInAGroup
	programs["gives-up-midway"] = givesUpMidway
	programs["gives-up-a-send"] = givesUpASend
	programs["outgrows-its-share"] = func(ctx context.Context, c *Comm) error {
		buffer, err := deviceFloats(ctx, c, 16<<20)
		if err != nil {
			return err
		}
		return c.AllReduce(ctx, buffer, buffer, Sum)
	}
	programs["is-marked"] = func(context.Context, *Comm) error {
		if count, err := countMappings(rendezvous.IPCMarker); count != 1 {
			return errors.Join(err, fmt.Errorf("the process has %d marks", count))
		}
		return nil
	}
	for _, victim := range []int{0, 2} {
		programs[fmt.Sprint("shrinks-without-", victim)] = shrinksWithout(victim)
	}
	// These set a variable for the next communicator of the last rank only.
	for name, variable := range map[string]string{"one-is-apart": "MUSTER_STANDIN_IPC_NAMESPACE", "one-declines": "MUSTER_CUDA_IPC"} {
		programs[name] = func(_ context.Context, c *Comm) error {
			if c.Rank() < c.Size()-1 {
				return nil
			}
			return os.Setenv(variable, "0")
		}
	}
}

func requirePath(backend, detail string) program {
	return func(ctx context.Context, c *Comm) error {
		buffer, err := deviceFloats(ctx, c, 1)
		if got, gotDetail := c.Path(buffer); err == nil && (got != backend || !strings.Contains(gotDetail, detail)) {
			return fmt.Errorf("the path is %s (%s)", got, gotDetail)
		}
		return err
	}
}

// everyType makes each call with each type that a GPU can reduce.
func everyType(ctx context.Context, c *Comm) error {
	for seed, elem := range dtype.All()[:dtype.Float64] {
		if err := randomCalls(uint64(seed), len(kinds), onExportable, elem)(ctx, c); err != nil {
			return err
		}
	}
	return nil
}

func countMappings(name string) (int, error) {
	text, err := os.ReadFile("/proc/self/maps")
	return strings.Count(string(text), name), err
}

func openStream(ctx context.Context, c *Comm) (*cuda.Stream, error) {
	device, err := c.Device()
	if err != nil {
		return nil, err
	}
	return device.Stream(ctx)
}

// sumFresh allreduces the first elements of a new exportable allocation of some MiB, checks them, and frees it.
func sumFresh(ctx context.Context, c *Comm, stream *cuda.Stream, mebibytes int, value int32) (address uintptr, _ error) {
	whole, free, err := allocate(stream, cuda.Request{Type: dtype.Int32, Len: mebibytes << 18}, true)
	if err != nil {
		return 0, err
	}
	got := make([]int32, 100)
	head, _ := cuda.Buffer[int32]{Array: whole}.Slice(0, len(got))
	if err := errors.Join(head.Fill(stream, value), c.AllReduce(ctx, Device(head), Device(head), Sum), head.Download(ctx, stream, got), free()); err != nil {
		return 0, err
	}
	if want := value * int32(c.Size()); slices.Min(got) != want || slices.Max(got) != want {
		return 0, fmt.Errorf("the sum is %v, want %d", got, want)
	}
	return whole.Address(), nil
}

// reallocates sums buffers whose addresses earlier ones have had, on two communicators. Rank 0 must let go of those that were freed.
func reallocates(ctx context.Context, c *Comm) error {
	stream, errStream := openStream(ctx, c)
	other, errSplit := c.Split(ctx, 0, 0)
	if err := errors.Join(errStream, errSplit); err != nil {
		return err
	}
	defer other.Close()
	const rounds = 24
	addresses := map[uintptr]bool{}
	for round := range rounds {
		address, err := sumFresh(ctx, []*Comm{c, c, other}[round%3], stream, 2+round/8*2, int32(round+1))
		if err != nil {
			return fmt.Errorf("round %d: %w", round, err)
		}
		addresses[address] = true
	}
	if len(addresses) == rounds {
		return errors.New("no address was used again, so the test shows nothing")
	}
	if os.Getenv("MUSTER_STANDIN_GPUS") == "" || c.Rank() > 0 {
		return sumTooLargeToKeep(ctx, c, stream)
	}
	// It has a staging buffer for each communicator, and at first also the last buffer of each peer.
	before, errBefore := countMappings(standin.IPCFile)
	err := sumTooLargeToKeep(ctx, c, stream)
	after, errAfter := countMappings(standin.IPCFile)
	if err = errors.Join(errBefore, err, errAfter); err == nil && (before != 2+c.Size()-1 || after != 2) {
		err = fmt.Errorf("rank 0 had %d allocations mapped, and %d after a large one", before, after)
	}
	return err
}

func sumTooLargeToKeep(ctx context.Context, c *Comm, stream *cuda.Stream) error {
	_, err := sumFresh(ctx, c, stream, int(stream.Device().Info().Memory>>24)+2, 1)
	return err
}

// receivesInAGroup has rank 1 make one by one the calls that rank 0 makes together, and in another order.
func receivesInAGroup(ctx context.Context, c *Comm) error {
	stream, err := openStream(ctx, c)
	if err != nil || c.Rank() > 1 {
		return err
	}
	values, onHost := []int32{1, 2, 3}, []int32{int32(c.Rank())}
	if c.Rank() == 0 {
		values = []int32{0, 0, 9}
	}
	array, err := cuda.FromSlice(ctx, stream, values)
	if err != nil {
		return err
	}
	at := func(index int) Buffer { return Device(array).Slice(index, index+1) }
	if c.Rank() == 0 {
		err = c.Group(ctx, func(g *Comm) error {
			return errors.Join(g.Send(ctx, at(2), 1), g.Recv(ctx, at(0), 1), g.Recv(ctx, Host(onHost), 1), g.Recv(ctx, at(1), 1))
		})
	} else {
		err = errors.Join(c.Send(ctx, at(0), 0), c.Send(ctx, Host(onHost), 0), c.Recv(ctx, at(2), 0), c.Send(ctx, at(1), 0))
	}
	if err = errors.Join(err, array.Download(ctx, stream, values)); err == nil && (!slices.Equal(values, []int32{1, 2, 9}) || onHost[0] != 1) {
		err = fmt.Errorf("got %v and %v", values, onHost)
	}
	return err
}

// givesUpASend has rank 2 receive only after rank 1 has given up sending. Rank 0, which would have passed that on, has left.
func givesUpASend(ctx context.Context, c *Comm) error {
	buffer, err := deviceFloats(ctx, c, 1)
	if err != nil || c.Rank() == 0 {
		return err
	}
	m := c.state.member
	if awaitEndings(ctx, m, 1); c.Rank() == 2 {
		_, err := m.session.Get(ctx, 1, "gave up")
		return errors.Join(err, c.Recv(ctx, buffer, 1))
	}
	brief, cancel := context.WithCancel(ctx)
	go func() { // It gives up once its loan has been sent.
		defer cancel()
		for stacks := make([]byte, 1<<20); !bytes.Contains(stacks[:runtime.Stack(stacks, true)], []byte("AwaitReceipts")) && brief.Err() == nil; {
			time.Sleep(time.Millisecond)
		}
	}()
	err = errors.Join(c.Send(brief, buffer, 2), m.session.Put(ctx, "gave up", nil))
	awaitEndings(ctx, m, 2) // Its buffer is there until then.
	return err
}

// givesUpMidway has rank 1 give up a call once rank 0's kernel has begun to write its buffer, and then use that for something else.
func givesUpMidway(ctx context.Context, c *Comm) error {
	stream, err := openStream(ctx, c)
	if err != nil {
		return err
	}
	array, _, err := allocate(stream, cuda.Request{Type: dtype.Int32, Len: 32 << 20}, true)
	if err != nil {
		return err
	}
	whole := cuda.Buffer[int32]{Array: array}
	first, _ := whole.Slice(0, 1)
	last, _ := whole.Slice(whole.Len()-1, whole.Len())
	if err := whole.Fill(stream, 1); err != nil {
		return err
	}
	if c.Rank() == 0 {
		return c.AllReduce(ctx, Device(whole), Device(whole), Sum)
	}
	call, giveUp := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		defer giveUp()
		for seen := []int32{1}; seen[0] == 1 && first.Download(call, stream, seen) == nil; {
			time.Sleep(time.Millisecond)
		}
	})
	_ = c.AllReduce(call, Device(whole), Device(whole), Sum) // It succeeds if the kernel is quick.
	giveUp()
	watcher.Wait()
	got, err := []int32{0}, errors.Join(last.Fill(stream, 7), stream.Sync(ctx))
	awaitEndings(ctx, c.state.member, 1)
	return errors.Join(err, last.Download(ctx, stream, got), fmt.Errorf("the buffer ends in %d", got[0]))
}

// shrinksWithout kills a rank whose memory the others have mapped, or that has mapped theirs.
func shrinksWithout(victim int) program {
	return func(ctx context.Context, c *Comm) error {
		stream, err := openStream(ctx, c)
		if err != nil {
			return err
		}
		if _, err = sumFresh(ctx, c, stream, 2, 1); err == nil {
			err = c.Barrier(ctx)
		}
		if c.Rank() == victim {
			return errors.Join(err, syscall.Kill(os.Getpid(), syscall.SIGKILL))
		}
		if err == nil {
			_, err = sumFresh(ctx, c, stream, 2, 2)
		}
		if lost, isPeer := errors.AsType[*PeerError](err); !isPeer || lost.Rank != victim {
			return fmt.Errorf("the call after the death gave %w", err)
		}
		next, err := c.Shrink(ctx)
		if err != nil {
			return err
		}
		_, err = sumFresh(ctx, next, stream, 2, 3)
		return errors.Join(err, programs["uses-ipc"](ctx, next), next.Close())
	}
}

// checkIPC runs processes that are all on one GPU. They have no NCCL to fall back on.
func checkIPC(t *testing.T, uuid string, environment []string) {
	environment = slices.Concat(environment, []string{withIPC, "MUSTER_LIBNCCL=" + t.TempDir()})
	run := func(name string, gang rendezvous.Gang, names string, check func(outcome, *testing.T)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			check(runProcesses(t, gang, names, environment...), t)
		})
	}
	fails := func(count int, words string) func(outcome, *testing.T) {
		return func(o outcome, t *testing.T) { o.requireFailures(t, count, words) }
	}
	run("every call and type", gangOf("aaa", uuid), "uses-ipc is-marked every-type", outcome.requireSuccess)
	run("memory that cannot be exported", gangOf("aab", uuid), "pool-memory", outcome.requireSuccess)
	run("memory that is freed", gangOf("aaa", uuid), "reallocates", outcome.requireSuccess)
	run("nodes of one host", gangOf("abc", uuid), "splits-backwards", outcome.requireSuccess)
	run("messages", gangOf("aab", uuid), "sends-to-all receives-in-a-group", outcome.requireSuccess)
	run("ranks disagree", gangOf("aa", uuid), "disagree-on-device", fails(2, "but rank 1 called broadcast"))
	run("a call times out", gangOf("aa", uuid), "times-out-on-device", fails(2, "deadline exceeded"))
	run("a send is given up", gangOf("aaa", uuid), "gives-up-a-send", fails(1, "rank 2: receive: lost rank 1"))
	run("a call is given up midway", gangOf("aa", uuid), "gives-up-midway", fails(1, "the buffer ends in 7"))
	run("a rank dies", gangOf("aab", uuid), "last-dies-on-device", fails(2, "typed error for rank 2"))
	for _, victim := range []int{0, 2} {
		run(fmt.Sprint("shrink without rank ", victim), recovering(gangOf("aab", uuid)), fmt.Sprint("shrinks-without-", victim),
			func(o outcome, t *testing.T) { o.requireOnlyKills(t, 1) })
	}
	small := gangOf("aa", uuid)
	small.Share.Memory = cuda.ContextBytes + 100<<20
	run("no room for a copy", small, "outgrows-its-share", fails(1, "rank 1: allreduce: ranks that share a GPU need room"))
}

func TestGPUProcessesThroughIPC(t *testing.T) { checkIPC(t, needGPU(t), nil) }

func TestStandInProcessesThroughIPC(t *testing.T) {
	checkIPC(t, standin.UUIDs(1, "host")[0], standin.Env(t, 1, "host"))
}

func TestAllRanksUseNCCLIfOneCannotUseIPC(t *testing.T) {
	environment := append(standin.Env(t, 1, "host"), withIPC)
	gang := gangOf("aab", standin.UUIDs(1, "host")[0])
	for cause, notices := range map[string]int{"one-is-apart": 1, "one-declines": 0} {
		o := runProcesses(t, gang, cause+" uses-nccl", environment...)
		o.requireFailures(t, 1, "NCCL has worked")
		o.requireFailures(t, notices, "cannot use CUDA IPC")
	}
}
