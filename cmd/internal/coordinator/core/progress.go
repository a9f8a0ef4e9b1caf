package core

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/muster-gpu/muster/internal/blob"
	"github.com/muster-gpu/muster/internal/store"
	"github.com/muster-gpu/muster/internal/wire"
	"github.com/muster-gpu/muster/job"
)

// An attempt starts in two phases, so that a gang starts whole or not at all. Its nodes are first ordered to Reserve.
// Once every one has reported that it has, they are ordered to Start. A failure or a cancellation turns the goal
// to Stop. The attempt is over when every node has reported Done or is lost, and only then are its grants free.

// smallGang is the most nodes that are told at once of every rank's exit.
const smallGang = 16

// progress is what a gang's nodes have reported. It is not stored, since they repeat it all to a new coordinator.
type progress struct {
	members    []memberProgress // as in the gang
	masterPort int
	exits      []*wire.RankExit // by rank
	ended      []wire.EndedRank
	goal       wire.Goal    // as last ordered
	gpuFailure *job.Failure // which keeps the attempt from succeeding, even if all its ranks do

	waitsToResume string    // the scheduler's reason, while it is suspended
	sampled       time.Time // when its GPUs last were
}

type memberProgress struct {
	accepted  bool // the node has the assignment
	phase     wire.Phase
	stall     string
	diagnosis wire.Diagnosis
	logBytes  int64
	fence     *fence // while its node is silent

	suspension wire.SuspendReport
	gpus       *wire.GPUSample
}

// track begins to follow a job's attempt, which is new or has been loaded, and counts it against its nodes.
func (c *Core) track(j *jobState) {
	c.orderSeq++
	j.placement = c.orderSeq
	j.progress = &progress{members: make([]memberProgress, len(j.Attempt.Gang)), exits: make([]*wire.RankExit, len(j.Status.Ranks))}
	c.running[j.Status.ID] = j
	for i, member := range j.Attempt.Gang {
		if slices.Contains(j.Attempt.Lost, member.Boot) {
			j.progress.members[i].phase = wire.Done
			j.progress.endRanksOf(&member, "its node was lost")
		} else if n := c.nodes[member.Grant.Node]; n != nil && n.Boot == member.Boot {
			n.running[j.Status.ID] = j
		}
	}
}

// nodeOf returns a member's node, unless that boot of it is gone.
func (c *Core) nodeOf(member *wire.Member) *nodeState {
	if n := c.nodes[member.Grant.Node]; n != nil && n.Boot == member.Boot && n.present() {
		return n
	}
	return nil
}

// memberOn returns a node's index in the job's gang.
func (j *jobState) memberOn(n *nodeState) int {
	return slices.IndexFunc(j.Attempt.Gang, func(m wire.Member) bool { return m.Boot == n.Boot })
}

// goal returns what the gang's nodes should be doing now.
func (j *jobState) goal() wire.Goal {
	switch {
	case j.Attempt.Kill:
		return wire.Kill
	case j.Attempt.Verdict != nil || j.Cancelled != "":
		return wire.Stop
	case len(j.Attempt.Gang) == 1 || j.allReached(wire.Reserved): // a lone node has nobody to wait for
		return wire.Start
	}
	return wire.Reserve
}

func (j *jobState) allReached(phase wire.Phase) bool {
	return !slices.ContainsFunc(j.progress.members, func(m memberProgress) bool { return m.phase < phase })
}

// orderGang marks each of the job's nodes to be sent its orders at the next Settle.
func (c *Core) orderGang(j *jobState) {
	j.progress.goal = j.goal()
	for _, member := range j.Attempt.Gang {
		if n := c.nodes[member.Grant.Node]; n != nil {
			c.pending.ordered[n] = true
		}
	}
}

// applyReport takes in what one node says of an attempt.
func (c *Core) applyReport(j *jobState, index int, report *wire.AttemptReport) {
	member, p := &j.Attempt.Gang[index], j.progress
	c.takeDiagnosis(j, index, &report.Diagnosis)
	p.members[index] = memberProgress{accepted: true, diagnosis: report.Diagnosis, phase: report.Phase, stall: report.Stall, logBytes: report.LogBytes}
	p.members[index].suspension, p.members[index].gpus = report.Suspension, report.GPUs
	c.explainRunning(j)
	if index == 0 {
		p.masterPort = report.MasterPort
	}
	if report.Refusal != "" && j.Attempt.Verdict == nil {
		c.refused(j, c.nodes[member.Grant.Node], report.Refusal)
		c.blame(j, store.BlameNobody, job.FailureRefused, member.FirstRank, job.ExitOther, "its node refused it: "+report.Refusal)
	}
	if report.TimedOut {
		c.timeOut(j)
	}
	if report.ShutDown && report.EndedByThemselves() < member.Grant.Ranks {
		c.blameNode(j, index, shutDownCause)
	}
	// A job that recovers in place goes on without the node's ranks, if they had started. It cannot if one has succeeded, since no peer will drop that.
	recovers := j.mayRecover() && len(report.Ranks) > 0 && !slices.ContainsFunc(report.Ranks, func(r wire.RankReport) bool { return succeeded(r.Exit) })
	if failure := report.GPUFailure; failure != nil && member.Holds(failure.Rank) && !recovers {
		p.gpuFailure = failure
		c.blameGPU(j, failure)
	}
	if fault := report.Fault; fault != nil && fault.Rank >= noRank && fault.Rank < len(p.exits) {
		c.blame(j, store.BlameJob, fault.Code, fault.Rank, job.ExitOther, fault.Message)
	}
	if report.Checkpoint != "" && report.Checkpoint != j.Checkpoint {
		j.Checkpoint = report.Checkpoint
		c.save(j)
	}
	if report.OutputLost != "" {
		c.noteDroppedOutput(j, member.Grant.Node, report.OutputLost)
	}
	if report.FilterKilled != "" {
		c.addNote(j, job.NoteFilterKilled, "on node "+member.Grant.Node+", "+report.FilterKilled)
	}
	var exited []wire.RankReport
	for _, rank := range report.Ranks {
		if !member.Holds(rank.Rank) {
			continue
		}
		if status := &j.Status.Ranks[rank.Rank]; status.PID != rank.PID {
			status.PID, c.pending.changed[j.Status.ID] = rank.PID, true
		}
		if rank.Exit != nil && p.exits[rank.Rank] == nil {
			exited = append(exited, rank)
		} else if rank.Exit != nil {
			p.exits[rank.Rank] = rank.Exit // its Result may come later
		}
	}
	slices.SortFunc(exited, func(a, b wire.RankReport) int { return a.Exit.Order - b.Exit.Order })
	for _, rank := range exited {
		c.rankExited(j, rank.Rank, rank.Exit)
	}
	if report.Xid != "" {
		c.addNote(j, job.NoteXid, report.Xid)
	}
	c.advance(j)
}

// addNote keeps only the first of each code: one node's is enough.
func (c *Core) addNote(j *jobState, code job.NoteCode, message string) {
	if !slices.ContainsFunc(j.Status.Notes, func(note job.Note) bool { return note.Code == code }) {
		j.Status.Notes = append(slices.Clip(j.Status.Notes), job.Note{Code: code, Message: message})
		c.save(j)
	}
}

func (c *Core) noteDroppedOutput(j *jobState, node, why string) {
	c.noteLostOutput(j, fmt.Sprintf("node %s dropped some of job %s's output: %s", node, j.Status.ID, why))
}

// noteLostOutput keeps the first loss of a job, and of its array.
func (c *Core) noteLostOutput(j *jobState, what string) {
	for ; j != nil && j.Status.OutputLost == ""; j = j.parent {
		j.Status.OutputLost = what
		c.save(j)
	}
}

// explainRunning gives a running job its reason: a silent node, or else why it is being stopped or suspended, or else a hang that its nodes report.
func (c *Core) explainRunning(j *jobState) {
	code, reason := job.ReasonNodeSilent, j.fenceReason()
	switch {
	case reason != "":
	case j.Cancelled != "":
		code, reason = job.ReasonStopping, "stopping: "+j.Cancelled
	case j.Attempt.Verdict != nil:
		code, reason = job.ReasonStopping, "stopping: "+wire.Headline(j.Attempt.Verdict.Failure.String())
	case j.Status.Stage() != job.StageResumed:
		code, reason = j.suspensionReason()
	default:
		code = job.ReasonStalled
		for _, member := range j.progress.members {
			reason = cmp.Or(reason, member.stall)
		}
	}
	if j.Status.Reason != reason {
		j.explain(code, reason)
		c.pending.changed[j.Status.ID] = true
	}
}

func (c *Core) rankExited(j *jobState, rank int, exit *wire.RankExit) {
	j.progress.exits[rank] = exit
	j.progress.ended = append(j.progress.ended, wire.EndedRank{Rank: rank, Cause: wire.Headline(exit.Message)})
	j.Status.Ranks[rank].ExitCode = &exit.Code
	if rank == 0 && j.Work.Kind != job.CommandJob {
		j.Status.Timings, j.Status.Notes = exit.Timings, exit.Notes
	}
	c.pending.changed[j.Status.ID] = true
	if exit.Code != 0 && !j.mayRecover() {
		c.rankFailed(j, rank, exit)
	}
	// Telling every node of every exit at once is quadratic. So in a large gang only a failure is passed on at once,
	// and other exits go with the answer to each node's next report.
	if len(j.Attempt.Gang) <= smallGang || exit.Code != 0 && !exit.Stopped {
		c.orderGang(j)
	}
}

// loseMember gives up on one node of a gang.
func (c *Core) loseMember(j *jobState, index int, cause string) {
	member := &j.Attempt.Gang[index]
	if slices.Contains(j.Attempt.Lost, member.Boot) {
		return
	}
	if n := c.nodes[member.Grant.Node]; n != nil && n.Boot == member.Boot {
		delete(n.running, j.Status.ID)
	}
	if !c.mayOutlive(j, index) {
		c.blameNode(j, index, cause)
	}
	j.progress.endRanksOf(member, cause)
	for rank := member.FirstRank; member.Holds(rank); rank++ {
		j.Status.Ranks[rank].Lost = j.Status.Ranks[rank].ExitCode == nil
	}
	c.strand(j, index)
	c.accountForLoss(j, j.HeldBy(index))
	j.Attempt.Lost = append(j.Attempt.Lost, member.Boot)
	j.progress.members[index].phase = wire.Done
	c.save(j)
	c.orderGang(j)
}

func (p *progress) endRanksOf(member *wire.Member, cause string) {
	for rank := member.FirstRank; member.Holds(rank); rank++ {
		if p.exits[rank] == nil {
			p.ended = append(p.ended, wire.EndedRank{Rank: rank, Cause: cause})
		}
	}
}

// advance passes a new goal on to the gang, and ends the attempt once every node is done with it.
func (c *Core) advance(j *jobState) {
	c.stopIfNeverWhole(j)
	if !j.allReached(wire.Done) {
		c.advanceSuspension(j)
		if j.goal() != j.progress.goal {
			c.orderGang(j)
		}
		return
	}
	c.finishAttempt(j)
}

// finishAttempt frees the attempt's grants, and ends the job or queues it again.
func (c *Core) finishAttempt(j *jobState) {
	if j.finishedFirst() {
		j.Attempt.Verdict = nil
		if failure := j.progress.gpuFailure; failure != nil {
			c.blameGPU(j, failure)
		}
	}
	c.checkComplete(j)
	j.explainWithXid()
	c.excuseFailureOnWaking(j)
	c.charge(j)
	c.accountForAttempt(j)
	c.endSuspension(j)
	c.updateHealth(j)
	c.orderGang(j)
	for _, member := range j.Attempt.Gang {
		if n := c.nodes[member.Grant.Node]; n != nil {
			delete(n.running, j.Status.ID)
		}
	}
	delete(c.running, j.Status.ID)
	for _, member := range j.progress.members {
		j.Status.LogBytes += member.logBytes
	}
	verdict := j.Attempt.Verdict
	j.Results = resultsOf(j.progress.exits)
	j.Unconfirmed = j.unconfirmed()
	j.Attempt, j.progress, j.placement = nil, nil, 0
	delete(c.fencing, j)
	switch {
	case j.Cancelled != "":
		c.end(j, job.Cancelled, job.ExitOther, j.CancelledCode, j.Cancelled)
	case verdict != nil:
		c.retryOrFail(j, verdict)
	default:
		j.Status.Failure = nil
		c.end(j, job.Succeeded, 0, "", "")
	}
}

func resultsOf(exits []*wire.RankExit) []blob.Digest {
	if !slices.ContainsFunc(exits, func(exit *wire.RankExit) bool { return exit != nil && exit.Result != "" }) {
		return nil
	}
	results := make([]blob.Digest, len(exits))
	for rank, exit := range exits {
		if exit != nil {
			results[rank] = exit.Result
		}
	}
	return results
}

// retryOrFail decides what follows an attempt that went wrong; see store.Blame.
func (c *Core) retryOrFail(j *jobState, verdict *store.Verdict) {
	policy, why := &j.Work.Policy, verdict.Failure.String()
	delay := restartBackoff.Pause(j.Status.Attempt)
	switch {
	case (verdict.Blame == store.BlameNode || verdict.Blame == store.BlamePriority) && !policy.NoRequeue:
		delay = 0
	case verdict.Blame == store.BlameNobody:
	case verdict.Blame == store.BlameUnknown && !j.Alone:
		j.Alone = true
	case (verdict.Blame == store.BlameJob || verdict.Blame == store.BlameUnknown) && j.Restarts < policy.MaxRestarts:
		j.Restarts++
		why = fmt.Sprintf("restart %d of %d, after %s", j.Restarts, policy.MaxRestarts, why)
	default:
		c.end(j, job.Failed, verdict.ExitCode, job.ReasonFailed, why)
		return
	}
	c.requeue(j, why, delay)
}
