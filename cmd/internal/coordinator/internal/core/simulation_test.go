package core

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/muster-gpu/muster/internal/wire"
	"github.com/muster-gpu/muster/job"
)

var seeds = flag.Uint64("seeds", 60, "how many seeds TestSimulation runs")

// TestSimulation loses, repeats and delays messages, and crashes nodes and the coordinator, the
// latter also between two writes. A failure replays with -run 'TestSimulation/^SEED$'.
func TestSimulation(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			s := simulation{world: newWorld(t, "a", "b", "c"), random: rand.New(rand.NewPCG(seed, 0)), ended: map[string]job.State{}}
			for range 1000 {
				s.step()
			}
			s.heal()
		})
	}
}

type simulation struct {
	*world
	random       *rand.Rand
	reports      []*wire.Report     // on their way
	submissions  []*wire.Submission // not yet acknowledged
	acknowledged []string
	ended        map[string]job.State
}

// take picks a message, mostly an old one. Now and then it stays, to come again.
func take[T any](random *rand.Rand, messages *[]T) (message T, arrives bool) {
	if len(*messages) == 0 {
		return message, false
	}
	at := random.IntN(min(len(*messages), 6))
	if message = (*messages)[at]; random.IntN(10) > 0 {
		*messages = slices.Delete(*messages, at, at+1)
	}
	return message, random.IntN(10) > 0
}

func (s *simulation) step() {
	n := s.sortedNodes()[s.random.IntN(len(s.nodes))]
	var acknowledge func()
	switch roll := s.random.IntN(100); {
	case roll < 15:
		if !n.cutOff {
			s.reports = append(s.reports, n.report())
		}
	case roll < 35:
		if report, arrives := take(s.random, &s.reports); arrives {
			s.core.Report(s.now, report)
		}
	case roll < 75:
		if delivery, arrives := take(s.random, &s.orders); arrives {
			s.deliver(delivery)
		}
	case roll < 85:
		s.tick(time.Duration(s.random.IntN(800)) * time.Millisecond)
	case roll < 91:
		n.finishAll([]wire.RankExit{succeeds, succeeds, succeeds, exits1, killed}[s.random.IntN(5)])
	case roll < 95:
		acknowledge = s.trySubmit()
	default:
		s.fault(n)
	}
	writes := allWrites
	if s.random.IntN(15) == 0 {
		writes = s.random.IntN(3)
	}
	if s.settle(writes) {
		if acknowledge != nil {
			acknowledge()
		}
		s.check()
	}
}

// trySubmit sends a job, again and again until the client hears that it is stored.
func (s *simulation) trySubmit() (acknowledge func()) {
	if len(s.submissions) == 0 {
		s.submissions = append(s.submissions, s.submission(job.Spec{
			Nodes: 1 + s.random.IntN(3), ProcsPerNode: 1 + s.random.IntN(2), MaxRestarts: s.random.IntN(2),
			NoRequeue: s.random.IntN(4) == 0, WaitForNodes: true,
		}))
	}
	id, err := s.core.Submit(s.now, s.submissions[0])
	if err != nil {
		s.t.Fatal(err)
	}
	if s.random.IntN(3) == 0 {
		return nil
	}
	return func() { s.submissions, s.acknowledged = nil, append(s.acknowledged, id) }
}

func (s *simulation) fault(n *modelNode) {
	switch s.random.IntN(8) {
	case 0:
		s.restartCoordinator()
	case 1:
		s.boot(n.name)
	case 2:
		n.cutOff, n.gossips = true, s.random.IntN(3) == 0
	case 3:
		if len(s.acknowledged) > 0 {
			_ = s.core.Cancel(s.now, &wire.Cancellation{Job: s.acknowledged[s.random.IntN(len(s.acknowledged))], User: "alice"}) // check finds a missing job
		}
	default:
		n.cutOff = false
	}
}

func (s *simulation) check() {
	if most := len(s.acknowledged) + len(s.submissions); len(s.core.all) > most {
		s.t.Fatalf("%d submissions made %d jobs", most, len(s.core.all))
	}
	for _, id := range s.acknowledged {
		status := s.status(id)
		if was, over := s.ended[id]; over && status.State != was {
			s.t.Fatalf("job %s had %s, and is now %s", id, was, status.State)
		}
		if status.State.Ended() {
			s.ended[id] = status.State
		}
		for _, rank := range status.Ranks {
			if status.State == job.Succeeded && (rank.ExitCode == nil || *rank.ExitCode != 0) {
				s.t.Fatalf("job %s succeeded without rank %d", id, rank.Rank)
			}
		}
	}
	for _, node := range s.core.Nodes().Nodes {
		if node.CPUsReserved > node.CPUs {
			s.t.Fatalf("node %s is overcommitted: %+v", node.Name, node)
		}
	}
}

// heal ends the faults, after which every job must end and leave nothing behind.
func (s *simulation) heal() {
	for range 200 {
		for _, n := range s.nodes {
			n.cutOff = false
			n.finishAll(succeeds)
		}
		s.pass(wire.ReportInterval)
		s.check()
		if len(s.core.queue)+len(s.core.running) == 0 {
			break
		}
	}
	if live := s.list(wire.JobFilter{}); len(live) > 0 {
		s.t.Fatalf("these jobs never end: %+v", live)
	}
	for _, n := range s.nodes {
		if len(n.attempts) > 0 {
			s.t.Errorf("node %s still has %+v", n.name, n.attempts[0])
		}
	}
	if len(s.envs) > 0 {
		s.t.Errorf("environments are left: %v", s.envs)
	}
}
