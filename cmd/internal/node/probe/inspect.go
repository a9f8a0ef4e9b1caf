package probe

import (
	"context"
	"slices"
	"time"

	"github.com/muster-gpu/muster/cmd/internal/node/uptime"
	"github.com/muster-gpu/muster/internal/wire"
	"github.com/muster-gpu/muster/job"
)

const (
	// lookAfter is how long a process must have made no call before its stack is looked at.
	lookAfter = 500 * time.Millisecond
	// answerTimeout is how long an Inspect waits for the probes. A later answer is kept for the next.
	answerTimeout = 700 * time.Millisecond
	// stacksBudget keeps a node's stacks well within a NATS message.
	stacksBudget = 600 << 10
)

// Inspect says what this node's ranks are doing.
func (s *Server) Inspect(ctx context.Context, q *wire.Inspect) (*wire.Inspection, error) {
	arrived := uptime.Now()
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	if q.Stacks {
		return &wire.Inspection{Stacks: s.stacks(ctx)}, nil
	}
	if s.hooks.Held() {
		return &wire.Inspection{Held: true}, nil
	}
	inspection := &wire.Inspection{Ranks: s.views(ctx, q), Arrived: arrived, Held: s.hooks.Held(), Joined: s.joined()}
	for i := range inspection.Ranks {
		if view := &inspection.Ranks[i]; q.PIDs {
			view.PIDs = s.hooks.PIDs(view.Rank)
		}
	}
	inspection.Left = uptime.Now()
	return inspection, nil
}

// joined reports whether a rank uses Muster's own collectives. Only its probe can tell if it came to them through PyTorch.
func (s *Server) joined() bool {
	if s.hooks.Joined() {
		return true
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, processes := range s.processes {
		if slices.ContainsFunc(processes, func(p *process) bool { return p.joined }) {
			return true
		}
	}
	return false
}

func (s *Server) views(ctx context.Context, q *wire.Inspect) (views []wire.RankView) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.inspected, s.offset = uptime.Now(), q.Offset
	var asked []*process
	for _, number := range s.group.Numbers() {
		processes := s.mainProcesses(number)
		if len(processes) > 0 && !processes[0].isDistributed() {
			processes = s.processes[number] // any of them may become the rank
		}
		for _, p := range processes {
			switch {
			case p.isDistributed() && p.still() >= q.ExplainAfter:
				p.ask(askExplain)
			case len(p.counts) == 0 || p.still() >= lookAfter || q.Locate:
				p.ask(askLook)
			default:
				continue
			}
			asked = append(asked, p)
		}
	}
	s.awaitAnswers(ctx, asked, askLook, askExplain)
	s.keepSampling()
	for _, number := range s.group.Numbers() {
		views = append(views, s.view(number, q.After))
	}
	return views
}

// awaitAnswers gives up s.mu while it waits.
func (s *Server) awaitAnswers(ctx context.Context, processes []*process, questions ...question) {
	for ctx.Err() == nil && slices.ContainsFunc(processes, func(p *process) bool { return p.owes(questions...) && !p.isSilent(uptime.Now()) }) {
		answered := s.answered
		s.mu.Unlock()
		select {
		case <-answered:
		case <-ctx.Done():
		}
		s.mu.Lock()
	}
}

// view describes a rank, with its samples after a tick. s.mu is held.
func (s *Server) view(number int, after int64) wire.RankView {
	processes := s.mainProcesses(number)
	if len(processes) == 0 {
		return wire.RankView{Rank: number, Presence: wire.Unprobed}
	}
	p := processes[0]
	view := wire.RankView{Rank: number, Presence: wire.Answering, Off: p.off, Counts: p.counts, Still: p.still(), Where: p.where, Wait: p.wait}
	if p.isSilent(uptime.Now()) {
		view.Presence = wire.Silent
	} else if p.owes(askLook, askExplain) && uptime.Now()-p.explained >= silentAfter { // one that seldom gives up the GIL always owes an answer
		view.Presence = wire.Unanswered
	}
	for _, sample := range p.samples {
		if sample.Tick > after {
			view.Samples = append(view.Samples, sample)
		}
	}
	return view
}

func (s *Server) stacks(ctx context.Context) []job.Stack {
	held := s.hooks.Held()
	s.mu.Lock()
	defer s.mu.Unlock()
	byRank := map[int][]*process{}
	var asked []*process
	for _, number := range s.group.Numbers() {
		byRank[number] = s.mainProcesses(number)
		// Nobody may have asked the others yet, as in a job of one rank, or once the first of a launcher's workers has answered.
		if found := byRank[number]; len(found) > 0 && (!found[0].isDistributed() || found[0].off != "") {
			byRank[number] = slices.Clone(s.processes[number])
		}
		asked = append(asked, byRank[number]...)
	}
	for _, p := range asked {
		p.ask(askStacks)
	}
	s.awaitAnswers(ctx, asked, askStacks)

	var stacks []job.Stack
	for _, number := range s.group.Numbers() {
		if len(byRank[number]) == 0 {
			stacks = append(stacks, job.Stack{Ranks: []int{number}, Missing: s.whyUnprobed(number)})
		}
		for _, p := range byRank[number] {
			found := p.stacks
			if p.owes(askStacks) && held {
				found = []job.Stack{{Missing: "paused by Muster"}}
			} else if p.owes(askStacks) {
				found = []job.Stack{{Missing: "no answer: stopped, or holding Python's GIL"}}
			}
			for _, stack := range found {
				stack.Ranks = []int{number}
				stacks = append(stacks, stack)
			}
		}
	}
	return withinBudget(job.MergeStacks(stacks))
}

// whyUnprobed is for a rank with no probe. s.mu is held.
func (s *Server) whyUnprobed(number int) string {
	switch {
	case s.ended[number]:
		return "exited"
	case s.group.Work.Command.NoProbe:
		return "the job runs with --no-probe"
	}
	return "no probe: it has not imported PyTorch, or its Python does not get Muster's PYTHONPATH"
}

func withinBudget(stacks []job.Stack) []job.Stack {
	room := stacksBudget
	for i, stack := range stacks {
		for _, frame := range stack.Frames {
			room -= len(frame.File) + len(frame.Function) + 32
		}
		if room < 0 {
			stacks[i] = job.Stack{Ranks: stack.Ranks, Missing: "a stack is left out, since the node has too many"}
		}
	}
	return job.MergeStacks(stacks)
}
