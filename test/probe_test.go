package test

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/muster-gpu/muster/internal/testrig/pythontest"
	"github.com/muster-gpu/muster/job"
)

var soundFor = flag.Duration("sound", 0, "run sound PyTorch training for this long, in which no rank may be called a straggler")

// trainer runs a PyTorch script of testdata.
type trainer struct {
	*rig
	python, script string
	flags          []string // of every job
}

func newTrainer(t testing.TB, script string, nodes ...string) trainer {
	if testing.Short() {
		t.Skip("PyTorch takes seconds to start")
	}
	python := pythontest.Need(t, "torch")
	path, err := filepath.Abs(filepath.Join("testdata", script))
	if err != nil {
		t.Fatal(err)
	}
	r := newRig(t)
	r.timeout *= 2 // importing PyTorch takes long on a busy host
	r.startCoordinator()
	for _, name := range nodes {
		r.startNode(name, "--cpus", "4")
	}
	return trainer{rig: r, python: python, script: path}
}

func (r trainer) args(flags string, phases ...string) []string {
	return slices.Concat(r.flags, strings.Fields(flags), []string{"--grace", "0s", "--", r.python, r.script}, phases)
}

// line returns FILE:LINE of the script's line that ends in a comment.
func (r trainer) line(comment string) string {
	text, _ := os.ReadFile(r.script)
	before, _, found := strings.Cut(string(text), "  # "+comment+"\n")
	if !found {
		r.t.Fatalf("%s has no comment %q", r.script, comment)
	}
	return fmt.Sprintf("%s:%d", r.script, strings.Count(before, "\n")+1)
}

// awaitOutput returns the time at which the job's log had some text.
func (r trainer) awaitOutput(id, text string) time.Time {
	r.t.Helper()
	r.awaitStatus(id, func(job.Status) bool { return strings.Contains(r.muster("logs", id), text) })
	return time.Now()
}

// expectHangsNamed is for two nodes.
func (r trainer) expectHangsNamed() {
	id := r.submit(r.args("-N 2 --nproc-per-node 2", "ddp", "subgroups")...)
	for _, phase := range []string{"ddp", "subgroups"} {
		began := r.awaitOutput(id, "hangs "+phase)
		status := r.awaitStatus(id, func(s job.Status) bool { return s.Stall != nil })
		r.t.Logf("after %v: %s", time.Since(began).Round(100*time.Millisecond), status.Reason)
		stall, node := status.Stall, status.Ranks[3].Node
		if !slices.Equal(stall.Ranks, []int{3}) || !slices.Equal(stall.Nodes, []string{node}) || stall.Call != "all_reduce" || stall.Where != r.line("hung") ||
			!strings.HasPrefix(status.Reason, "all_reduce waits for rank 3 on node "+node+" at "+stall.Where) {
			r.t.Fatalf("got %+v: %s", stall, status.Reason)
		}
		r.eventually(func() error { // a rank that answers late is listed without its stack
			stacks := r.muster("stacks", id)
			if odd, _, _ := strings.Cut(stacks, "\n\n"); phase == "ddp" &&
				(!strings.HasPrefix(odd, "rank 3:\n") || !strings.HasSuffix(odd, stall.Where+" in sleep_until_go") || !strings.Contains(stacks, "\nranks 0, 1 and 2:\n")) {
				return fmt.Errorf("got the stacks\n%s", stacks)
			}
			return nil
		})
		r.write("go-"+phase, "")
		if phase == "ddp" {
			r.awaitStatus(id, func(s job.Status) bool { return s.Stall == nil && s.Reason == "" })
		}
	}
	if status := decode[job.Status](r.rig, "wait", id); status.Stall != nil || len(status.Notes) > 0 {
		r.t.Fatalf("got %+v", status)
	}
}

func (r trainer) expectStragglerNamed() job.Straggler {
	id := r.submit(r.args("-N 2", "slow")...)
	began := r.awaitOutput(id, "slows")
	status := r.awaitStatus(id, func(s job.Status) bool { return len(s.Stragglers) > 0 })
	found := status.Stragglers[0]
	r.t.Logf("after %v: %+v", time.Since(began).Round(time.Second), found)
	if len(status.Stragglers) != 1 || found.Rank != 1 || found.Node != status.Ranks[1].Node || found.Share <= 0 || found.Share > 0.6 {
		r.t.Fatalf("got %+v", status.Stragglers)
	}
	if text := r.muster("status", id); !strings.Contains(text, "Straggler: rank 1 on node "+found.Node+", for which others wait ") {
		r.t.Fatalf("got %s", text)
	}
	r.muster("cancel", id)
	return found
}

func TestAHungPyTorchRankIsNamedWithItsLine(t *testing.T) {
	t.Parallel()
	newTrainer(t, "train_torch.py", "a", "b").expectHangsNamed()
}

func TestASlowPyTorchRankIsNamed(t *testing.T) {
	t.Parallel()
	newTrainer(t, "train_torch.py", "a", "b").expectStragglerNamed()
}

func TestTheStallTimeoutEndsAPyTorchJobAndTheRestartAvoidsTheNode(t *testing.T) {
	t.Parallel()
	r := newTrainer(t, "train_torch.py", "a", "b", "c")
	id := r.submit("-N", "2", "--stall-timeout", "8s", "--max-restarts", "1", "--grace", "0s", "--",
		"sh", "-c", `[ $MUSTER_ATTEMPT = 0 ] && phase=gil || phase=mismatch; "$0" "$1" $phase`, r.python, r.script)
	blamed := r.awaitStatus(id, allStarted).Ranks[1].Node
	status := r.awaitStatus(id, func(s job.Status) bool { return s.State.Ended() })
	if want := "stalled for 8s: all_reduce waits for rank 1 on node " + blamed + " (no answer: stopped, or holding Python's GIL)"; len(status.History) != 1 ||
		!strings.Contains(status.History[0].Reason, want) {
		t.Fatalf("got %+v, want %q", status, want)
	}
	if slices.ContainsFunc(status.Ranks, func(rank job.Rank) bool { return rank.Node == blamed }) {
		t.Errorf("the restart ran on node %s again", blamed)
	}
	for _, want := range []string{"the ranks made different calls: rank 0 on node ", " in all_reduce of 2 Float ", " in broadcast of 3 Float ", r.line("odd call")} {
		if status.Failure.Code != job.FailureCollective || !strings.Contains(status.Failure.Message, want) {
			t.Errorf("got %+v, want %q", status.Failure, want)
		}
	}
}

func TestPyTorchsStoreOutlivesRank0AndItsNode(t *testing.T) {
	t.Parallel()
	r := newTrainer(t, "store_torch.py", "a", "b", "c")
	id := r.submit(r.args("-N 3")...)
	r.awaitStatus(id, func(s job.Status) bool { return len(s.Ranks) > 0 && s.Ranks[0].ExitCode != nil })
	r.write("go", "")
	r.muster("wait", id)
	if log := r.muster("logs", id); strings.Count(log, "2.0 yes") != 2 {
		t.Fatalf("got %s", log)
	}
}

func TestSoundTrainingHasNoStraggler(t *testing.T) {
	if *soundFor == 0 {
		t.Skip("needs -sound DURATION")
	}
	r := newTrainer(t, "train_torch.py", "a", "b")
	id := r.submit(r.args("-N 2 --nproc-per-node 2", "sound")...)
	stalls := 0
	for end := time.Now().Add(*soundFor); time.Now().Before(end); time.Sleep(2 * time.Second) {
		status := r.status(id)
		if len(status.Stragglers) > 0 || status.State.Ended() || status.Stall != nil && !slices.Equal(status.Stall.Ranks, []int{0}) {
			t.Fatalf("got %+v", status)
		}
		if status.Stall != nil {
			stalls++
		}
	}
	if *soundFor > 3*time.Minute && stalls == 0 {
		t.Error("rank 0's evaluations were never shown, so nothing watched the job")
	}
}

// The rest needs no PyTorch.

func TestTheProbeLeavesPythonAsItWas(t *testing.T) {
	t.Parallel()
	python := pythontest.Need(t)
	r := newCluster(t, "a")
	r.write("own/sitecustomize.py", "import builtins; builtins.ran = getattr(builtins, 'ran', 0) + 1")
	const show = `import os, sys, sitecustomize
print(ran, sitecustomize.__file__, sys.path, len(os.listdir("/proc/self/task")), len(os.listdir("/proc/self/fd")))
print(sorted(name for name in sys.modules if name != "_muster_hook"))
print("_muster_hook" in sys.modules, "MUSTER_PROBE" in os.environ, os.environ["PYTHONPATH"].count(":"), file=sys.stderr)`
	r = r.with("PYTHONPATH=" + r.path("own"))
	with := r.start("muster", "run", python, "-c", show).expect(0, "True True 1")
	without := r.start("muster", "run", "--no-probe", python, "-c", show).expect(0, "False False 0")
	if got, want := with.stdout.String(), without.stdout.String(); got != want || !strings.HasPrefix(got, "1 "+r.path("own/sitecustomize.py")) {
		t.Fatalf("got\n%s\nand with --no-probe\n%s", got, want)
	}
	if alone := r.with("PYTHONPATH=").start("muster", "run", python, "-c", "print(1)").expect(0); alone.stderr.String() != "" {
		t.Fatalf("got %s", alone.stderr.String())
	}
}

func TestAJobThatCannotBeWatchedSaysSo(t *testing.T) {
	t.Parallel()
	python := pythontest.Need(t)
	r := newCluster(t, "a")
	// This PyTorch has none of the private names.
	for name, text := range map[string]string{
		"__init__": "from . import version, distributed", "version": "__version__ = '9.0'",
		"distributed/__init__": "from . import distributed_c10d, later", "distributed/distributed_c10d": "init_process_group = print", "distributed/later": "",
	} {
		r.write("torch/"+name+".py", text)
	}
	for want, args := range map[string][]string{
		"--stall-timeout has nothing to watch so far: Muster has seen no rank use": {"--stall-timeout", "1s", "sh", "-c", waitForGo},
		"the probe has turned itself off, since it does not know PyTorch 9.0": {
			"--nproc-per-node", "2", python, "-c", "import os, torch; os.system('" + waitForGo + "')",
		},
	} {
		id := r.submit(args...)
		r.awaitStatus(id, func(s job.Status) bool {
			return len(s.Notes) == 1 && s.Notes[0].Code == job.NoteUnwatched && strings.Contains(s.Notes[0].Message, want)
		})
		r.eventually(func() error {
			stacks, log := r.muster("stacks", id), r.start("muster", "logs", id).expect(0).stderr.String()
			if timed := args[0] == "--stall-timeout"; timed != strings.Contains(log, want) || timed != strings.Contains(stacks, "rank 0:\n  no probe") ||
				timed == strings.Contains(stacks, "ranks 0 and 1:\n  <string>:1 in <module>") {
				return fmt.Errorf("got the log %q and the stacks %q", log, stacks)
			}
			return nil
		})
		r.write("go", "")
		if status := decode[job.Status](r, "wait", id); len(status.Notes) != 1 {
			t.Errorf("the job ended with the notes %+v", status.Notes)
		}
		if err := os.Remove(r.path("go")); err != nil {
			t.Fatal(err)
		}
	}
}

func TestThePageShowsAStallAndTheStacks(t *testing.T) {
	t.Parallel()
	chromium := findChromium(t)
	r := newCluster(t, "a", "b")
	id := r.submit("-N", "2", "--", "latecomer", "1")
	b := r.startBrowser(chromium)
	perform(b, chromedp.Navigate(strings.TrimSpace(r.muster("dashboard"))))
	b.click(`a[href="#/jobs/` + id + `"]`)
	b.sees(".notice", "rank 1 has not arrived")
	b.sees("tr:nth-child(2) .badge", "awaited")
	b.click("#show-stacks")
	b.sees("#stacks", "Ranks 0, 1no probe")
}

// BenchmarkProbe compares jobs with the probe and with --no-probe, in turns.
func BenchmarkProbe(b *testing.B) {
	r := newTrainer(b, "train_torch.py", "a")
	const starts = `import subprocess, sys, time
start = time.perf_counter()
for _ in range(50): subprocess.run([sys.executable, "-c", ""])
print((time.perf_counter() - start) / 50)`
	var steps, shares, startups [2][]float64
	run := func(args []string, figures ...*[]float64) {
		words := strings.Fields(r.muster(append([]string{"run"}, args...)...))
		for i, word := range words[len(words)-len(figures):] {
			value, err := strconv.ParseFloat(word, 64)
			if err != nil {
				b.Fatal(err)
			}
			*figures[i] = append(*figures[i], value)
		}
	}
	for b.Loop() {
		for i, flag := range []string{"--no-probe=false", "--no-probe"} {
			run(r.args("--nproc-per-node 2 "+flag, "timed"), &steps[i], &shares[i])
			run([]string{flag, r.python, "-c", starts}, &startups[i])
		}
	}
	median := func(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
	b.ReportMetric(100*(median(steps[0])/median(steps[1])-1), "%/step")
	b.ReportMetric(100*(median(shares[0])-median(shares[1])), "%-in-probe") // which, unlike the step, a noisy host does not hide
	b.ReportMetric(1000*(median(startups[0])-median(startups[1])), "ms/start")
}
