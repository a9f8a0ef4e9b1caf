package wire

import (
	"fmt"
	"time"

	"github.com/muster-gpu/muster/internal/blob"
	"github.com/muster-gpu/muster/job"
)

const (
	// Reports carries each node's Report, on every change and every ReportInterval.
	Reports Topic[Report] = "muster.report"
	// ReportInterval is also how often orders are repeated: each report is answered.
	ReportInterval = 500 * time.Millisecond
)

// OrdersFor carries the orders of one boot of one node.
func OrdersFor(boot string) Topic[Orders] { return Topic[Orders]("muster.orders." + boot) }

// LookupOn asks one boot of one node for a value that one of its ranks has shared.
func LookupOn(boot string) Method[Lookup, Value] {
	return Method[Lookup, Value]("muster.lookup." + boot)
}

// AttemptID names an attempt. Term keeps it unique even if a cluster's state is wiped.
type AttemptID struct {
	Job    string `json:"job"`
	Number int    `json:"number"`
	Term   uint64 `json:"term"` // of the coordinator that placed it
}

func (id AttemptID) String() string { return fmt.Sprintf("%s-%d-%d", id.Job, id.Number, id.Term) }

// Report is all that a node offers and runs.
type Report struct {
	// ID is the same for two boots only if the earlier one's process is certainly gone.
	ID   string `json:"id"`
	Boot string `json:"boot"`
	// Born is the host's uptime when this boot began, which orders the boots of one ID.
	Born time.Duration `json:"born"`
	Seq  uint64        `json:"seq"`
	Node job.Node      `json:"node"`
	// Loads has an entry for each of Node's devices, or none at all.
	Loads []*job.DeviceLoad `json:"loads"`
	// Leaving is set while the node stops its attempts in order to exit. Its last report has the state NodeLeft.
	Leaving bool `json:"leaving"`
	// Attempts stay listed, even when Done, until the orders leave them out.
	Attempts []AttemptReport `json:"attempts"`
}

// Phase is how far an attempt has come on one node.
type Phase uint8

// The phases, in their order.
const (
	Preparing Phase = iota // accepted by the ledger
	Reserved               // ready to start
	Started
	Done // no process is left, the log is stored and the grant is released
)

// AttemptReport is one attempt on one node.
type AttemptReport struct {
	ID    AttemptID `json:"id"`
	Phase Phase     `json:"phase"`
	// Refusal says why the node would not reserve its grant. The phase is then Done.
	Refusal string `json:"refusal"`
	// Fault is a reason to fail the attempt that a rank found, and that its exit code may not show.
	Fault *job.Failure `json:"fault"`
	// Stall says why the ranks make no progress, where the node can tell.
	Stall string `json:"stall"`
	// OutputLost says why the store took no more of the ranks' output.
	OutputLost string `json:"output_lost"`
	// Checkpoint is a kernel job's latest, from rank 0's node.
	Checkpoint blob.Digest `json:"checkpoint"`
	// MasterPort is chosen by rank 0's node while Preparing.
	MasterPort int          `json:"master_port"`
	Ranks      []RankReport `json:"ranks"` // those that have started or ended
}

// EndedUnprompted counts the ranks that ended before the node began to stop them.
func (a *AttemptReport) EndedUnprompted() (count int) {
	for _, rank := range a.Ranks {
		if rank.Exit != nil && !rank.Exit.Stopped {
			count++
		}
	}
	return count
}

// RankReport is one rank's progress.
type RankReport struct {
	Rank int       `json:"rank"`
	PID  int       `json:"pid"`
	Exit *RankExit `json:"exit"`
}

// RankExit is how a rank ended.
type RankExit struct {
	Code    int          `json:"code"`
	Message string       `json:"message"`
	Result  blob.Digest  `json:"result"`
	Timings []job.Timing `json:"timings"` // of rank 0
	// Balance is a checksum of the rank's collective calls. Those of a job add up to 0 if its ranks' calls matched.
	Balance uint64 `json:"balance"`
	// Dropped lists the ranks without which this one went on, in a job that recovers in place.
	Dropped []int `json:"dropped"`
	// Order counts the node's ranks of this attempt that had ended before.
	Order int `json:"order"`
	// Stopped marks a rank that ended after its node began to stop it.
	Stopped   bool `json:"stopped"`
	Blameless bool `json:"blameless"`
	Suspect   bool `json:"suspect"`
}

// Orders is all that a node should run. It kills whatever else it has.
type Orders struct {
	Term     uint64  `json:"term"`
	Seq      uint64  `json:"seq"`
	Attempts []Order `json:"attempts"`
	// Dismissal says why the node must exit.
	Dismissal string `json:"dismissal"`
}

// Goal is what a node should do with an attempt.
type Goal uint8

// The goals. A node never goes back to an earlier one.
const (
	Reserve Goal = iota
	Start        // every node has reserved
	Stop         // with the job's grace
	Kill
)

// Order is one attempt's goal on one node.
type Order struct {
	ID   AttemptID `json:"id"`
	Goal Goal      `json:"goal"`
	// Assignment is sent only until the node reports the attempt.
	Assignment *Assignment `json:"assignment"`
	MasterPort int         `json:"master_port"`
	// Ended lists the gang's ranks that have ended, the first to fail foremost.
	Ended []EndedRank `json:"ended"`
}

// EndedRank tells a rank's peers not to wait for it.
type EndedRank struct {
	Rank  int    `json:"rank"`
	Cause string `json:"cause"` // empty for a clean exit
}

// Assignment is all that a node needs to run its part of an attempt.
type Assignment struct {
	Work     Work     `json:"work"`
	Env      []string `json:"env"`
	Restarts int      `json:"restarts"` // of MaxRestarts, used so far
	Gang     []Member `json:"gang"`
	// Checkpoint is where a kernel job resumes.
	Checkpoint blob.Digest `json:"checkpoint"`
}

// Size returns the number of ranks in the gang.
func (a *Assignment) Size() int {
	last := &a.Gang[len(a.Gang)-1]
	return last.FirstRank + last.Grant.Ranks
}

// Member is one node's part of a gang.
type Member struct {
	Grant   job.Grant `json:"grant"`
	ID      string    `json:"id"`
	Boot    string    `json:"boot"`
	Address string    `json:"address"`
	// FirstRank is the rank of the node's local rank 0.
	FirstRank int `json:"first_rank"`
}

// Holds reports whether rank runs on this member.
func (m *Member) Holds(rank int) bool { return rank >= m.FirstRank && rank < m.FirstRank+m.Grant.Ranks }

// Lookup asks for the value that Rank shared under Key.
type Lookup struct {
	Attempt AttemptID `json:"attempt"`
	Rank    int       `json:"rank"`
	Key     string    `json:"key"`
}

// Value answers a Lookup.
type Value struct {
	Data []byte `json:"data"`
}
