package node

import (
	"bytes"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/muster-gpu/muster/internal/codec"
	"github.com/muster-gpu/muster/internal/store"
)

// shipped collects what a spool ships, once it is let.
type shipped struct {
	let     chan struct{}
	byRank  [2][]byte
	largest int
}

func (s *shipped) ship(batch *store.LogBatch) error {
	<-s.let
	data, err := codec.Marshal(batch)
	s.largest = max(s.largest, len(data))
	for _, chunk := range batch.Chunks {
		s.byRank[chunk.Rank] = append(s.byRank[chunk.Rank], chunk.Data...)
	}
	return err
}

func TestAStoreThatIsAwayHoldsUpNoRankAndLosesNothing(t *testing.T) {
	dir := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		got := &shipped{let: make(chan struct{})}
		s, err := newSpool(dir, store.LogBatch{}, maxLog, got.ship)
		if err != nil {
			t.Fatal(err)
		}
		var want [2][]byte
		sizes := rapid.SliceOfN(rapid.IntRange(0, 3*maxChunk), 1, 20).Draw(t, "sizes")
		returns := rapid.IntRange(0, len(sizes)-1).Draw(t, "returns")
		for i, size := range sizes {
			data := bytes.Repeat([]byte{byte(i)}, size)
			s.write(i%2, false, data)
			if want[i%2] = append(want[i%2], data...); i == returns {
				close(got.let)
			}
		}
		s.flush()
		if !bytes.Equal(got.byRank[0], want[0]) || !bytes.Equal(got.byRank[1], want[1]) || got.largest > store.MaxLogBatch+100 {
			t.Fatalf("got %d and %d bytes in batches of up to %d", len(got.byRank[0]), len(got.byRank[1]), got.largest)
		}
	})
}

func TestTheCapLeavesOneMarker(t *testing.T) {
	got := &shipped{let: make(chan struct{})}
	close(got.let)
	s, err := newSpool(t.TempDir(), store.LogBatch{Node: "a"}, 10, got.ship)
	if err != nil {
		t.Fatal(err)
	}
	for range 5 {
		s.write(0, false, []byte("kept\n"))
	}
	s.flush()
	if text := string(got.byRank[0]); !strings.HasPrefix(text, "kept\nkept\n\nmuster: the rest of the output of node a") || strings.Count(text, "muster:") != 1 {
		t.Errorf("got %q", text)
	}
}
