package store

import (
	"reflect"
	"strings"
	"testing"

	"github.com/muster-gpu/muster/internal/codec"
	"github.com/muster-gpu/muster/internal/testrig/natstest"
	"github.com/muster-gpu/muster/job"
)

// openStore starts a NATS server on dir, which stop or the test's end shuts down.
func openStore(t *testing.T, dir string, limits Layout) (s *Store, stop func()) {
	t.Helper()
	natsServer := natstest.Start(t, dir)
	conn := natstest.Connect(t, natsServer)
	stop = func() {
		conn.Close()
		natsServer.Shutdown()
		natsServer.WaitForShutdown()
	}
	s, err := Open(conn)
	must(t, err)
	s.leastWriteTimeout = requestTimeout
	must(t, s.Create(t.Context(), limits))
	return s, stop
}

var roomy = Layout{Logs: 64 << 20, Blobs: 64 << 20}

func leaseOf(t *testing.T, s *Store) *Lease {
	t.Helper()
	lease, err := s.TakeLease(t.Context(), 0)
	must(t, err)
	return lease
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestRecordsOutliveTheServer(t *testing.T) {
	ctx, dir := t.Context(), t.TempDir()
	s, stop := openStore(t, dir, roomy)
	lease := leaseOf(t, s)
	jobs := []*Job{{Seq: 1, Status: job.Status{ID: "1", ExitCode: new(0)}}, {Seq: 2, Status: job.Status{ID: "2"}}}
	for _, j := range []*Job{{Seq: 1, Status: job.Status{ID: "1"}}, jobs[1], jobs[0], {Seq: 3, Status: job.Status{ID: "3"}}} {
		must(t, lease.SaveJob(ctx, j))
		must(t, lease.SaveEnv(ctx, j.Status.ID, []string{"OF=" + j.Status.ID}))
	}
	node := &Node{Node: job.Node{Name: "gpu.example"}}
	must(t, lease.SaveNode(ctx, node))
	must(t, lease.Forget(ctx, AllBut([]uint64{1, 2, 4})))
	must(t, s.RemoveJobs(ctx, []string{"3"}))
	must(t, s.EraseEnv(ctx, "3"))
	must(t, s.EraseEnv(ctx, "3"))
	stop()

	s, _ = openStore(t, dir, roomy)
	got, err := s.Load(ctx)
	must(t, err)
	if want := (&State{LastSeq: 3, Jobs: jobs, Nodes: []*Node{node}, Envs: map[string][]string{"1": {"OF=1"}, "2": {"OF=2"}}}); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestANewerRecordIsRefused(t *testing.T) {
	s, _ := openStore(t, t.TempDir(), roomy)
	data, _ := codec.Marshal(&record[Job]{Format: Format + 1})
	must(t, s.records.put(t.Context(), jobPrefix+"1", data))
	if _, err := s.Load(t.Context()); err == nil || !strings.Contains(err.Error(), "upgrade") {
		t.Errorf("got %v", err)
	}
}
