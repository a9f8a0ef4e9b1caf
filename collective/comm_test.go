package collective

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/muster-gpu/muster/cuda"
	"github.com/muster-gpu/muster/dtype"
	"github.com/muster-gpu/muster/internal/rendezvous"
	"github.com/muster-gpu/muster/internal/testrig/standin"
)

func mustRun(t *testing.T, layout string, run program) {
	t.Helper()
	if err := runLayout(t, layout, run); err != nil {
		t.Errorf("%s: %v", layout, err)
	}
}

func TestJoinOutsideAJobSaysWhatToDo(t *testing.T) {
	t.Setenv(rendezvous.EnvAddress, "")
	if _, err := Join(t.Context()); err == nil || !strings.Contains(err.Error(), "muster run") {
		t.Errorf("got %v", err)
	}
}

func TestWrongArgumentsAreRefusedAndBreakNothing(t *testing.T) {
	mustRun(t, "aa", func(ctx context.Context, c *Comm) error {
		long := floats(8)
		for words, err := range map[string]error{
			"has 3 elements and the destination 4":    c.AllReduce(ctx, floats(4), floats(3), Sum),
			"holds int32 and the destination float32": c.AllReduce(ctx, floats(1), Host([]int32{1}), Sum),
			"not a reduction":                         c.AllReduce(ctx, long, long, 0),
			"overlap":                                 c.AllReduce(ctx, long.Slice(0, 4), long.Slice(1, 5), Sum),
			"not in the way that means in place":      c.AllGather(ctx, long, long.Slice(4-4*c.Rank(), 8-4*c.Rank())),
			"buffer is missing":                       c.Broadcast(ctx, Device(cuda.Array{}), 0),
			"root is 2":                               c.Broadcast(ctx, long, 2),
			"root is 4294967296":                      c.Broadcast(ctx, long, 1<<32),
			"not a whole number":                      c.Broadcast(ctx, HostBytes(dtype.Int32, make([]byte, 5)), 0),
			"need a buffer of 6, not 8":               c.ReduceScatter(ctx, floats(3), long, Sum),
			"use AllToAllV":                           c.AllToAll(ctx, floats(3), floats(3)),
			"1 counts for 2 ranks":                    c.AllGatherV(ctx, long, floats(4), []int{8}),
			"add up to 7":                             c.AllGatherV(ctx, long, floats(4), []int{4, 3}),
			"does not fit":                            c.AllGatherV(ctx, long, floats(4), []int{-1, 9}),
			"its block has 3":                         c.AllGatherV(ctx, long, floats(3), []int{4, 4}),
			"peer is 5":                               c.Send(ctx, long, 5),
			"only within a Group":                     c.Send(ctx, long, c.Rank()),
		} {
			if err == nil || !strings.Contains(err.Error(), words) {
				t.Errorf("got %v, want %q", err, words)
			}
		}
		if err := errors.Join(c.Barrier(ctx), c.Close(), c.Close()); err != nil {
			return err
		}
		if err := c.Barrier(ctx); !errors.Is(err, ErrClosed) {
			t.Errorf("after Close: %v", err)
		}
		return nil
	})
}

func init() {
	programs["split"] = func(ctx context.Context, c *Comm) error {
		part, err := c.Split(ctx, 0, -c.Rank())
		if err != nil {
			return err
		}
		return errors.Join(randomCalls(3, len(kinds), onDevice)(ctx, part), part.Close())
	}
}

func TestSplitOrdersByKeyAndOutlivesItsParent(t *testing.T) {
	colors, want := []int{0, 1, 0, -1, 1, 0}, [][]int32{{5, 2, 0}, {4, 1}}
	mustRun(t, "aabbca", func(ctx context.Context, c *Comm) error {
		part, err := c.Split(ctx, colors[c.Rank()], -c.Rank())
		if err = errors.Join(err, c.Close()); err != nil || colors[c.Rank()] < 0 && part == nil {
			return err
		}
		defer part.Close()
		members := make([]int32, part.Size())
		if err := part.AllGather(ctx, Host(members), Host([]int32{int32(c.Rank())})); err != nil {
			return err
		}
		if !slices.Equal(members, want[colors[c.Rank()]]) {
			return fmt.Errorf("the members are %v", members)
		}
		return randomCalls(4, len(kinds), onHost)(ctx, part)
	})
}

func TestGPUSplit(t *testing.T) { runProcesses(t, gpuGang(t, "ab", false), "split").requireSuccess(t) }

func TestEveryRankGetsTheSameBitsInAndOutOfPlace(t *testing.T) {
	for _, layout := range []string{"aaaaa", "abcd", "abcdef", "abaca"} {
		mustRun(t, layout, func(ctx context.Context, c *Comm) error {
			random := rand.New(rand.NewPCG(uint64(c.Rank()), 0))
			for _, count := range []int{3, 5000, 200_001} {
				src, dst := make([]float32, count), make([]float32, count)
				for i := range src {
					src[i] = float32(random.NormFloat64())
				}
				sums := make([]uint32, 2*c.Size())
				err := errors.Join(c.AllReduce(ctx, Host(dst), Host(src), Sum), c.AllReduce(ctx, Host(src), Host(src), Sum))
				mine := []uint32{crc32.ChecksumIEEE(Host(dst).host), crc32.ChecksumIEEE(Host(src).host)}
				if err = errors.Join(err, c.AllGather(ctx, Host(sums), Host(mine))); err != nil {
					return err
				}
				if slices.Min(sums) != slices.Max(sums) {
					return fmt.Errorf("%d elements have the checksums %x", count, sums)
				}
			}
			return nil
		})
	}
}

func TestMessagesKeepTheirOrder(t *testing.T) {
	for _, layout := range []string{"aa", "ab"} {
		mustRun(t, layout, func(ctx context.Context, c *Comm) error {
			sent := [][]int32{slices.Repeat([]int32{1}, 1<<20), {}, {2}, slices.Repeat([]int32{3}, 1<<20)}
			var got [][]int32
			err := c.Group(ctx, func(c *Comm) (err error) {
				for _, message := range sent {
					got = append(got, make([]int32, len(message)))
					err = errors.Join(err, c.Send(ctx, Host(message), 1-c.Rank()), c.Recv(ctx, Host(got[len(got)-1]), 1-c.Rank()))
				}
				return err
			})
			if err == nil && !slices.EqualFunc(got, sent, slices.Equal) {
				err = errors.New("the messages differ")
			}
			return err
		})
	}
}

// A root that never waits must not overwrite what a slow rank has yet to read.
func TestARootMayRunAhead(t *testing.T) {
	mustRun(t, "aaab", func(ctx context.Context, c *Comm) error {
		data := make([]int32, 2000)
		for i := range int32(10_000) {
			part := data[:1+i%7/6*1999]
			if c.Rank() == 1 {
				part[0], part[len(part)-1] = i, i
			}
			if err := c.Broadcast(ctx, Host(part), 1); err != nil {
				return err
			}
			if part[0] != i || part[len(part)-1] != i {
				return fmt.Errorf("call %d brought %d and %d", i, part[0], part[len(part)-1])
			}
		}
		return nil
	})
}

func steadyCalls(t *testing.T, buffers func(context.Context, *Comm, int) (Buffer, error)) program {
	return func(ctx context.Context, c *Comm) error {
		whole, err := buffers(ctx, c, 1<<17)
		counts := slices.Repeat([]int{1}, c.Size())
		calls := func() {
			for _, part := range [2]Buffer{whole.Slice(0, c.Size()), whole} {
				err = errors.Join(err, c.AllReduce(ctx, part, part, Sum), c.Broadcast(ctx, part, 0), c.AllToAll(ctx, part, part))
			}
			err = errors.Join(err, c.AllGatherV(ctx, whole.Slice(0, c.Size()), whole.Slice(100, 101), counts), c.Barrier(ctx))
		}
		// The count is the whole process's, the audit's included. What a call allocates shows in every run.
		fewest := uint64(math.MaxUint64)
		for range 60 {
			var before, after runtime.MemStats
			if c.Rank() > 0 {
				calls()
				continue
			}
			runtime.ReadMemStats(&before)
			calls()
			runtime.ReadMemStats(&after)
			fewest = min(fewest, after.Mallocs-before.Mallocs)
		}
		if c.Rank() == 0 && fewest > 0 {
			t.Errorf("%d allocations in 8 calls of each of %d ranks", fewest, c.Size())
		}
		return err
	}
}

func TestASteadyCallAllocatesNothing(t *testing.T) {
	for _, layout := range []string{"aa", "aaaa", "ab", "aabb"} {
		mustRun(t, layout, steadyCalls(t, func(_ context.Context, _ *Comm, count int) (Buffer, error) { return floats(count), nil }))
	}
}

func TestGPUSteadyCallAllocatesNothing(t *testing.T) {
	if err := RunLocal(t.Context(), 2, needGPU(t), steadyCalls(t, deviceFloats)); err != nil {
		t.Error(err)
	}
}

func TestASteadyCallOnAStandInAllocatesNothing(t *testing.T) {
	if standin.Rerun(t, 1, "host") {
		TestGPUSteadyCallAllocatesNothing(t)
	}
}

func TestTheDeviceIsHeldToTheShare(t *testing.T) {
	gang := gangOf("a", "cpu")
	gang.Share = rendezvous.Share{Memory: 1 << 20, Streams: 1}
	err := runGang(t.Context(), gang, func(ctx context.Context, c *Comm) error {
		if _, err := deviceFloats(ctx, c, 1<<17); err != nil {
			return fmt.Errorf("half of the share: %s", err.Error())
		}
		_, err := deviceFloats(ctx, c, 1<<17+1)
		return err
	})
	if !errors.Is(err, cuda.ErrOutOfMemory) {
		t.Errorf("got %v", err)
	}
}

func TestNoSharedMemoryOrSocketIsLeft(t *testing.T) {
	count := func() (descriptors, mappings int) {
		entries, _ := os.ReadDir("/proc/self/fd")
		maps, _ := os.ReadFile("/proc/self/maps")
		return len(entries), strings.Count(string(maps), "memfd:muster")
	}
	mustRun(t, "ab", func(context.Context, *Comm) error { return nil }) // The runtime opens its poller.
	before, _ := count()
	mustRun(t, "aab", programs["host"])
	if after, mappings := count(); after > before || mappings > 0 {
		t.Errorf("%d descriptors became %d, and %d mappings are left", before, after, mappings)
	}
}

// hugeBuffer returns more than 4 GiB that takes little memory: all but its ends are the same few pages.
func hugeBuffer(t *testing.T) []byte {
	const piece, pieces = 4 << 20, 1026
	data, err := unix.Mmap(-1, 0, piece*pieces, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	if err != nil {
		t.Skipf("cannot map 4 GiB: %v", err)
	}
	t.Cleanup(func() { _ = unix.Munmap(data) })
	fd, err := unix.MemfdCreate("filler", 0)
	if err != nil {
		t.Fatal(err)
	}
	defer unix.Close(fd)
	err = unix.Ftruncate(fd, piece)
	for i := 1; i < pieces-1 && err == nil; i++ {
		_, err = unix.MmapPtr(fd, 0, unsafe.Pointer(&data[i*piece]), piece, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_FIXED|unix.MAP_POPULATE)
	}
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestBuffersOver4GiB(t *testing.T) {
	if testing.Short() || underRace {
		t.Skip("it moves 8 GiB")
	}
	buffers := [][]byte{hugeBuffer(t), hugeBuffer(t)}
	for _, layout := range []string{"aa", "ab"} {
		mustRun(t, layout, func(ctx context.Context, c *Comm) error {
			data := buffers[c.Rank()]
			last := len(data) - 1
			data[last] = byte(10 + c.Rank())
			var err error
			if layout == "aa" {
				err = c.AllReduce(ctx, Host(data), Host(data), Max)
			} else {
				err = c.Broadcast(ctx, Host(data), 1) // a single message
			}
			if err == nil && data[last] != 11 {
				err = fmt.Errorf("the last byte is %d", data[last])
			}
			return err
		})
	}
}
