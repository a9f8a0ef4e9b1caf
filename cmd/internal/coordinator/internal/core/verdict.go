package core

import (
	"slices"
	"syscall"

	"github.com/muster-gpu/muster/internal/store"
	"github.com/muster-gpu/muster/internal/wire"
	"github.com/muster-gpu/muster/job"
)

// One failure soon brings down the other ranks, and their nodes' reports race. The first
// to arrive is the verdict, unless later news can only be the cause and not an effect.

const noRank = -1

// blame gives the attempt its verdict, unless it has one.
func (c *Core) blame(j *jobState, blame store.Blame, rank, code int, message string) {
	if j.Attempt.Verdict != nil || j.Cancelled != "" {
		return
	}
	failure := job.Failure{Rank: rank, Message: message}
	if rank != noRank {
		failure.Node = j.Status.Ranks[rank].Node
	}
	j.Attempt.Verdict = &store.Verdict{Blame: blame, Failure: failure, Code: code}
	j.Status.Failure = &failure
	c.beginStopping(j, wire.Headline(failure.String()))
}

func (c *Core) beginStopping(j *jobState, why string) {
	j.Status.Reason = "stopping: " + why
	if j.Attempt.Stopping.IsZero() {
		j.Attempt.Stopping = c.now
	}
	c.save(j)
}

// interrupt stops an attempt in which nothing has gone wrong, with its grace.
func (c *Core) interrupt(j *jobState, blame store.Blame, why string) {
	if j.Attempt.Verdict == nil && j.Cancelled == "" {
		c.blame(j, blame, noRank, job.ExitOther, why)
		c.orderGang(j)
	}
}

// finishedFirst reports whether an attempt that was interrupted had done its work before its ranks heard of that.
func (j *jobState) finishedFirst() bool {
	return j.Attempt.Verdict != nil && j.Attempt.Verdict.Interrupts() && len(j.Attempt.Lost) == 0 &&
		!slices.ContainsFunc(j.progress.exits, func(exit *wire.RankExit) bool { return exit == nil || exit.Code != 0 || exit.Stopped })
}

func (c *Core) rankFailed(j *jobState, rank int, exit *wire.RankExit) {
	blame := store.BlameJob
	switch {
	case exit.Suspect:
		blame = store.BlameUnknown
	case exit.Blameless:
		blame = store.BlameNobody
	}
	if old := j.Attempt.Verdict; old != nil && old.Blame == store.BlameJob && !exit.Stopped && j.Cancelled == "" {
		if blame != store.BlameJob || struckDown(exit.Code) && !struckDown(old.Code) {
			j.Attempt.Verdict = nil
		}
	}
	c.blame(j, blame, rank, exit.Code, exit.Message)
}

// struckDown reports whether a rank died of a signal that the loss of a peer does not raise.
// SIGABRT is how PyTorch gives up on a peer, and SIGPIPE comes from writing to one.
func struckDown(code int) bool {
	signal := syscall.Signal(code - 128)
	return signal > 0 && signal < 32 && signal != syscall.SIGABRT && signal != syscall.SIGPIPE
}

// blameNode holds a node responsible for the attempt, unless it was done with it: till then its log and outputs may be missing.
// Ranks elsewhere miss their peers seconds before the node is known to be lost, so it replaces their verdict.
func (c *Core) blameNode(j *jobState, index int, cause string) {
	member := &j.Attempt.Gang[index]
	exits := j.progress.exits[member.FirstRank:][:member.Grant.Ranks]
	unfinished := slices.Index(exits, nil)
	if unfinished < 0 {
		if j.progress.members[index].phase != wire.Done {
			c.blame(j, store.BlameNode, member.FirstRank, job.ExitOther, cause)
		}
		return
	}
	if old := j.Attempt.Verdict; old != nil && old.Blame == store.BlameJob && !member.Holds(old.Failure.Rank) && j.Cancelled == "" {
		j.Attempt.Verdict = nil
	}
	c.blame(j, store.BlameNode, member.FirstRank+unfinished, job.ExitOther, cause)
}

// checkComplete looks for reasons why an attempt with no failed rank still did not succeed.
func (c *Core) checkComplete(j *jobState) {
	if j.mayRecover() && c.judgeLosses(j) {
		return // The calls of a rank that died or left match nobody's.
	}
	var balance uint64
	for rank, exit := range j.progress.exits {
		if exit == nil {
			c.blame(j, store.BlameNode, rank, job.ExitOther, "its node was lost before its result was stored")
			return
		}
		balance += exit.Balance
	}
	if balance != 0 {
		c.blame(j, store.BlameJob, 0, job.ExitOther,
			"the ranks' calls did not match: one made a collective call, or sent a message, that another did not")
	}
}
