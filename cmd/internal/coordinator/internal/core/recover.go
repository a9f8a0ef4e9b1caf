package core

import (
	"slices"

	"github.com/muster-gpu/muster/internal/store"
	"github.com/muster-gpu/muster/internal/wire"
	"github.com/muster-gpu/muster/job"
)

// In a job that recovers in place, a failure is judged only when the attempt is over.
// It is forgiven if a rank that went on without the failed one has succeeded.

// mayRecover reports whether a failure leaves the other ranks running. The goal need not be Start:
// to a new coordinator it is Reserve until all of the gang's nodes have reported.
func (j *jobState) mayRecover() bool { return j.Work.Spec.Recover && j.goal() < wire.Stop }

// mayOutlive reports whether the job goes on without a node that is lost. Ranks that had ended
// there may have left their output behind, and nobody has gone on without them.
// A node that only an earlier coordinator has heard counts as started, unless stopIfNeverWhole finds otherwise.
func (c *Core) mayOutlive(j *jobState, index int) bool {
	member, heard := &j.Attempt.Gang[index], j.progress.members[index]
	started := heard.phase == wire.Started || !heard.accepted && j.Attempt.ID.Term != c.term
	return j.mayRecover() && started && !slices.ContainsFunc(j.progress.exits[member.FirstRank:][:member.Grant.Ranks], succeeded)
}

// stopIfNeverWhole keeps the rest of a gang from starting once one of its nodes is lost.
func (c *Core) stopIfNeverWhole(j *jobState) {
	if !j.mayRecover() || len(j.Attempt.Lost) == 0 {
		return
	}
	isLost := func(m wire.Member) bool { return slices.Contains(j.Attempt.Lost, m.Boot) }
	if slices.ContainsFunc(j.progress.members, func(m memberProgress) bool { return m.accepted && m.phase < wire.Started }) {
		c.blameNode(j, slices.IndexFunc(j.Attempt.Gang, isLost), "its node was lost")
	}
}

func succeeded(exit *wire.RankExit) bool { return exit != nil && exit.Code == 0 }

// judgeLosses blames the failures that were not forgiven, and reports whether any rank failed or was gone on without.
func (c *Core) judgeLosses(j *jobState) (hadAny bool) {
	exits, forgiven := j.progress.exits, map[int]bool{}
	for _, exit := range exits {
		if succeeded(exit) {
			for _, rank := range exit.Dropped {
				forgiven[rank] = true
			}
		}
	}
	for rank, exit := range exits {
		if exit == nil && !forgiven[rank] {
			c.blame(j, store.BlameNode, rank, job.ExitOther, "its node was lost")
		}
	}
	for _, ended := range j.progress.ended {
		if exit := exits[ended.Rank]; exit != nil && exit.Code != 0 && !forgiven[ended.Rank] {
			c.rankFailed(j, ended.Rank, exit)
		}
	}
	return len(forgiven) > 0 || slices.ContainsFunc(exits, func(exit *wire.RankExit) bool { return !succeeded(exit) })
}
