package probe

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/muster-gpu/muster/cmd/internal/node/environment"
	"github.com/muster-gpu/muster/cmd/internal/node/rank"
	"github.com/muster-gpu/muster/cmd/internal/node/uptime"
	"github.com/muster-gpu/muster/internal/resolved"
	"github.com/muster-gpu/muster/internal/wire"
	"github.com/muster-gpu/muster/job"
)

const stallTimeout = 2 * time.Second

// gang is a job with one rank on each of the nodes n0, n1 and so on, whose Servers ask each other directly.
type gang struct {
	t       *testing.T
	servers []*Server
	envs    []environment.Variables
	held    atomic.Bool // the last node holds its ranks
	reports chan string
	faults  chan string
	advice  atomic.Pointer[string] // the last
}

func newGang(t *testing.T, size int, gpus ...job.GPUGrant) *gang {
	g := &gang{t: t, reports: make(chan string, 1000), faults: make(chan string, size)}
	assignment := &wire.Assignment{Work: resolved.Job{Kind: job.CommandJob, Policy: resolved.Policy{StallTimeout: stallTimeout}}}
	for i := range size {
		assignment.Gang = append(assignment.Gang, wire.Member{Grant: job.Grant{Node: fmt.Sprint("n", i), Ranks: 1, GPUs: gpus}, Address: fmt.Sprint("10.0.0.", i), FirstRank: i})
	}
	for i := range size {
		s, err := Listen(&rank.Group{Assignment: assignment, Member: &assignment.Gang[i], Index: i}, "/probe", Hooks{
			Held: func() bool { return i == size-1 && g.held.Load() }, Joined: func() bool { return false },
			PIDs: func(int) []int { return []int{77} }, IsOwn: func(net.Conn) bool { return true }, Advise: func(text string) { g.advice.Store(&text) },
			Ask: func(ctx context.Context, q *wire.Inspect) (*wire.Inspection, error) {
				return g.servers[q.Index].Inspect(ctx, q)
			},
			Report: func(_ wire.Diagnosis, stall string) { g.reports <- stall },
			Fault:  func(rank int, message string) { g.faults <- fmt.Sprint(rank, ": ", message) },
		})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(s.Close)
		g.servers, g.envs = append(g.servers, s), append(g.envs, environment.Variables{})
		s.AddVariables(g.envs[i], i)
	}
	for _, s := range g.servers {
		s.Serve()
	}
	return g
}

// probe plays the probe of a rank that always says the same.
func (g *gang) probe(number int, count int64, wait *wire.Wait) {
	g.keepAnswering(number, answer{Counts: map[string]int64{"0/0": count}, Where: "t.py:1", Wait: wait})
}

func (g *gang) keepAnswering(number int, a answer) {
	name, _, _ := strings.Cut(g.envs[number]["MUSTER_PROBE"], "/")
	conn, err := net.Dial("unix", "@"+name)
	if err != nil {
		g.t.Fatal(err)
	}
	g.t.Cleanup(func() { conn.Close() })
	go func() {
		out, asked := json.NewEncoder(conn), make([]byte, 1)
		for err := out.Encode(hello{Rank: number}); err == nil; {
			if _, err = conn.Read(asked); err == nil {
				a.Question = question(asked)
				err = out.Encode(a)
			}
		}
	}()
}

func receive(t *testing.T, from chan string) string {
	t.Helper()
	select {
	case text := <-from:
		return text
	case <-time.After(time.Minute):
		t.Fatal("nothing came")
		return ""
	}
}

func (g *gang) expectFault(want string) {
	g.t.Helper()
	if got := receive(g.t, g.faults); !strings.HasPrefix(got, want) {
		g.t.Fatalf("got %q, want %q", got, want)
	}
}

func TestAJobOnMustersBackendCountsAsWatched(t *testing.T) {
	t.Parallel()
	g := newGang(t, 2)
	g.keepAnswering(1, answer{Joined: true})
	receive(t, g.reports)
	receive(t, g.reports)
	for number, want := range []bool{false, true} {
		if inspection, err := g.servers[number].Inspect(t.Context(), &wire.Inspect{Index: number}); err != nil || inspection.Joined != want {
			t.Errorf("node %d gave %+v and %v", number, inspection, err)
		}
	}
	if advice := g.advice.Load(); advice != nil {
		t.Errorf("the job was told %q", *advice)
	}
}

func TestTimeInWhichANodeHoldsItsRanksIsNoStall(t *testing.T) {
	t.Parallel()
	g := newGang(t, 2)
	g.held.Store(true)
	g.probe(0, 2, &wire.Wait{Call: "barrier", Group: "0/0", Ranks: []int{0, 1}})
	g.probe(1, 1, nil)
	for range 2 * stallTimeout / pollInterval {
		if stall := receive(t, g.reports); stall != "" {
			t.Fatalf("got %q", stall)
		}
	}
	released := time.Now()
	g.held.Store(false)
	g.expectFault("1: stalled for 2s: barrier waits for rank 1 on node n1 at t.py:1")
	if waited := time.Since(released); waited < stallTimeout-pollInterval/2 {
		t.Errorf("the job failed %v after it was released", waited)
	}
}

func TestTheNextNodeWatchesOnceTheFirstHasEnded(t *testing.T) {
	t.Parallel()
	g := newGang(t, 3)
	for _, s := range g.servers {
		s.RankEnded(0)
	}
	g.servers[0].Close()
	for number := 1; number <= 2; number++ {
		g.probe(number, 2, &wire.Wait{Call: "barrier", Group: "0/0", Ranks: []int{1, 2}})
	}
	g.expectFault("-1: stalled for 2s: barrier does not end although every rank has called it")
}

func TestWithoutPyTorchNCCLIsAsked(t *testing.T) {
	t.Parallel()
	g := newGang(t, 2, job.GPUGrant{})
	listener, err := net.Listen("tcp4", g.envs[0]["NCCL_RAS_ADDR"])
	if err != nil || g.envs[0]["NCCL_RAS_ADDR"] == g.envs[1]["NCCL_RAS_ADDR"] {
		t.Fatal(err, g.envs)
	}
	defer listener.Close()
	go func() {
		for reports := 0; ; reports++ {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			// Rank 0 is behind at first, but moves on.
			counts := [2]int{reports, 5}
			if reports > 2 {
				counts = [2]int{6, 5}
			}
			answers := map[string]string{"CLIENT PROTOCOL 2": "SERVER PROTOCOL 2\n", "TIMEOUT 1": "OK\n"}
			for lines := bufio.NewScanner(conn); lines.Scan() && lines.Text() != "VERBOSE STATUS"; {
				_, _ = io.WriteString(conn, answers[lines.Text()])
			}
			fmt.Fprint(conn, "\nErrors\n======\n\n#0-0 (ab) MISMATCH\n  Communicator ranks have different AllReduce operation counts\n")
			for number, count := range counts {
				fmt.Fprintf(conn, "  Rank %d has launched up to operation %d -- GPU 0 managed by process 77 on node 10.0.0.%[1]d\n", number, count)
			}
			conn.Close()
		}
	}()
	g.expectFault("1: stalled for 2s: NCCL's AllReduce waits for rank 1 on node n1")
}

func TestTheOffsetOfAClockIsWithinItsUncertainty(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var clock peerClock
		want, delays := time.Duration(rapid.Int64Range(-1e15, 1e15).Draw(t, "offset")), rapid.Int64Range(0, 1e9)
		for now := time.Duration(0); now < time.Minute; now += 4 * time.Second {
			there, back := time.Duration(delays.Draw(t, "there")), time.Duration(delays.Draw(t, "back"))
			clock.note(now, now+there-want, now+there+time.Second-want, now+there+time.Second+back)
			if got, uncertainty := clock.offset(); (got-want).Abs() > uncertainty+1 || uncertainty > (there+back)/2 {
				t.Fatalf("got %v give or take %v, want %v", got, uncertainty, want)
			}
		}
	})
}

func TestARankThatOnlySendsAndReceivesDoesNotStandStill(t *testing.T) {
	p := &process{asked: map[question]time.Duration{}}
	look := func(now time.Duration, progress int64) time.Duration {
		p.asked[askLook] = now
		p.hear(&answer{Question: askLook, Counts: map[string]int64{"0/0": 5}, Progress: progress}, now)
		return p.still()
	}
	if got := []time.Duration{look(time.Second, 7), look(2*time.Second, 8), look(3*time.Second, 8)}; got[1] != 0 || got[2] != time.Second {
		t.Errorf("got %v", got)
	}
}

func TestARankThatAlwaysAnswersLateIsJudgedByItsLastAnswer(t *testing.T) {
	p := &process{asked: map[question]time.Duration{askExplain: uptime.Now()}}
	s := &Server{processes: map[int][]*process{0: {p}}}
	before := s.view(0, 0).Presence
	p.hear(&answer{Question: askExplain, Counts: map[string]int64{"0/0": 5}}, uptime.Now())
	p.asked[askExplain] = uptime.Now()
	if after := s.view(0, 0).Presence; before != wire.Unanswered || after != wire.Answering {
		t.Errorf("got %v, and then %v", before, after)
	}
}

func TestAllProcessesOfALauncherShowTheirStacks(t *testing.T) {
	t.Parallel()
	s := newGang(t, 1).servers[0]
	s.mu.Lock()
	for _, off := range []string{"", "its ranks are not the job's own"} { // only one has been asked since it made its group
		conn, _ := net.Pipe()
		conn.Close()
		s.processes[0] = append(s.processes[0], &process{conn: conn, off: off, asked: map[question]time.Duration{}})
	}
	first := s.processes[0][0]
	s.mu.Unlock()
	_, _ = s.Inspect(t.Context(), &wire.Inspect{Stacks: true})
	s.mu.Lock()
	defer s.mu.Unlock()
	if !first.owes(askStacks) {
		t.Error("the first process was not asked")
	}
}
