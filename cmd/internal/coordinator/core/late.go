package core

import (
	"slices"

	"github.com/muster-gpu/muster/internal/store"
	"github.com/muster-gpu/muster/internal/wire"
	"github.com/muster-gpu/muster/job"
)

// A job can finish on a node that is cut off. The coordinator gives the node up, and queues the job again. If the node
// returns with that result before the next attempt has been placed, the job has succeeded and does not run again.

func finishedWell(exit *wire.RankExit) bool { return succeeded(exit) && !exit.Stopped }

// unconfirmed returns what to keep of an attempt that is over, if only the word of its lost nodes is missing for a success.
func (j *jobState) unconfirmed() *store.Unconfirmed {
	attempt := j.Attempt
	if attempt.Verdict == nil || attempt.Verdict.Blame != store.BlameNode || len(attempt.Lost) == 0 || j.progress.gpuFailure != nil {
		return nil
	}
	for _, member := range attempt.Gang {
		for _, exit := range j.progress.exits[member.FirstRank:][:member.Grant.Ranks] {
			if !finishedWell(exit) && (exit != nil || !slices.Contains(attempt.Lost, member.Boot)) {
				return nil
			}
		}
	}
	return &store.Unconfirmed{ID: attempt.ID, Gang: attempt.Gang, Started: *j.Status.Started, Awaited: attempt.Lost, Exits: j.progress.exits}
}

// applyLateReport takes in the end of an attempt that had been given up on a boot.
func (c *Core) applyLateReport(boot string, report *wire.AttemptReport) {
	j := c.jobs[report.ID.Job]
	if j == nil || j.Unconfirmed == nil || j.Unconfirmed.ID != report.ID || !slices.Contains(j.Unconfirmed.Awaited, boot) {
		return
	}
	late := j.Unconfirmed
	member := &late.Gang[slices.IndexFunc(late.Gang, func(m wire.Member) bool { return m.Boot == boot })]
	finished := 0
	for _, rank := range report.Ranks {
		if member.Holds(rank.Rank) && finishedWell(rank.Exit) {
			late.Exits[rank.Rank] = rank.Exit
			finished++
		}
	}
	late.Awaited = slices.DeleteFunc(slices.Clone(late.Awaited), func(other string) bool { return other == boot })
	c.save(j)
	switch {
	case finished < member.Grant.Ranks || report.Fault != nil || report.GPUFailure != nil || report.TimedOut:
		j.Unconfirmed = nil
	case len(late.Awaited) == 0:
		j.Unconfirmed = nil
		if callsMatched(late.Exits) {
			c.acceptLate(j, late)
		}
	}
	if report.OutputLost != "" && j.Status.State.Ended() {
		c.noteDroppedOutput(j, member.Grant.Node, report.OutputLost)
	}
}

// acceptLate undoes the job's requeue, and ends it with the result of that attempt.
func (c *Core) acceptLate(j *jobState, late *store.Unconfirmed) {
	c.dequeue(j)
	status := &j.Status
	status.Attempt, status.Started, status.Failure = late.ID.Number, &late.Started, nil
	status.History = status.History[:len(status.History)-1]
	j.showGang(late.Gang)
	for rank, exit := range late.Exits {
		status.Ranks[rank].ExitCode = &exit.Code
	}
	status.Timings, status.Notes, j.Results = late.Exits[0].Timings, late.Exits[0].Notes, resultsOf(late.Exits)
	c.end(j, job.Succeeded, 0, "", "")
}
