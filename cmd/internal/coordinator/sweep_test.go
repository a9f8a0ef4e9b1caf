package coordinator

import (
	"bytes"
	"log/slog"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/muster-gpu/muster/cluster"
	"github.com/muster-gpu/muster/cmd/internal/coordinator/internal/broker"
	"github.com/muster-gpu/muster/internal/blob"
	"github.com/muster-gpu/muster/internal/plan"
	"github.com/muster-gpu/muster/internal/store"
	"github.com/muster-gpu/muster/internal/wire"
	"github.com/muster-gpu/muster/job"
)

func TestSweepSparesWhatJobsNeed(t *testing.T) {
	const block = 1 << 20
	ctx, later := t.Context(), time.Now().Add(time.Hour)
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	server, err := broker.Start(broker.Config{Host: "127.0.0.1", Dir: t.TempDir(), TLS: cluster.NewToken().ServerTLS(), Log: slog.New(slog.DiscardHandler)})
	must(err)
	defer server.Close()
	conn, err := nats.Connect("", nats.InProcessServer(server))
	must(err)
	defer conn.Close()
	files, err := store.Open(conn)
	must(err)
	must(files.Create(ctx, store.Layout{Logs: block, Blobs: 6 * block}))
	lease, err := files.TakeLease(ctx, 0)
	must(err)

	blocks := map[byte]blob.Digest{}
	put := func(name byte) []blob.Digest {
		blocks[name], err = files.Put(ctx, bytes.Repeat([]byte{name}, block))
		must(err)
		return []blob.Digest{blocks[name]}
	}
	snapshot := func(name byte) blob.Digest {
		digest, err := (&plan.Snapshot{Parts: []plan.Part{{Content: plan.Content{Blocks: put(name)}}}}).Store(ctx, files)
		must(err)
		return digest
	}
	program, err := (&plan.Program{Inputs: []plan.Input{{Content: plan.Content{Blocks: put('i')}}}}).Store(ctx, files)
	must(err)
	work := wire.Work{Program: program}
	must(lease.SaveJob(ctx, &store.Job{Work: work, Checkpoint: snapshot('c'), Status: job.Status{ID: "1", State: job.Running}}))
	must(lease.SaveJob(ctx, &store.Job{Work: work, Results: []blob.Digest{snapshot('r')}, Status: job.Status{ID: "2", State: job.Succeeded, Ended: &later}}))
	must(lease.SaveJob(ctx, &store.Job{Work: work, Results: []blob.Digest{snapshot('o')}, Status: job.Status{ID: "3", State: job.Succeeded, Ended: new(later.AddDate(0, 0, -2))}}))
	expect := func(now time.Time, want string) {
		t.Helper()
		_, err := sweepFiles(ctx, files, now)
		must(err)
		for name, digest := range blocks {
			if _, err := files.Get(ctx, digest); (err == nil) != bytes.Contains([]byte(want), []byte{name}) {
				t.Fatalf("block %c: %v, want only %s kept", name, err, want)
			}
		}
	}

	put('g')
	expect(time.Now(), "icrog") // It may belong to a job that is still being sent.
	expect(later, "icro")
	must(lease.SaveJob(ctx, &store.Job{Work: work, Checkpoint: snapshot('g'), Status: job.Status{ID: "4", State: job.Queued}}))
	expect(later, "icrg")
}
