package test

import (
	"errors"
	"strings"
	"syscall"
	"testing"
)

func TestANodeThatLeavesUnheardReportsItsJobsAtItsNextStart(t *testing.T) {
	t.Parallel()
	r := newCluster(t)
	r.startNode("a", "--data-dir", "a")
	finished := r.submit("--no-requeue", "--", "sh", "-c", waitForGo)
	stopped := r.submit("--", "sh", "-c", `[ $MUSTER_ATTEMPT = 1 ] && exit; trap 'exit 0' TERM; echo >trapped; sleep 1000 & wait`)
	r.awaitStatus(finished, allStarted)
	r.awaitFile("trapped")
	r.coordinator.kill()
	r.write("go", "")
	r.shell("until ls a/attempts/" + finished + "-*/ended; do sleep 0.05; done")
	r.nodes["a"].signal(syscall.SIGTERM)
	r.nodes["a"].expect(0)

	r.startCoordinator()
	r.startNode("a", "--data-dir", "a")
	r.muster("wait", finished)
	r.muster("wait", stopped)
	if status := r.status(stopped); status.Attempt != 1 {
		t.Errorf("the job that the node stopped did not run again: %+v", status)
	}
}

func TestAJobKeepsItsGraceIfItsNodeDiesWhileLeaving(t *testing.T) {
	t.Parallel()
	r := newCluster(t, "a")
	id := r.submit("--", "sh", "-c",
		`[ $MUSTER_ATTEMPT = 1 ] && exit; save() { echo >saving; `+waitForGo+`; echo >saved; exit 1; }; trap save TERM; echo >trapped; sleep 1000 & wait`)
	r.awaitFile("trapped")
	r.nodes["a"].signal(syscall.SIGTERM)
	r.awaitFile("saving")
	r.nodes["a"].kill()
	r.startNode("a")
	r.write("go", "")
	r.awaitFile("saved")
	r.muster("wait", id)
}

func TestALostNodeIsNamedUntilItHandsInItsOutputs(t *testing.T) {
	t.Parallel()
	r := newImpatientCluster(t, "a")
	id := r.submit("--", "sh", "-c", `[ $MUSTER_ATTEMPT = 1 ] && exit; echo half >$MUSTER_OUTPUT_DIR/model; echo >saved; sleep 1000`)
	r.awaitFile("saved")
	r.nodes["a"].kill()
	r.startNode("b")
	r.muster("wait", id)
	if log := r.start("muster", "logs", id).expect(0).output(); !strings.Contains(log, "node a was lost during attempt 0") {
		t.Errorf("the log is %q", log)
	}
	r.muster("fetch", id)
	r.fails(125, "node a may hold outputs of attempt 0", "fetch", id, "--attempt", "0")

	r.startNode("a")
	r.eventually(func() error {
		if fetch := r.start("muster", "fetch", id, "--attempt", "0"); fetch.wait() != 0 {
			return errors.New(fetch.output())
		}
		return nil
	})
	r.expectFile("rank-0/model", "half\n")
}
