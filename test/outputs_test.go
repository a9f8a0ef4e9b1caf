package test

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/muster-gpu/muster/job"
)

func TestAPreemptedJobResumesFromItsOutputs(t *testing.T) {
	t.Parallel()
	r := newCluster(t, "a", "b")
	id := r.submit("-N", "2", "--cpus-per-rank", "2", "--preemptible", "--", "sh", "-c", `
		[ -z "$MUSTER_RESUME_DIR" ] || exec cat $MUSTER_RESUME_DIR/rank-*/step >$MUSTER_OUTPUT_DIR/resumed
		echo saved $RANK >$MUSTER_OUTPUT_DIR/step; echo >up$RANK; sleep 1000`)
	r.awaitFile("up0")
	r.awaitFile("up1")
	r.fails(job.ExitOther, "is still running", "fetch", id)
	urgent := r.submitUntilGo("-N", "2", "--cpus-per-rank", "2", "--priority", "9")
	r.awaitStatus(urgent, allStarted)
	r.fails(0, "attempt 0", "fetch", id, "--out", "o")
	r.expectFile("o/rank-1/step", "saved 1\n")
	r.fails(2, "is still queued", "rm", id)

	r.write("go", "")
	r.muster("wait", id)
	r.fails(0, "o/replaced-1/rank-1", "fetch", id, "--out", "o")
	r.expectFile("o/rank-1/resumed", "saved 0\nsaved 1\n")
	r.muster("fetch", id, "--out", "o")
	r.muster("fetch", id, "--attempt", "0", "--out", "first")
	r.expectLines(r.shell("ls o first/rank-0 o/rank-0 | grep -v -e : -e '^$'"), "rank-0", "rank-1", "replaced-1", "resumed", "step")
	r.fails(2, "no attempt 2", "fetch", id, "--attempt", "2")

	// Another job's folders are neither mixed with these nor lost, and nor is a file of the user's among them.
	r.write("o/rank-0/notes", "mine")
	r.fails(0, "o/rank-1 was there before", "run", "--out", "o", "true")
	r.fails(0, "moved o/rank-1", "run", "--out", "o", "--", "sh", "-c", "touch $MUSTER_OUTPUT_DIR/new")
	r.expectLines(r.shell("find o/rank-* -type f"), "o/rank-0/new")
	r.expectFile("o/replaced-2/rank-0/notes", "mine")
}

func TestOutputsWaitOnTheirNodeWhileTheFileStoreIsFull(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	newSmallDisk(r).startCoordinator() // its file store takes 16 MiB
	r.startNode("a")
	const save = `head -c 13M /dev/urandom | tee $MUSTER_OUTPUT_DIR/model >model$MUSTER_JOB_ID`
	r.muster("run", "--", "sh", "-c", save)
	r.muster("run", "--out", "two", "--", "sh", "-c", save)
	r.shell("cmp model2 two/rank-0/model")

	r.writeCountingJob()
	r.write("count/job.yaml", `{kernels: count.cu, arrays: {x: {shape: 500000, dtype: float64, shard: true}}, outputs: {x: x.csv},
		steps: [{repeat: 2, checkpoint_every: 1, steps: [{kernel: add, threads: x.rows, args: [x, x.rows, 1]}]}]}`)
	r.muster("run", "-f", "count/job.yaml", "--out", "three")
	r.expectLines(r.shell("uniq -c three/x.csv"), " 500000 2")
	if log := r.muster("logs", "3"); !strings.Contains(log, "skipped a checkpoint") {
		t.Errorf("got %s", log)
	}
	if status := r.muster("status", "2"); !strings.Contains(status, "Held on") {
		t.Errorf("got %s", status)
	}
	report := r.start("muster", "doctor", "--no-allreduce")
	report.wait()
	for _, want := range []string{"the file store holds", "muster rm", "2 jobs: 2, 3"} {
		if !strings.Contains(report.output(), want) {
			t.Errorf("no %q in %s", want, report)
		}
	}

	r.nodes["a"].signal(syscall.SIGTERM)
	r.nodes["a"].expect(0)
	r.fails(job.ExitOther, "does not answer", "fetch", "2", "--out", "again")
	r.startNode("a")
	r.muster("rm", "1", "3")
	r.eventually(func() error {
		if left := r.shell("ls home/.local/state/muster/*/node-a/outbox"); left != "" || len(r.status("2").HeldOn) > 0 {
			return fmt.Errorf("the node still has %s", left)
		}
		return nil
	})
	r.shell("muster fetch 2 --out again; cmp model2 again/rank-0/model")
}

func TestOutputsOutliveACrashOfEitherDaemon(t *testing.T) {
	t.Parallel()
	r := newCluster(t, "a")
	sent := r.submit("--", "sh", "-c", `echo >up; `+waitForGo+`; head -c 24M /dev/urandom | tee model >$MUSTER_OUTPUT_DIR/model`)
	r.awaitFile("up")
	r.write("go", "")
	// The coordinator dies once the first blocks have arrived, and so usually with others on their way.
	r.shell("until [ $(du -sk coordinator/jetstream/*/streams/MUSTER_BLOBS | cut -f1) -gt 1024 ]; do sleep 0.01; done")
	r.coordinator.kill()
	r.startCoordinator()
	r.muster("wait", sent)
	r.shell("muster fetch --out sent " + sent + "; cmp model sent/rank-0/model")

	lost := r.submit("--no-requeue", "--", "sh", "-c", `echo weights | tee $MUSTER_OUTPUT_DIR/checkpoint >saved; sleep 1000`)
	r.awaitFile("saved")
	r.nodes["a"].kill()
	r.shell("until muster forget a; do sleep 0.1; done")
	r.start("muster", "wait", lost).expect(job.ExitOther)
	r.fails(job.ExitOther, "node a may hold outputs", "fetch", lost)
	r.startNode("a")
	r.shell("until muster fetch --out lost " + lost + " && [ -e lost/rank-0/checkpoint ]; do sleep 0.05; done")
	r.expectFile("lost/rank-0/checkpoint", "weights\n")
}
