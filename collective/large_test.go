package collective

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
)

// From 8 MiB shared memory writes past the cache, which is more than the property tests move.
func TestResultsHoldOnEachSideOfTheCachesSize(t *testing.T) {
	const threshold, period = 8 << 20 / 4, 1021
	for _, layout := range []string{"aa", "aaa"} {
		mustRun(t, layout, func(ctx context.Context, c *Comm) error {
			ranksTotal := int32(c.Size() * (c.Size() + 1) / 2)
			for _, count := range []int{threshold - 1, threshold + 1} {
				src, dst, sent := make([]int32, count), make([]int32, count), make([]int32, count)
				for i := range src {
					src[i], dst[i] = int32(i%period*(c.Rank()+1)), -1
				}
				copy(sent, src)
				if err := c.AllReduce(ctx, Host(dst), Host(src), Sum); err != nil {
					return err
				}
				if err := c.AllReduce(ctx, Host(src), Host(src), Sum); err != nil {
					return err
				}
				if err := c.Broadcast(ctx, Host(sent), 1); err != nil {
					return err
				}
				for i := range src {
					if unit := int32(i % period); dst[i] != unit*ranksTotal || src[i] != dst[i] || sent[i] != 2*unit {
						return fmt.Errorf("element %d of %d is %d, %d in place and %d broadcast", i, count, dst[i], src[i], sent[i])
					}
				}
			}
			return nil
		})
	}
}

// A ring takes a step for each rank, so the largest comes closest to overtaking its own notes.
func TestResultsHoldOnEachSideOfTheLargestRing(t *testing.T) {
	for _, size := range []int{16, 17} {
		mustRun(t, strings.Repeat("a", size), func(ctx context.Context, c *Comm) error {
			const count = 4<<20/4 + 1 // several chunks, and one with empty parts
			data, want := make([]int32, count), make([]int32, count)
			for i := range data {
				data[i], want[i] = int32(i)<<c.Rank(), int32(i)<<size-int32(i)
			}
			err := c.AllReduce(ctx, Host(data), Host(data), Sum)
			if err == nil && !slices.Equal(data, want) {
				err = fmt.Errorf("the sum of %d ranks is wrong", size)
			}
			return err
		})
	}
}
