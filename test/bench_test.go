package test

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/muster-gpu/muster/internal/dl"
	"github.com/muster-gpu/muster/internal/testrig/standin"
	"github.com/muster-gpu/muster/job"
)

func TestLinksNameASlowedNode(t *testing.T) {
	t.Parallel()
	l := newLAN(newRig(t))
	l.needShaping()
	l.serve(1)
	var nodes []*machine
	for _, name := range []string{"a", "b", "c", "d"} {
		nodes = append(nodes, l.addNode(name, 1))
		nodes[len(nodes)-1].narrow(soundRate)
	}
	links := []string{"bench", "links", "-e", "256K", "-n", "3"}
	if table := l.ask(append(links, "--save", "sound.json")...); !strings.HasSuffix(table, "\nno node or link stands out\n") {
		t.Errorf("with none slowed:\n%s", table)
	}
	nodes[2].narrow(slowRate)
	slowed := l.head.start("muster", append(links, "--compare", "sound.json")...).expect(1, "bandwidth from c to a")
	if table := slowed.stdout.String(); !strings.Contains(table, "\nnode c is slow: its bandwidth is ") || strings.Count(table, "is slow") != 1 {
		t.Errorf("with c slowed:\n%s", table)
	}
}

// expectLinks measures the links, and checks which nodes took part and how.
func (r *rig) expectLinks(backend string, nodes []string, args ...string) {
	r.t.Helper()
	report := decode[job.BenchReport](r, append([]string{"bench", "links", "-e", "64K", "-n", "1"}, args...)...)
	if err := report.Validate(); err != nil || report.Backend != backend || report.Ranks != len(nodes) || !slices.Equal(report.Nodes, nodes) {
		r.t.Fatalf("got %+v: %v", report, err)
	}
	r.t.Logf("through %s: %+v", report.Path, *report.Links)
}

func TestLinksGoThroughNCCLOnStandIns(t *testing.T) {
	t.Parallel()
	r := newCluster(t, "plain")
	r.fails(2, "only 1 could take part", "bench", "links")
	r.showGPUs()
	for _, name := range []string{"a", "b", "c"} {
		r.with(standin.Env(t, 2, name)...).startNode(name)
	}
	noNCCL := dl.NCCL.Setting() + "=" + r.mkdir("empty")
	for _, name := range []string{"x", "y"} {
		r.with(standin.Env(t, 1, name)...).with(noNCCL).startNode(name)
	}
	r.expectLinks("nccl", []string{"a", "b", "c"})
	r.fails(1, "cannot find NCCL", "bench", "links", "--nodelist", "x,y", "-e", "1K")
	r.expectLinks("tcp", []string{"a", "plain"}, "--device", "cpu", "--exclude", "b,c,x,y")
}

// Built with gorgonia, this program exits when it sees no GPU.
func TestABenchmarkOnCPUsSeesItsNodesDevicesAndACommandDoesNot(t *testing.T) {
	t.Parallel()
	r := newCluster(t)
	r.showGPUs()
	r.with(standin.Env(t, 1, "a")...).startNode("a")
	p := r.start("muster", "bench", "allreduce", "--device", "cpu", "--nproc-per-node", "2", "-e", "8", "-n", "1000000000").await("path: shm")
	for _, rank := range r.awaitStatus("1", allStarted).Ranks {
		env, err := os.ReadFile(fmt.Sprintf("/proc/%d/environ", rank.PID))
		if err != nil || !strings.Contains(string(env), "CUDA_VISIBLE_DEVICES=GPU-") {
			t.Errorf("rank %d sees no GPU: %q, %v", rank.Rank, env, err)
		}
	}
	r.muster("cancel", "1")
	p.wait()
	r.expectLines(r.muster("run", "--", "sh", "-c", `echo "sees [$CUDA_VISIBLE_DEVICES]"`), "sees []")
}

func TestAFailedBenchmarkSaysWhyOnceAndWhatToDo(t *testing.T) {
	t.Parallel()
	r := newCluster(t, "a", "b")
	p := r.start("muster", "bench", "allreduce", "-N", "2", "-e", "8", "-n", "1000000").await("# allreduce")
	r.signalRank("1", 1, syscall.SIGKILL)
	// Rank 0 may be stopped before it has said anything.
	if said := p.expect(137, "rank 1 on node b", "`muster doctor` checks").stderr.String(); strings.Count(said, "lost rank 1") > 1 {
		t.Errorf("got\n%s", said)
	}
}

func TestABenchmarkThatWasStoppedIsNotSentToTheDoctor(t *testing.T) {
	t.Parallel()
	r := newCluster(t, "a", "b")
	endless := func(flags ...string) *process {
		return r.start("muster", append([]string{"bench", "allreduce", "-N", "2", "-e", "8", "-n", "1000000000"}, flags...)...)
	}
	expectNoAdvice := func(p *process, words string) {
		t.Helper()
		if said := p.expect(job.ExitOther, words).stderr.String(); strings.Contains(said, "doctor") {
			t.Errorf("got\n%s", said)
		}
	}
	cancelled := endless().await("# allreduce")
	r.muster("cancel", "1")
	expectNoAdvice(cancelled, "was cancelled")
	interrupted := endless().await("# allreduce")
	interrupted.signal(syscall.SIGINT)
	expectNoAdvice(interrupted, "was cancelled")
	expectNoAdvice(endless("--time", "1s"), "time limit")
	expectNoAdvice(endless("--memory", "1M"), "raise --memory")
}

func TestARootThatIsNoRankIsRefusedBeforeSubmitting(t *testing.T) {
	t.Parallel()
	r := newCluster(t, "a", "b")
	broadcast := func(flags string) []string { return strings.Fields("bench broadcast -e 8 -n 1 " + flags) }
	r.fails(2, "(-r 2) must be below the number of ranks, which with -N 2 is at most 2", broadcast("-N 2 -r 2")...)
	r.fails(2, "with -N 2 is 4", broadcast("-N 2:3 --nproc-per-node 2 -r 4")...)
	r.fails(2, "with -N 3 is at most 3", broadcast("--local 3 -r 3")...)
	r.showGPUs()
	r.with(standin.Env(t, 4, "host")...).fails(2, "with -N 2 is at most 4", broadcast("--local 2 -r 4")...)
	r.with(standin.Env(t, 2, "c")...).startNode("c")
	r.fails(2, "with -N 1 is at most 2", broadcast("--detach -r 2")...)
	if jobs := decode[[]job.Status](r, "jobs", "-a"); len(jobs) != 0 {
		t.Errorf("a refused benchmark ran: %+v", jobs)
	}
	if report := decode[job.BenchReport](r, broadcast("-r 1 -g 1 -t 1")...); report.Ranks != 2 || report.Results[0].Root != 1 {
		t.Errorf("got %+v", report)
	}
	r.muster(broadcast("--detach --wait-for-nodes -r 7")...)
}

func TestAnIgnoredStepIsPointedOut(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.fails(0, "-i is ignored", "bench", "allreduce", "--local", "1", "-e", "32", "-i", "8", "-f", "4")
}

func TestABenchmarkThatCannotFitIsRefused(t *testing.T) {
	t.Parallel()
	r := newCluster(t, "a")
	r.fails(2, "its ranks need 512 MiB on each node, and it asks for 64 MiB; raise --memory",
		"bench", "allreduce", "--nproc-per-node", "2", "--memory", "64M", "-e", "128M")
	r.fails(2, "20 TiB", "bench", "allreduce", "-b", "10T", "-e", "10T")
}

func TestLinksBetweenTwoNodesOnOneGPU(t *testing.T) {
	r, _ := newGPURig(t)
	r.expectLinks("nccl", []string{"local-0", "local-1"}, "--local", "2", "--gpus-per-node", "1")
}

func TestABenchmarkIsKeptSavedComparedAndPlotted(t *testing.T) {
	t.Parallel()
	r := newCluster(t, "a", "b")
	bench := []string{"bench", "allreduce", "-N", "2", "-e", "32", "-n", "2", "-w", "0"}
	live := r.muster(append(bench, "--save", "now.json")...)
	for _, source := range []string{"1", "now.json"} {
		if shown := r.muster("bench", "show", source); shown != strings.Replace(live, "# warmup iters: 0  iters: 2  validation: 1\n", "", 1) {
			t.Errorf("%s shows\n%s\nand the run showed\n%s", source, shown, live)
		}
	}
	r.expectFile("now.json", r.muster("bench", "show", "1", "--json"))
	r.fails(0, "no regression from now.json beyond 25% (sizes compared: 3)", "bench", "show", "1", "--compare", "now.json")

	faster := decode[job.BenchReport](r, "bench", "show", "1")
	for i := range faster.Results {
		faster.Results[i].InPlace.Time, faster.Results[i].InPlace.P50 = 0.001, 0.001
	}
	data, _ := json.Marshal(faster)
	r.write("faster.json", "\ufeff"+string(data))
	r.fails(1, "allreduce float32 sum, 32 B in place: ", append(bench, "--compare", "faster.json", "--report", "page.html")...)
	if page := r.read("page.html"); !strings.Contains(page, "32 B in place: ") || !strings.Contains(page, "<svg") {
		t.Errorf("the page is %s", page)
	}

	r.write("cut.json", "{\n\"ranks\": 2,")
	r.write("other.json", `{"name": "x"}`)
	r.write("text.json", `{"results": [{"in_place": {"p50": "fast"}}]}`)
	for words, args := range map[string][]string{
		"cut.json is not a benchmark as `muster bench --save` writes one: line 2": {"allreduce", "--compare", "cut.json"},
		"line 1: results.in_place.p50 cannot be a JSON string":                    {"show", "text.json"},
		"cannot write .: it is a folder":                                          {"allreduce", "--save", "."},
		"it lacks a collective":                                                   {"allreduce", "--compare", "other.json"},
		"the baseline is of allreduce":                                            {"links", "--compare", "now.json"},
		"would be overwritten":                                                    {"allreduce", "--compare", "now.json", "--save", "./now.json"},
		"cannot write none/x.html: its folder":                                    {"allreduce", "--report", "none/x.html"},
		"a detached benchmark has no figures":                                     {"allreduce", "--detach", "--save", "x.json"},
	} {
		r.fails(2, words, append([]string{"bench"}, args...)...)
	}
	if jobs := decode[[]job.Status](r, "jobs", "-a"); len(jobs) != 2 {
		t.Errorf("a refused benchmark ran: %+v", jobs)
	}

	r.fails(2, "is a command job", "bench", "show", r.submit("--wait-for-nodes", "-N", "9", "true"))
	r.fails(125, "is still queued", "bench", "show", strings.TrimSpace(r.muster("bench", "allreduce", "--detach", "--wait-for-nodes", "-N", "9")))
	r.eventually(func() error {
		if got := r.offers("bench show "); got != "2 1" {
			return fmt.Errorf("completion offers %q, and not the benchmarks that have figures", got)
		}
		return nil
	})
}
