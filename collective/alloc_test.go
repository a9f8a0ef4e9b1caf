package collective

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/muster-gpu/muster/cuda"
)

func init() {
	programs["shared"] = randomCalls(3, 3*len(kinds), inSharedMemory)
	programs["shared-loses-one"] = sharedLosesOne
}

func TestAnyMixOfSharedBuffersMatchesASerialReduction(t *testing.T) {
	rounds := 4
	if underRace || testing.Short() {
		rounds = 2
	}
	for index, layout := range []string{"a", "aa", "aaa", "aaaaa", "aabb", "abaca"} {
		mustRun(t, layout, randomCalls(*firstSeed+uint64(index), rounds*len(kinds), inSharedMemory))
	}
	if err := RunLocal(t.Context(), 3, "cpu", randomCalls(*firstSeed, rounds*len(kinds), inSharedMemory)); err != nil {
		t.Errorf("in one process: %v", err)
	}
	runProcesses(t, gangOf("aaab", "cpu"), "shared").requireSuccess(t)
}

// term is a rank's element of a sum that depends on its order. From three ranks on, a large staged sum goes round a ring,
// so only a direct one comes out in rank order.
func term(rank, index int) float32 { return float32(math.Sqrt(float64(index%1021 + 7*rank + 2))) }

func fillTerms(c *Comm, data []float32) {
	for i := range data {
		data[i] = term(c.Rank(), i)
	}
}

func checkRankOrder(c *Comm, sums []float32) error {
	for i, got := range sums {
		var want float32
		for rank := range c.Size() {
			want += term(rank, i)
		}
		if got != want {
			return fmt.Errorf("element %d of %d is %v, and in rank order %v", i, len(sums), got, want)
		}
	}
	return nil
}

func sumsDirectly(ctx context.Context, c *Comm, dst, src []float32) error {
	fillTerms(c, src)
	if err := c.AllReduce(ctx, Host(dst), Host(src), Sum); err != nil {
		return err
	}
	return checkRankOrder(c, dst)
}

func TestSharedBuffersAreReducedDirectly(t *testing.T) {
	mustRun(t, "aaa", func(ctx context.Context, c *Comm) error {
		ordinary := make([]float32, 1<<16)
		if sumsDirectly(ctx, c, ordinary, ordinary) == nil {
			return errors.New("a staged sum is in rank order too, so this test shows nothing")
		}
		// Each size makes the peers' heaps grow. The last is written past the cache.
		for _, count := range []int{1 << 15, 1<<16 + 5, 8 << 20 / 4} {
			dst, err := Alloc[float32](ctx, c, count+c.Rank())
			if err != nil {
				return err
			}
			src, err := Alloc[float32](ctx, c, count)
			if err != nil {
				return err
			}
			err = errors.Join(sumsDirectly(ctx, c, dst.Data[c.Rank():], src.Data), sumsDirectly(ctx, c, src.Data, src.Data), dst.Free(), src.Free())
			if err != nil {
				return err
			}
		}
		return nil
	})
}

func TestRanksThatMetThroughAStoreShareBuffers(t *testing.T) {
	err := meetAll(t, &memoryStore{}, make([]string, 3), func(ctx context.Context, c *Comm) error {
		memory, err := Alloc[float32](ctx, c, 1<<16)
		if err != nil {
			return err
		}
		return errors.Join(sumsDirectly(ctx, c, memory.Data, memory.Data), memory.Free())
	})
	if err != nil {
		t.Fatal(err)
	}
}

// Kernel jobs on CPUs rely on this.
func TestArraysOfOneProcessAreReducedDirectly(t *testing.T) {
	err := RunLocal(t.Context(), 3, "cpu", func(ctx context.Context, c *Comm) error {
		device, err := c.Device()
		if err != nil {
			return err
		}
		stream, err := device.Stream(ctx)
		if err != nil {
			return err
		}
		data := make([]float32, 1<<16+5)
		array, err := cuda.Alloc[float32](stream, len(data))
		if err != nil {
			return err
		}
		fillTerms(c, data)
		return cmp.Or(array.Upload(ctx, stream, data), c.On(stream).AllReduce(ctx, Device(array), Device(array), Sum),
			array.Download(ctx, stream, data), checkRankOrder(c, data))
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestSharedBuffersServeSplitsAndGroups(t *testing.T) {
	mustRun(t, "aaaaaa", func(ctx context.Context, c *Comm) error {
		const count = 1<<15 + 3
		memory, err := Alloc[float32](ctx, c, 2*count)
		if err != nil {
			return err
		}
		defer func() { _ = memory.Free() }()
		half, err := c.Split(ctx, c.Rank()%2, -c.Rank())
		if err != nil {
			return err
		}
		// Two communicators work at once on slices that have a page in common.
		first, second := memory.Data[:count], memory.Data[count:]
		other := make(chan error)
		go func() { other <- errors.Join(sumsDirectly(ctx, half, first, first), half.Close()) }()
		fillTerms(c, second)
		err = c.Group(ctx, func(group *Comm) error { return group.AllReduce(ctx, Host(second), Host(second), Sum) })
		return errors.Join(err, <-other, checkRankOrder(c, second))
	})
}

// sharedLosesOne kills the last rank, most likely in the middle of a call. The survivors go on with the same buffer.
func sharedLosesOne(ctx context.Context, c *Comm) error {
	memory, err := Alloc[float32](ctx, c, 1<<20)
	if err != nil {
		return err
	}
	if err = c.Barrier(ctx); c.Rank() == c.Size()-1 {
		time.AfterFunc(20*time.Millisecond, func() { _ = syscall.Kill(os.Getpid(), syscall.SIGKILL) })
	}
	for err == nil {
		err = c.AllReduce(ctx, Host(memory.Data), Host(memory.Data), Sum)
	}
	if lost, isPeer := errors.AsType[*PeerError](err); !isPeer || lost.Rank != c.Size()-1 {
		return err
	}
	next, err := c.Shrink(ctx)
	if err != nil {
		return err
	}
	if err := errors.Join(sumsDirectly(ctx, next, memory.Data, memory.Data), next.Close(), memory.Free()); err != nil {
		return err
	}
	os.Exit(0) // The first communicator would report its loss again.
	return nil
}

func TestSharedBuffersOutliveALostRank(t *testing.T) {
	gang := gangOf("aaaa", "cpu")
	gang.Recover = true
	if o := runProcesses(t, gang, "shared-loses-one"); len(o.failures) != 1 || !strings.Contains(o.failures[0], "ranks [3]: signal: killed") {
		t.Fatalf("failures: %s", o.failures)
	}
}

func TestRanksThatDisagreeAboutSharedBuffers(t *testing.T) {
	for _, otherCount := range []int{4, 1 << 15} { // staged, and offered
		err := runLayout(t, "aa", func(ctx context.Context, c *Comm) error {
			memory, err := Alloc[float32](ctx, c, []int{1 << 16, otherCount}[c.Rank()])
			if err != nil {
				return err
			}
			defer func() { _ = memory.Free() }()
			return c.AllReduce(ctx, Host(memory.Data), Host(memory.Data), Sum)
		})
		if !errors.Is(err, ErrMismatch) {
			t.Errorf("beside %d elements: got %v", otherCount, err)
		}
	}
}

func TestSharedMemoryLivesUntilItIsFreed(t *testing.T) {
	memfds := func() int {
		maps, err := os.ReadFile("/proc/self/maps")
		if err != nil {
			t.Fatal(err)
		}
		found := strings.Count(string(maps), "memfd:muster")
		open, _ := os.ReadDir("/proc/self/fd")
		for _, fd := range open {
			target, _ := os.Readlink("/proc/self/fd/" + fd.Name())
			found += strings.Count(target, "memfd:muster")
		}
		return found
	}
	before := memfds()
	comms, kept := make([]*Comm, 2), make([]*Shared[float32], 2)
	mustRun(t, "aa", func(ctx context.Context, c *Comm) (err error) {
		comms[c.Rank()] = c
		if kept[c.Rank()], err = Alloc[float32](ctx, c, 1<<16); err != nil {
			return err
		}
		return sumsDirectly(ctx, c, kept[c.Rank()].Data, kept[c.Rank()].Data)
	})
	if !slices.Equal(kept[0].Data, kept[1].Data) || kept[0].Data[0] == 0 {
		t.Error("closing the communicator changed the memory")
	}
	if _, err := Alloc[float32](t.Context(), comms[0], 1); !errors.Is(err, ErrClosed) {
		t.Errorf("after Close: got %v", err)
	}
	if err := errors.Join(kept[0].Free(), kept[1].Free()); err != nil || kept[0].Data != nil {
		t.Errorf("Free: %v, and %d elements are left", err, len(kept[0].Data))
	}
	if err := kept[0].Free(); !strings.Contains(fmt.Sprint(err), "already free") {
		t.Errorf("a second Free: got %v", err)
	}
	if left := memfds() - before; left > 0 {
		t.Errorf("%d mappings and descriptors are left", left)
	}
}

func TestAllocRefusesImpossibleCounts(t *testing.T) {
	mustRun(t, "a", func(ctx context.Context, c *Comm) error {
		for count, want := range map[int]string{-1: "no buffer of -1 float64", math.MaxInt: "no buffer of", 1 << 50: "memory that the host has"} {
			if _, err := Alloc[float64](ctx, c, count); !strings.Contains(fmt.Sprint(err), want) {
				t.Errorf("%d elements: got %v", count, err)
			}
		}
		empty, err := Alloc[float64](ctx, c, 0)
		if err != nil {
			return err
		}
		return errors.Join(c.AllReduce(ctx, Host(empty.Data), Host(empty.Data), Sum), empty.Free())
	})
}
