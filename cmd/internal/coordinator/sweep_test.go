package coordinator

import (
	"bytes"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/muster-gpu/muster/cluster"
	"github.com/muster-gpu/muster/cmd/internal/coordinator/broker"
	"github.com/muster-gpu/muster/internal/blob"
	"github.com/muster-gpu/muster/internal/kernel/plan"
	"github.com/muster-gpu/muster/internal/resolved"
	"github.com/muster-gpu/muster/internal/store"
	"github.com/muster-gpu/muster/internal/testrig/natstest"
	"github.com/muster-gpu/muster/internal/wire"
	"github.com/muster-gpu/muster/job"
)

const block = 1 << 20

// sweepRig is a store whose blocks have one-letter names, and a sweeper whose clock the test moves.
type sweepRig struct {
	*sweeper
	t      *testing.T
	lease  *store.Lease
	now    time.Time
	blocks map[byte]blob.Digest
}

func (r *sweepRig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func newSweepRig(t *testing.T, limit int64) *sweepRig {
	r, log := &sweepRig{t: t, now: time.Now(), blocks: map[byte]blob.Digest{}}, slog.New(slog.DiscardHandler)
	server, err := broker.Start(broker.Config{Host: "127.0.0.1", Dir: t.TempDir(), TLS: cluster.NewToken().ServerTLS(), Log: log})
	r.must(err)
	t.Cleanup(server.Close)
	conn := natstest.Connect(t, server)
	files, err := store.Open(conn)
	r.must(err)
	r.must(files.Create(t.Context(), store.Layout{Logs: block, Blobs: limit}))
	r.lease, err = files.TakeLease(t.Context(), 0)
	r.must(err)
	r.sweeper = newSweeper(files, log)
	return r
}

func (r *sweepRig) put(name byte) []blob.Digest {
	digest, err := r.files.Put(r.t.Context(), bytes.Repeat([]byte{name}, block))
	r.must(err)
	r.blocks[name] = digest
	return []blob.Digest{digest}
}

func (r *sweepRig) snapshot(name byte) blob.Digest {
	digest, err := (&plan.Snapshot{Parts: []plan.Part{{Content: plan.Content{Blocks: r.put(name)}}}}).Store(r.t.Context(), r.files)
	r.must(err)
	return digest
}

func (r *sweepRig) program(name byte) resolved.Job {
	digest, err := (&plan.Program{Inputs: []plan.Input{{Content: plan.Content{Blocks: r.put(name)}}}}).Store(r.t.Context(), r.files)
	r.must(err)
	return resolved.Job{Program: digest}
}

func (r *sweepRig) save(seq uint64, state job.State, j store.Job) {
	j.Seq, j.Status = seq, job.Status{ID: strconv.FormatUint(seq, 10), State: state, Ended: new(r.now.AddDate(-1, 0, 0))}
	r.must(r.lease.SaveJob(r.t.Context(), &j))
}

func (r *sweepRig) sweepAfter(pause time.Duration) error {
	usage, err := r.files.BlobUsage(r.t.Context())
	r.must(err)
	r.now = r.now.Add(measureInterval)
	r.note(r.now, usage.Sequence)
	r.now = r.now.Add(pause)
	_, err = r.sweep(r.t.Context(), usage, r.now)
	return err
}

func (r *sweepRig) expect(want string) {
	r.t.Helper()
	for name, digest := range r.blocks {
		if _, err := r.files.Get(r.t.Context(), digest); (err == nil) != bytes.Contains([]byte(want), []byte{name}) {
			r.t.Fatalf("block %c: %v, want only %s kept", name, err, want)
		}
	}
}

func TestSweepSparesWhatJobsNeed(t *testing.T) {
	r := newSweepRig(t, 11*block)
	r.save(1, job.Running, store.Job{Work: r.program('i'), Checkpoint: r.snapshot('c')})
	r.save(2, job.Succeeded, store.Job{Work: r.program('e'), Results: []blob.Digest{r.snapshot('r')}})
	r.put('g')
	r.must(r.sweepAfter(shortGrace))
	r.expect("icerg") // It may belong to a job that is still being sent.
	r.must(r.sweepAfter(longGrace))
	r.expect("icer")

	// In a crowded store only the inputs of the ended job make way, and not its results, however old.
	r.save(3, job.Queued, store.Job{Work: r.program('q'), Checkpoint: r.snapshot('g')})
	r.must(r.sweepAfter(0))
	r.expect("icrqg")
}

func TestARemovedJobsOutputsGoAtOnceUnlessTheyAreShared(t *testing.T) {
	r := newSweepRig(t, 64*block)
	leave := func(id string, blocks ...[]blob.Digest) {
		r.must(r.files.SaveParcel(t.Context(), &wire.Parcel{Attempt: wire.AttemptID{Job: id}, Node: "a.b", Blocks: slices.Concat(blocks...), Stored: true}))
	}
	r.save(2, job.Failed, store.Job{})
	leave("1.4", r.put('o'), r.put('s'), r.put('u'))
	leave("2", r.put('k'), r.put('s'))
	r.put('u') // as the upload of a job that is about to be submitted
	r.results <- []blob.Digest{"", r.snapshot('r')}
	r.must(r.lease.Forget(t.Context(), store.AllBut([]uint64{2})))
	r.must(r.sweepAfter(0))
	r.expect("ksu")
	if index, err := r.files.ParcelIndex(t.Context()); err != nil || len(index) != 1 {
		t.Errorf("the index has %+v: %v", index, err)
	}
}

func TestTheSweepRemovesNothingIfItCannotReadAJobsFiles(t *testing.T) {
	r := newSweepRig(t, 64*block)
	r.save(1, job.Running, store.Job{Checkpoint: r.put('x')[0]})
	r.put('g')
	if err := r.sweepAfter(longGrace); err == nil || !strings.Contains(err.Error(), "muster rm 1") {
		t.Errorf("got %v", err)
	}
	r.expect("xg")
}
