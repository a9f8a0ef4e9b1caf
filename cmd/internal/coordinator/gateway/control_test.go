package gateway

import (
	"errors"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/muster-gpu/muster/cluster"
	"github.com/muster-gpu/muster/cmd/internal/coordinator/broker"
	"github.com/muster-gpu/muster/internal/blob"
	"github.com/muster-gpu/muster/internal/resolved"
	"github.com/muster-gpu/muster/internal/store"
	"github.com/muster-gpu/muster/internal/testrig/natstest"
	"github.com/muster-gpu/muster/internal/tree"
)

func TestARerunKeepsItsUploadFromTheSweepOrFindsItGone(t *testing.T) {
	ctx := t.Context()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	server, err := broker.Start(broker.Config{Host: "127.0.0.1", Dir: t.TempDir(), TLS: cluster.NewToken().ServerTLS(), Log: slog.New(slog.DiscardHandler)})
	must(err)
	t.Cleanup(server.Close)
	conn := natstest.Connect(t, server)
	files, err := store.Open(conn)
	must(err)
	must(files.Create(ctx, store.Layout{Logs: 1 << 20, Blobs: 1 << 20}))

	dir := t.TempDir()
	must(os.WriteFile(filepath.Join(dir, "train.py"), []byte("pass\n"), 0o600))
	listing, err := tree.Scan(dir, tree.Options{Limit: 1 << 20})
	must(err)
	manifest, err := listing.Pack(ctx, files, nil)
	must(err)
	blocks, err := tree.Blocks(ctx, files, manifest)
	must(err)
	work := &resolved.Job{Command: resolved.Command{Upload: manifest}}

	before, err := files.BlobUsage(ctx)
	must(err)
	must(renewInputs(ctx, files, work))
	for _, digest := range append(blocks, manifest) {
		if freed, err := files.RemoveBlob(ctx, digest, before.Sequence); freed > 0 || err != nil {
			t.Fatalf("a sweep that began before the rerun freed %d bytes: %v", freed, err)
		}
		_, err := files.RemoveBlob(ctx, digest, math.MaxInt64)
		must(err)
		if err := renewInputs(ctx, files, work); !errors.Is(err, blob.ErrMissing) {
			t.Errorf("with a block swept, got %v", err)
		}
	}
	if err := renewInputs(ctx, files, &resolved.Job{Program: manifest}); !errors.Is(err, blob.ErrMissing) {
		t.Errorf("with a kernel job's program swept, got %v", err)
	}
}
