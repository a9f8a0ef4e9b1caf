package spool

import (
	"bytes"
	"context"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/muster-gpu/muster/internal/backoff"
	"github.com/muster-gpu/muster/internal/store"
	"github.com/muster-gpu/muster/internal/testrig/natstest"
	"github.com/muster-gpu/muster/internal/wire"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// rig is a store, and a node's folder with the spool of job 1.
type rig struct {
	*Manager
	t     *testing.T
	spool *Spool
	stop  func()
}

// newRig starts with a store that refuses all output.
func newRig(t *testing.T) *rig {
	t.Parallel()
	s, err := store.Open(natstest.Connect(t, natstest.Start(t, t.TempDir())))
	must(t, err)
	r := &rig{t: t, Manager: &Manager{Dir: t.TempDir(), Store: s}, stop: func() {}}
	t.Cleanup(func() { r.stop() })
	r.setFull(true)
	r.restart()
	r.begin()
	return r
}

func (r *rig) setFull(full bool) {
	must(r.t, r.Store.Create(r.t.Context(), store.Layout{Logs: 64 << 20, Blobs: 1 << 20, Sealed: full}))
}

// restart stands for a new daemon.
func (r *rig) restart() {
	r.stop()
	ctx, cancel := context.WithCancel(context.Background())
	r.Manager = &Manager{Dir: r.Dir, Node: "a", Store: r.Store, Log: slog.New(slog.DiscardHandler), Changed: func() {}}
	r.stop = func() {
		cancel()
		r.Wait()
	}
	must(r.t, r.Start(ctx))
}

func (r *rig) begin() {
	var err error
	r.spool, err = r.Begin(wire.AttemptID{Job: "1"}, 2)
	must(r.t, err)
}

func (r *rig) writer() *Writer {
	w, err := OpenWriter(r.spool.Dir)
	must(r.t, err)
	r.t.Cleanup(w.Close)
	return w
}

func (r *rig) await(what string, done func() bool) {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), time.Minute)
	defer cancel()
	for range (backoff.Policy{First: 5 * time.Millisecond}).Tries(ctx) {
		if done() {
			return
		}
	}
	r.t.Fatal("timed out waiting until " + what)
}

func (r *rig) awaitDeletion() {
	r.t.Helper()
	r.await("the folder is empty", func() bool {
		left, _ := os.ReadDir(r.Dir)
		return len(left) == 0 && len(r.Holding()) == 0
	})
}

// stored returns the output of ranks 0 and 1, and the number of gaps.
func (r *rig) stored() (byRank [2]string, gaps int) {
	progress := store.LogProgress{}
	var texts [2]strings.Builder
	for reader := r.Store.ReadLog("1", 0); ; {
		batch, err := reader.Next(r.t.Context())
		must(r.t, err)
		if batch == nil {
			return [2]string{texts[0].String(), texts[1].String()}, gaps
		}
		if progress.GapBefore(batch) {
			gaps++
		}
		for _, chunk := range progress.Take(batch) {
			if chunk.Time == 0 {
				r.t.Error("a chunk has no time")
			}
			texts[chunk.Rank].Write(chunk.Data)
		}
	}
}

func TestRestartsOfTheDaemonLoseAndRepeatNothing(t *testing.T) {
	r := newRig(t)
	r.setFull(false)
	var want [2]string
	writers := []*Writer{r.writer(), r.writer()}
	for round := range 12 {
		var writing sync.WaitGroup
		for rank, w := range writers {
			data := bytes.Repeat([]byte{'a' + byte(round)}, 1+round*round*8000)
			want[rank] += string(data)
			writing.Go(func() { w.Write(rank, false, data) })
		}
		r.stop()
		if round%3 == 0 { // as after a crash between the store's answer and its note
			must(t, save(r.spool.Dir, shippedFile, &store.SpoolPosition{}))
		}
		r.restart()
		r.begin()
		writing.Wait()
	}
	r.spool.End()
	if got, gaps := r.stored(); got != want || gaps > 0 {
		t.Errorf("got %d and %d bytes with %d gaps, want %d each", len(got[0]), len(got[1]), gaps, len(want[0]))
	}
	if summary := r.spool.Summary(); summary.Bytes != int64(2*len(want[0])) {
		t.Errorf("got %+v", summary)
	}
	r.awaitDeletion()
}

func TestALogThatTheStoreRefusesWaitsOnTheNode(t *testing.T) {
	r := newRig(t)
	r.writer().Write(1, false, []byte("result\n"))
	r.spool.End()
	r.restart()
	r.EndOrphans()
	if holding := r.Holding(); !slices.Equal(holding, []string{"1"}) {
		t.Errorf("it holds %v", holding)
	}
	request := &store.HeldLogRequest{Job: "1", Attempt: store.AnyAttempt}
	held, err := r.ReadHeld(t.Context(), request)
	if err != nil || held.Batch == nil || string(held.Batch.Chunks[0].Data) != "result\n" {
		t.Fatalf("got %+v: %v", held, err)
	}
	request.From = map[string]store.SpoolPosition{held.Spool: held.Next}
	if held, err = r.ReadHeld(t.Context(), request); err != nil || held.Batch != nil {
		t.Errorf("after the end, got %+v: %v", held, err)
	}
	r.setFull(false)
	r.awaitDeletion()
	if got, _ := r.stored(); got[1] != "result\n" {
		t.Errorf("got %q", got)
	}
}

func TestTheLogOfARemovedJobIsDeleted(t *testing.T) {
	r := newRig(t)
	r.writer().Write(0, false, []byte("unwanted"))
	r.restart()
	r.EndOrphans()
	r.Discard([]string{"1"})
	r.awaitDeletion()
}

func TestOnlyWhatCameWhileThereWasNoRoomIsLost(t *testing.T) {
	r := newRig(t)
	w := r.writer()
	filler := bytes.Repeat([]byte("x"), segmentSize)
	for _, lost := range []string{"lost", "lost at the end"} {
		w.maxSegments = maxSegments
		w.Write(1, false, []byte("kept\n"))
		w.Write(0, false, filler)
		w.maxSegments = 1
		w.Write(1, false, []byte(lost))
	}
	r.setFull(false)
	r.spool.End()
	r.awaitDeletion()
	const cause = "4 MiB of it was already waiting for the coordinator"
	want := "kept\nmuster: 4 bytes of this node's output are missing here: " + cause + "\nkept\nmuster: 15 bytes of this node's output are missing here: " + cause + "\n"
	got, gaps := r.stored()
	if summary := r.spool.Summary(); got[1] != want || gaps > 0 || summary != (Summary{int64(len(got[0]) + len(want)), cause}) {
		t.Errorf("got %q with %d gaps, and %+v", got[1], gaps, summary)
	}
}

func TestADamagedSegmentLeavesAGapAndTheRest(t *testing.T) {
	r := newRig(t)
	r.stop()
	w := r.writer()
	w.Write(0, false, bytes.Repeat([]byte("x"), segmentSize))
	w.Write(1, false, []byte("after"))
	file, err := os.OpenFile(segmentPath(r.spool.Dir, 0), os.O_WRONLY, 0)
	must(t, err)
	defer file.Close()
	_, err = file.WriteAt([]byte("y"), maxChunk+1000)
	must(t, err)
	r.setFull(false)
	r.restart()
	r.begin()
	r.spool.End()
	r.awaitDeletion()
	if got, gaps := r.stored(); len(got[0]) != maxChunk || got[1] != "after" || gaps != 1 || r.spool.Summary().Lost != damaged {
		t.Errorf("got %d bytes and %q with %d gaps, and %+v", len(got[0]), got[1], gaps, r.spool.Summary())
	}
}
