package step

import (
	"bytes"
	"crypto/rand"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/muster-gpu/muster/cmd/internal/node/outbox"
	"github.com/muster-gpu/muster/cmd/internal/node/rank"
	"github.com/muster-gpu/muster/internal/blob"
	"github.com/muster-gpu/muster/internal/store"
	"github.com/muster-gpu/muster/internal/testrig/natstest"
	"github.com/muster-gpu/muster/internal/tree"
	"github.com/muster-gpu/muster/internal/wire"
	"github.com/muster-gpu/muster/job"
)

// host is a node's outbox, and the observer of its steps.
type host struct {
	*outbox.Outbox
	t      *testing.T
	server *server.Server
	stored blob.Digest
	faults []job.FailureCode
	advice string
}

func (h *host) Stored(_ int, result blob.Digest)            { h.stored = result }
func (h *host) Fault(code job.FailureCode, _ int, _ string) { h.faults = append(h.faults, code) }
func (h *host) Advise(text string)                          { h.advice += text + "\n" }

// newHost starts a store of 4 MiB, and the node a.
func newHost(t *testing.T) *host {
	t.Parallel()
	h := (&host{t: t, server: natstest.Start(t, t.TempDir())}).start("a", t.TempDir())
	h.resize(4<<20, false)
	return h
}

// start returns another daemon of the same cluster.
func (h *host) start(name, dataDir string) *host {
	files, err := store.Open(natstest.Connect(h.t, h.server))
	must(h.t, err)
	box, err := outbox.Open(outbox.Config{DataDir: dataDir, Node: name, Store: files, Log: quiet, Changed: func() {}})
	must(h.t, err)
	started := &host{Outbox: box, t: h.t, server: h.server}
	h.t.Cleanup(started.stop)
	return started
}

func (h *host) stop() {
	h.Close()
	h.Store.Conn().Close()
}

func (h *host) resize(limit int64, sealed bool) {
	must(h.t, h.Store.Create(h.t.Context(), store.Layout{Logs: 1 << 20, Blobs: limit, Sealed: sealed}))
}

// attempt returns this node's part of an attempt of job 1, which has a rank on each node of the gang.
func (h *host) attempt(number int, gang ...string) *rank.Group {
	g := &rank.Group{Attempt: wire.AttemptID{Job: "1", Number: number}, Assignment: &wire.Assignment{Nonce: "n"}, Dir: filepath.Join(h.t.TempDir(), "attempt")}
	for i, name := range gang {
		g.Gang = append(g.Gang, wire.Member{Grant: job.Grant{Node: name, Ranks: 1}, FirstRank: i})
	}
	g.Index = slices.Index(gang, h.Node)
	g.Member, g.Work.Kind = &g.Gang[g.Index], job.CommandJob
	return g
}

func (h *host) steps(g *rank.Group) []Step {
	files := Files{Group: g, Outbox: h.Outbox, Blobs: h.Store, Results: h, Starting: h.t.Context(), Wanted: h.t.Context()}
	return append([]Step{Directory(g, quiet)}, files.Steps()...)
}

func (h *host) run(g *rank.Group, ranks func()) { must(h.t, Around(h.steps(g), ranks)) }

func (h *host) leave(g *rank.Group, text string) {
	h.run(g, func() { write(h.t, g.OutputDir(g.FirstRank), text) })
}

// fetch unpacks one tree of the newest attempt.
func (h *host) fetch(kind wire.ParcelKind, name string) string {
	h.t.Helper()
	found, err := h.Store.FindOutputs(h.t.Context(), "1", "n", kind, []string{h.Node}, time.Minute)
	if err != nil || len(found.Attempts) == 0 || found.Attempts[0].Lack != "" {
		h.t.Fatalf("found %+v: %v", found, err)
	}
	dir := h.t.TempDir()
	must(h.t, tree.Unpack(h.t.Context(), h.Store.WithHolders(h.Store, "1", found.Holders), found.Attempts[0].Trees[name], dir))
	return dir
}

func (h *host) awaitEmpty() {
	h.t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(5 * time.Millisecond) {
		left := namesIn(filepath.Join(h.DataDir, outbox.Folder))
		if left == "" && h.Holding() == nil {
			return
		}
		if time.Now().After(deadline) {
			h.t.Fatalf("the outbox still has %s", left)
		}
	}
}

func namesIn(dir string) string {
	var names []string
	_ = fs.WalkDir(os.DirFS(dir), ".", func(path string, _ fs.DirEntry, _ error) error {
		names = append(names, path)
		return nil
	})
	return strings.Join(names[1:], " ")
}

func wantFile(t *testing.T, dir, want string) {
	t.Helper()
	if got, err := os.ReadFile(filepath.Join(dir, "file")); err != nil || string(got) != want {
		t.Errorf("the file holds %.40q, want %.40q: %v", got, want, err)
	}
}

func noise(size int) string {
	data := make([]byte, size)
	rand.Read(data)
	return string(data)
}

func TestOnlyWhatRanksChangedInTheirUploadIsKept(t *testing.T) {
	h, source := newHost(t), t.TempDir()
	for _, folder := range []string{"same", "edited", "moved"} {
		must(t, os.Mkdir(filepath.Join(source, folder), 0o700))
		write(t, filepath.Join(source, folder), "uploaded")
	}
	g := h.uploadOf(source)
	h.run(g, func() {
		in := func(path string) string { return filepath.Join(g.WorkDir(), path) }
		wantFile(t, in("same"), "uploaded")
		write(t, in("edited"), "UPLOADED")
		must(t, os.Rename(in("moved/file"), in("file")))
		must(t, os.Mkdir(in("__pycache__"), 0o700))
	})
	if got := namesIn(h.fetch(wire.WorkDirParcel, "a")); got != "edited edited/file file" {
		t.Errorf("kept %s", got)
	}
}

// All uploaded files have one date, so `cp -p` from one to another of its size leaves the date, size and inode as they were.
func TestAnUploadedFileThatWasOverwrittenWithItsDateIsKept(t *testing.T) {
	h, source := newHost(t), t.TempDir()
	write(t, source, "lr=1")
	g := h.uploadOf(source)
	h.run(g, func() {
		path := filepath.Join(g.WorkDir(), "file")
		old, err := os.Stat(path)
		must(t, err)
		time.Sleep(20 * time.Millisecond) // a tick of the kernel's clock
		write(t, g.WorkDir(), "lr=2")
		must(t, os.Chtimes(path, time.Time{}, old.ModTime()))
	})
	wantFile(t, h.fetch(wire.WorkDirParcel, "a"), "lr=2")
}

// uploadOf stores a folder, as the upload of a new attempt.
func (h *host) uploadOf(source string) *rank.Group {
	listing, err := tree.Scan(source, tree.Options{Limit: 1 << 20})
	must(h.t, err)
	g := h.attempt(0, "a")
	g.Work.Command.Upload, err = listing.Pack(h.t.Context(), h.Store, nil)
	must(h.t, err)
	return g
}

func TestAbsoluteLinksIntoARanksOwnFoldersAreKept(t *testing.T) {
	h, alias := newHost(t), filepath.Join(t.TempDir(), "alias")
	g := h.uploadOf(t.TempDir())
	must(t, os.Symlink(filepath.Dir(g.Dir), alias)) // as when the data directory is behind a link
	g.Dir = filepath.Join(alias, filepath.Base(g.Dir))
	h.run(g, func() {
		for _, dir := range []string{g.OutputDir(0), g.WorkDir()} {
			resolved, err := filepath.EvalSymlinks(dir)
			must(t, err)
			must(t, os.Mkdir(dir+"/step", 0o700))
			write(t, dir+"/step", "saved")
			for name, target := range map[string]string{
				"last": dir + "/step", "best": resolved + "/step/", "step/top": dir, "beside": dir + "2", "above": dir + "/step/top/..",
			} {
				must(t, os.Symlink(target, filepath.Join(dir, name)))
			}
		}
	})
	for _, dir := range []string{h.fetch(wire.OutputsParcel, "rank-0"), h.fetch(wire.WorkDirParcel, "a")} {
		for _, path := range []string{"last", "best", "step/top/step"} {
			wantFile(t, filepath.Join(dir, path), "saved")
		}
		if got := namesIn(dir); got != "best last step step/file step/top" {
			t.Errorf("kept %s, and the log says %s", got, h.advice)
		}
	}
}

func TestOutputsWaitForRoomAcrossARestart(t *testing.T) {
	h, model := newHost(t), noise(5<<20)
	h.leave(h.attempt(0, "a"), model)
	usage, err := h.Store.BlobUsage(t.Context())
	if err != nil || usage.Used > 1<<10 || h.faults != nil || !slices.Equal(h.Holding(), []string{"1"}) {
		t.Fatalf("the store has %d bytes, the faults are %v and the node holds %v: %v", usage.Used, h.faults, h.Holding(), err)
	}
	h.stop()
	h = h.start("a", h.DataDir)
	wantFile(t, h.fetch(wire.OutputsParcel, "rank-0"), model)
	h.resize(16<<20, false)
	h.awaitEmpty()
	wantFile(t, h.fetch(wire.OutputsParcel, "rank-0"), model)
}

func TestAnotherDaemonFinishesTheStepsAndMayRepeatThem(t *testing.T) {
	h := newHost(t)
	g := h.attempt(0, "a", "b")
	for _, s := range h.steps(g) {
		if s.Before != nil {
			must(t, s.Before())
		}
	}
	write(t, g.OutputDir(0), "saved")
	h.stop()
	h = h.start("a", h.DataDir)
	for range 2 {
		for _, s := range slices.Backward(h.steps(g)) {
			if s.After != nil {
				s.After()
			}
		}
	}
	b := h.start("b", t.TempDir())
	b.run(b.attempt(0, "a", "b"), func() {})
	wantFile(t, h.fetch(wire.OutputsParcel, "rank-0"), "saved")
}

func TestAGangResumesFromOneWholeAttempt(t *testing.T) {
	a := newHost(t)
	b := a.start("b", t.TempDir())
	a.leave(a.attempt(0, "a", "b"), "a0")
	a.resize(4<<20, true)
	b.leave(b.attempt(0, "a", "b"), "b0") // which stays on b
	late := b.attempt(1, "a", "b")
	late.HeldOn = []string{"b"}
	a.leave(withHeldOn(a.attempt(1, "a", "b"), "b"), "a1")

	check := func(h *host) {
		g := withHeldOn(h.attempt(2, "a", "b"), "a", "b")
		h.run(g, func() {
			wantFile(t, filepath.Join(g.ResumeDir(), "rank-0"), "a0")
			wantFile(t, filepath.Join(g.ResumeDir(), "rank-1"), "b0")
		})
	}
	check(a)
	b.leave(late, "b1") // too late for attempt 2, whose first node has started without it
	check(b)
	if !strings.Contains(a.advice, "attempt 1 may be incomplete") {
		t.Errorf("the log says %s", a.advice)
	}
}

// Most programs save on rank 0 alone, and must not start over because another node was lost.
func TestAGangResumesFromWhatRank0LeftWhenAnotherNodeIsLost(t *testing.T) {
	a := newHost(t)
	a.leave(a.attempt(0, "a", "lost"), "saved")
	g := a.attempt(1, "a", "c")
	a.run(g, func() { wantFile(t, filepath.Join(g.ResumeDir(), "rank-0"), "saved") })
	if !strings.Contains(a.advice, "may be incomplete") {
		t.Errorf("the log says %s", a.advice)
	}
}

func TestAnAttemptThatMadeOnlyFoldersHidesNoCheckpoint(t *testing.T) {
	h := newHost(t)
	h.leave(h.attempt(0, "a"), "saved")
	brief := h.attempt(1, "a")
	h.run(brief, func() { must(t, os.MkdirAll(filepath.Join(brief.OutputDir(0), "run", "checkpoints"), 0o700)) })
	g := h.attempt(2, "a")
	h.run(g, func() { wantFile(t, filepath.Join(g.ResumeDir(), "rank-0"), "saved") })
	h.awaitEmpty()
}

func withHeldOn(g *rank.Group, nodes ...string) *rank.Group {
	g.HeldOn = nodes
	return g
}

func TestAReportWaitsOnAFullDiskUntilItsJobIsRemoved(t *testing.T) {
	h := newHost(t)
	h.resize(4<<20, true)
	g := h.attempt(0, "a")
	g.Work.Kind = job.BenchJob
	h.run(g, func() { must(t, os.WriteFile(g.ReportFile(), []byte("report"), 0o600)) })
	if report, err := h.Store.WithHolders(h.Store, "1", []string{"a"}).Get(t.Context(), h.stored); !bytes.Equal(report, []byte("report")) || h.faults != nil {
		t.Errorf("the report is %q, and the faults %v: %v", report, h.faults, err)
	}
	h.Discard([]string{"1"})
	h.awaitEmpty()
}

func TestOutputsThatCannotBeReadFailTheAttemptAndStay(t *testing.T) {
	h := newHost(t)
	g := h.attempt(0, "a")
	h.run(g, func() {
		must(t, os.Remove(g.OutputDir(0)))
		must(t, os.WriteFile(g.OutputDir(0), []byte("result"), 0o600))
	})
	if !slices.Equal(h.faults, []job.FailureCode{job.FailureOutputs}) || !strings.Contains(h.advice, h.DataDir) || !strings.Contains(namesIn(h.DataDir), "rank-0") {
		t.Errorf("got %v and %s, and the node has %s", h.faults, h.advice, namesIn(h.DataDir))
	}
}

func TestWhatAnEarlierReleaseCouldNotSendIsSent(t *testing.T) {
	h, dataDir := newHost(t), t.TempDir()
	unsent := filepath.Join(dataDir, "unsent-job-1-2-1700000000000-rank-3")
	must(t, os.Mkdir(unsent, 0o700))
	write(t, unsent, "old")
	h.start("b", dataDir).awaitEmpty()
	wantFile(t, h.fetch(wire.OutputsParcel, "rank-3"), "old")
}
