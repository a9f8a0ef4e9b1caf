package collective

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/muster-gpu/muster/internal/rendezvous"
)

type memoryStore struct{ values sync.Map }

func (s *memoryStore) Set(key string, value []byte) error {
	s.values.Store(key, slices.Clone(value))
	return nil
}

func (s *memoryStore) Get(key string) ([]byte, bool, error) {
	value, found := s.values.Load(key)
	if !found {
		return nil, false, nil
	}
	return value.([]byte), true, nil
}

// meetAll runs a goroutine for each of nodes, which holds the address of the rank's node, or an empty one for none.
func meetAll(t *testing.T, store Store, nodes []string, run program) error {
	ctx, cancel := context.WithTimeout(t.Context(), testTimeout)
	defer cancel()
	var ranks errgroup.Group
	for rank, node := range nodes {
		ranks.Go(func() error {
			comm, err := Meet(rendezvous.WithAddress(ctx, node), Meeting{Store: store, Rank: rank, Size: len(nodes)})
			if err != nil {
				return err
			}
			return errors.Join(run(ctx, comm), comm.Close())
		})
	}
	return ranks.Wait()
}

// gatherRanksBy checks that the ranks have their numbers, and reach each other by the given path.
func gatherRanksBy(path string) program {
	return func(ctx context.Context, comm *Comm) error {
		all := make([]int64, comm.Size())
		if err := comm.AllGather(ctx, Host(all), Host([]int64{int64(comm.Rank())})); err != nil {
			return err
		}
		if got, _ := comm.Path(Buffer{}); got != path || !slices.IsSorted(all) || all[len(all)-1] != int64(len(all)-1) {
			return fmt.Errorf("gathered %v by %s, want the ranks by %s", all, got, path)
		}
		return nil
	}
}

func TestRanksMeetAgainAndAgainInOneStore(t *testing.T) {
	store := &memoryStore{}
	for _, size := range []int{4, 4, 2, 5, 4} {
		err := meetAll(t, store, make([]string, size), func(ctx context.Context, comm *Comm) error {
			if err := gatherRanksBy("shm")(ctx, comm); err != nil {
				return err
			}
			part, err := comm.Split(ctx, min(comm.Rank(), 1)*(size/4), 0)
			if err != nil {
				return err
			}
			return errors.Join(part.Barrier(ctx), part.Close())
		})
		if err != nil {
			t.Fatalf("%d ranks: %v", size, err)
		}
	}
}

func TestRanksOfAJobMeetOnItsNodes(t *testing.T) {
	nodes, err := rendezvous.ListenLocal(gangOf("aabb", rendezvous.CPU), nil)
	if err != nil {
		t.Fatal(err)
	}
	defer nodes.Close()
	for _, meeting := range []struct {
		ranks []int
		path  string
	}{
		{[]int{3, 0}, "tcp"}, {[]int{3, 2}, "shm"}, {[]int{2, 1, 3}, "shm+tcp"}, {[]int{1}, "local"},
		{[]int{0, 2, 1, 3}, "shm+tcp"}, {[]int{0, 1, 2, 3}, "shm+tcp"}, // Both nodes make shared memory, on one host.
		{[]int{0, 0, 2}, "shm"}, // The job's ranks are launchers, so their nodes do not count.
	} {
		var addresses []string
		for _, rank := range meeting.ranks {
			addresses = append(addresses, nodes.Address(rank))
		}
		if err := meetAll(t, &memoryStore{}, addresses, gatherRanksBy(meeting.path)); err != nil {
			t.Errorf("ranks %v: %v", meeting.ranks, err)
		}
	}

	// The ranks have been to different numbers of meetings, and can still join.
	ctx, cancel := context.WithTimeout(t.Context(), testTimeout)
	defer cancel()
	var ranks errgroup.Group
	for rank := range 4 {
		ranks.Go(func() error {
			comm, err := Join(rendezvous.WithAddress(ctx, nodes.Address(rank)))
			return errors.Join(err, comm.Close())
		})
	}
	if err := ranks.Wait(); err != nil || nodes.Balance() != 0 {
		t.Errorf("join: %v, with a balance of %d", err, nodes.Balance())
	}
}

func TestAMeetingNamesWhatIsWrong(t *testing.T) {
	ctx := rendezvous.WithAddress(t.Context(), "")
	for want, meeting := range map[string]Meeting{
		"ranks 1 and 2 have not come": {Store: &memoryStore{}, Rank: 0, Size: 3},
		"rank 0 has not come":         {Store: &memoryStore{}, Rank: 1, Size: 3},
		"cannot meet as rank 3 of 3":  {Store: &memoryStore{}, Rank: 3, Size: 3},
	} {
		brief, cancel := context.WithTimeout(ctx, 10*time.Millisecond)
		if _, err := Meet(brief, meeting); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		cancel()
	}

	store := &memoryStore{}
	var ranks sync.WaitGroup
	for rank, size := range []int{2, 3} {
		ranks.Go(func() {
			if _, err := Meet(ctx, Meeting{Store: store, Rank: rank, Size: size}); !errors.Is(err, ErrMismatch) {
				t.Errorf("rank %d of %d: got %v", rank, size, err)
			}
		})
	}
	ranks.Wait()
}

func TestCommunicatorsOfOneRankKeepItsBalanceAtTheSameTime(t *testing.T) {
	err := runLayout(t, "aa", func(ctx context.Context, comm *Comm) error {
		var callers errgroup.Group
		for range 2 {
			own, err := comm.Split(ctx, comm.Rank(), 0)
			if err != nil {
				return err
			}
			callers.Go(func() (err error) {
				for i := 0; i < 50_000 && err == nil; i++ {
					err = own.Group(ctx, func(group *Comm) error {
						return errors.Join(group.Send(ctx, Host([]int8{}), 0), group.Recv(ctx, Host([]int8{}), 0))
					})
				}
				return errors.Join(err, own.Close())
			})
		}
		return callers.Wait()
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestTwoRanksPairWithoutTheOthers(t *testing.T) {
	err := runLayout(t, "aaa", func(ctx context.Context, comm *Comm) error {
		if comm.Rank() == 0 {
			return nil
		}
		pair, err := comm.Pair(ctx, Pairing{Name: "first", Peer: 3 - comm.Rank(), Rank: 2 - comm.Rank()})
		if err != nil {
			return err
		}
		_, err = comm.Pair(ctx, Pairing{Name: "with one that leaves", Peer: 0})
		if lost, isPeer := errors.AsType[*PeerError](err); !isPeer || lost.Rank != 0 {
			t.Errorf("got %v, want the loss of rank 0", err)
		}
		if _, err := comm.Pair(ctx, Pairing{Peer: comm.Rank()}); err == nil || !strings.Contains(err.Error(), "two different ranks") {
			t.Errorf("a pair of one gave %v", err)
		}
		return errors.Join(comm.Close(), gatherRanksBy("shm")(ctx, pair), pair.Close())
	})
	if err != nil {
		t.Fatal(err)
	}
}
