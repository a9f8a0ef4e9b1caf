package core

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/muster-gpu/muster/internal/store"
	"github.com/muster-gpu/muster/internal/wire"
	"github.com/muster-gpu/muster/job"
)

var wholeNode = job.Spec{ProcsPerNode: 2}

func (w *world) cancel(id string) {
	w.t.Helper()
	if err := w.core.Cancel(w.now, &wire.Cancellation{Job: id, User: "alice"}); err != nil {
		w.t.Fatal(err)
	}
	w.exchange()
}

func (w *world) finishJob(id string, exit wire.RankExit) {
	for _, n := range w.nodes {
		for _, a := range n.attempts {
			if a.ID.Job == id {
				a.finish(exit)
			}
		}
	}
	w.exchange()
}

func TestRecentUseSurvivesARestartAndFades(t *testing.T) {
	for name, c := range map[string]struct {
		between time.Duration
		next    string
	}{"an hour later": {time.Hour, "bob"}, "a week later": {7 * 24 * time.Hour, "alice"}} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, "a")
			use := func(user string, length time.Duration) {
				w.submitAs(user, wholeNode)
				w.tick(length)
				w.finish("a", succeeds)
			}
			use("alice", 10*time.Hour)
			w.tick(c.between)
			use("bob", time.Hour)
			w.submitAs("carol", wholeNode)
			ids := map[string]string{"alice": w.submitAs("alice", wholeNode), "bob": w.submitAs("bob", wholeNode)}
			w.restartCoordinator()
			w.finish("a", succeeds)
			w.expect(ids[c.next], job.Running, 0, "")
		})
	}
}

func TestPreemptionGivesGraceAndCostsNoRestart(t *testing.T) {
	w := newWorld(t, "a")
	w.nodes["a"].slowToStop = true
	victim, fragile := w.submit(job.Spec{Preemptible: true}), w.submit(job.Spec{Preemptible: true, NoRequeue: true, MaxRestarts: 1})
	urgent := w.submit(job.Spec{ProcsPerNode: 2, Priority: 1})
	w.restartCoordinator()
	w.exchange()
	w.expect(victim, job.Running, 0, "stopping: it was preempted by job 3")
	w.finishJob(victim, succeeds) // it saved its state and left, which is not the end of its work
	w.expect(victim, job.Queued, 1, "reserved for job 3")
	w.finishJob(fragile, killed)
	w.expect(fragile, job.Failed, 0, "preempted")
	w.expect(urgent, job.Running, 0, "")
	w.finishJob(urgent, succeeds)
	w.finishJob(victim, succeeds)
	w.expect(victim, job.Succeeded, 1, "")
}

func TestAJobThatEndsAsItIsPreemptedDoesNotRunAgain(t *testing.T) {
	w := newWorld(t, "a")
	victim := w.submit(job.Spec{Preemptible: true})
	if _, err := w.core.Submit(w.now, w.submission(job.Spec{ProcsPerNode: 2, Priority: 1})); err != nil {
		t.Fatal(err)
	}
	w.settle(allWrites)
	w.finish("a", succeeds)
	w.expect(victim, job.Succeeded, 0, "")
}

func TestATimeLimitOutlivesTheCoordinatorAndIsFinal(t *testing.T) {
	w := newWorld(t, "a")
	id := w.submit(job.Spec{Time: 3 * time.Second, MaxRestarts: 5})
	w.pass(2 * time.Second)
	w.restartCoordinator()
	w.expect(id, job.Running, 0, "")
	w.pass(time.Second)
	w.expect(id, job.Failed, 0, "time limit of 3s")
	if got, want := *w.status(id).Failure, (job.Failure{Code: job.FailureTimeLimit, Rank: -1, Message: "it reached its time limit of 3s"}); got != want {
		t.Errorf("got %#v, which should blame no rank", got)
	}
}

func TestDependencies(t *testing.T) {
	w := newWorld(t, "a")
	good, bad := w.submit(job.Spec{}), w.submit(job.Spec{})
	both := w.submit(job.Spec{After: []string{good, bad}})
	chained := w.submit(job.Spec{After: []string{both}, Array: &job.Array{Count: 2}})
	cleanup := w.submit(job.Spec{After: []string{good}, AfterAny: []string{chained + ".1"}})
	w.restartCoordinator()
	w.finishJob(good, succeeds)
	w.expect(both, job.Queued, 0, "waits for job 2 to succeed")
	w.expect(cleanup, job.Queued, 0, "waits for job 4.1 to end")
	w.finishJob(bad, exits1)
	w.expect(both, job.Cancelled, 0, "because job 2 failed")
	w.expect(chained+".0", job.Cancelled, 0, "because job 3 was cancelled")
	w.expect(cleanup, job.Running, 0, "")
	if _, err := w.core.Submit(w.now, w.submission(job.Spec{After: []string{"6"}})); err == nil {
		t.Error("a job may wait for itself")
	}
}

func TestAnArrayKeepsToItsLimitAndFailsIfAnElementDoes(t *testing.T) {
	w := newWorld(t, "a", "b")
	id := w.submit(job.Spec{Array: &job.Array{First: 7, Count: 4, Limit: 2}, ArrayArgs: [][]string{{"a"}, {"b"}, {"c"}, {"d", "e"}}})
	w.expect("1.8", job.Running, 0, "")
	w.expect("1.9", job.Queued, 0, "at most 2")
	w.cancel("1.9")
	w.restartCoordinator()
	w.finishJob("1.7", killed)
	if got := w.nodes["a"].attempts[1]; got.ID.Job != "1.10" || !slices.Equal(got.command, []string{"true", "d", "e"}) {
		t.Fatalf("the next element is %+v", got)
	}
	w.finishJob("1.8", succeeds)
	w.expect(id, job.Running, 0, "")
	w.finishJob("1.10", exits1)
	w.restartCoordinator()
	w.expect(id, job.Failed, 0, "2 of 4 elements failed, first 1.7: rank 0")
	if status := w.status(id); *status.ExitCode != 137 || len(w.envs) > 0 {
		t.Errorf("got %+v, and the environments %v", status, w.envs)
	}
	for _, id := range []string{"1.6", "1.11", "1.07", "1.7.1", "1."} {
		if _, err := w.core.Job(id); err == nil {
			t.Errorf("there is a job %s", id)
		}
	}
}

func TestOnlyAnArraysNextElementIsFirstInLine(t *testing.T) {
	w := newWorld(t, "a")
	w.submit(job.Spec{Array: &job.Array{First: 1, Count: 100}, Time: time.Hour})
	next := w.status("1").Array.Running + 1
	w.expect(fmt.Sprint("1.", next), job.Queued, 0, "first in line, and starts by")
	w.expect("1.100", job.Queued, 0, fmt.Sprint("waits behind job 1.", next))
}

func TestALargeArrayCostsFewWritesAndIsListedInPages(t *testing.T) {
	w := newWorld(t, "a")
	before := w.writes
	id := w.submit(job.Spec{Array: &job.Array{Count: 5000}})
	w.cancel(id)
	w.expect(id, job.Cancelled, 0, "cancelled by alice")
	if writes := w.writes - before; writes > 10 {
		t.Errorf("%d writes", writes)
	}
	w.submit(job.Spec{})
	w.restartCoordinator()
	jobs := w.list(wire.JobFilter{Ended: true, Elements: true})
	if len(jobs) != 5002 || jobs[5000].ID != "1.4999" || jobs[5000].State != job.Cancelled || len(w.list(wire.JobFilter{Ended: true})) != 2 {
		t.Errorf("got %d jobs", len(jobs))
	}
	w.tick(store.Retention + time.Hour)
	w.exchange()
	if _, err := w.core.Job("1.0"); err == nil || len(w.jobs) != 1 {
		t.Errorf("the array outlived its retention: %v", w.jobs)
	}
}

func TestANodeHearsOfADrainBeforeItsNextReport(t *testing.T) {
	w := newWorld(t, "a")
	for _, undo := range []bool{false, true} {
		w.orders = nil
		if err := w.core.Drain(w.now, &wire.DrainRequest{Node: "a", User: "bob", Undo: undo}); err != nil {
			t.Fatal(err)
		}
		if w.settle(allWrites); len(w.orders) != 1 || w.orders[0].Orders.Drained == undo {
			t.Errorf("got %+v", w.orders)
		}
	}
}

func TestADrainOutlivesItsNodeAndTheCoordinator(t *testing.T) {
	w := newWorld(t, "a")
	drain := func(request wire.DrainRequest) {
		request.Node, request.User = "a", "bob"
		if err := w.core.Drain(w.now, &request); err != nil {
			t.Fatal(err)
		}
		w.exchange()
	}
	running := w.submit(job.Spec{})
	drain(wire.DrainRequest{Reason: "new fan"})
	drain(wire.DrainRequest{})
	queued := w.submit(job.Spec{})
	w.finish("a", succeeds)
	w.expect(running, job.Succeeded, 0, "")

	w.nodes["a"].cutOff = true
	w.pass(2 * testTimeout)
	w.tick(2 * goneNodeRetention)
	w.settle(allWrites)
	w.boot("a")
	w.exchange()
	w.restartCoordinator()
	w.exchange()
	w.expect(queued, job.Queued, 0, "node a, which is draining")
	w.expectNode("a", job.NodeDraining, "bob: new fan")
	drain(wire.DrainRequest{Undo: true})
	w.expect(queued, job.Running, 0, "")
}

func TestAnElasticGangRunsAgainOnTheNodesThatAreLeft(t *testing.T) {
	w := newWorld(t, "a", "b", "c")
	id := w.submit(job.Spec{Nodes: 2, MaxNodes: 3})
	before := len(w.status(id).Grants)
	w.nodes["b"].cutOff = true
	w.pass(testTimeout + time.Second)
	if w.expect(id, job.Running, 1, ""); before != 3 || len(w.status(id).Grants) != 2 {
		t.Errorf("it ran on %d nodes, and then on %+v", before, w.status(id).Grants)
	}
}

func TestANodeLostBeforeItsOutputsAreStoredIsBlamed(t *testing.T) {
	w := newWorld(t, "a")
	id := w.submit(job.Spec{NoRequeue: true})
	w.nodes["a"].attempts[0].Ranks[0].Exit = &succeeds
	w.exchange()
	w.nodes["a"].cutOff = true
	w.pass(testTimeout + time.Second)
	w.expect(id, job.Failed, 0, "its node was lost")
}
