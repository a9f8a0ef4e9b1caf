package wire

import (
	"fmt"
	"time"

	"github.com/muster-gpu/muster/internal/blob"
	"github.com/muster-gpu/muster/internal/resolved"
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
	// ID stands for the host and the data directory, which only one daemon can lock. So if a new boot
	// has the ID of an earlier one, that one's process is certainly gone.
	ID   string `json:"id"`
	Boot string `json:"boot"`
	// Born is the host's uptime when this boot began, which orders the boots of one ID.
	Born time.Duration `json:"born"`
	// Seq is the host's uptime in nanoseconds when the report was made. It orders a boot's reports, and dates its leases.
	Seq  uint64   `json:"seq"`
	Node job.Node `json:"node"`
	// Loads has an entry for each of Node's devices, or none at all.
	Loads []*job.DeviceLoad `json:"loads"`
	// Leaving is set while the node stops its attempts in order to exit. Its last report has the state NodeLeft.
	Leaving bool `json:"leaving"`
	// GPUsUnread is set from when a drained node lets go of its GPUs until it has read them again. It gets no attempt meanwhile.
	GPUsUnread bool `json:"gpus_unread"`
	// An attempt stays listed until orders that answer a report in which it was Done leave it out.
	Attempts []AttemptReport `json:"attempts"`
	// Stuck is what processes that cannot be killed still hold, of attempts that are Done.
	Stuck []job.Grant `json:"stuck"`
	// Holding lists the jobs of which some log or outputs wait on this node, because the store does not take them.
	Holding []string `json:"holding"`
	// Confirmed lists those of the orders' Fences that this node, as a witness, has made good.
	Confirmed []Fence `json:"confirmed"`
}

// Phase is how far an attempt has come on one node.
type Phase uint8

// The phases, in their order.
const (
	Preparing Phase = iota // accepted by the ledger
	Reserved               // ready to start
	Started
	Done // no process is left, the log and outputs are stored or Holding, and the grant is released
)

// AttemptReport is one attempt on one node.
type AttemptReport struct {
	ID    AttemptID `json:"id"`
	Phase Phase     `json:"phase"`
	// Refusal says why the node would not reserve its grant. The phase is then Done.
	Refusal string `json:"refusal"`
	// Fault is a reason to fail the attempt that a rank found, and that its exit code may not show.
	Fault *job.Failure `json:"fault"`
	// GPUFailure says that a GPU failed under the ranks. It explains any failure of theirs, and of their peers.
	GPUFailure *job.Failure `json:"gpu_failure"`
	// Xid tells of an error on one of the attempt's GPUs that a program has caused.
	Xid string `json:"xid"`
	// TimedOut says that the node began to stop the ranks because the job's time limit had passed.
	TimedOut bool `json:"timed_out"`
	// ShutDown says that the node began to stop the ranks in order to exit. A later daemon of the boot repeats it.
	ShutDown bool `json:"shut_down"`
	// Stall says why the ranks make no progress, where the node can tell.
	Stall string `json:"stall"`
	// Suspension says how far the node has come in suspending or resuming the attempt.
	Suspension SuspendReport `json:"suspension"`
	// Diagnosis comes from the node that watches the whole job.
	Diagnosis Diagnosis `json:"diagnosis"`
	// GPUs is set while the ranks run on GPUs that can be measured.
	GPUs *GPUSample `json:"gpus"`
	// FilterKilled says why a filter of the ranks' output was killed before it had ended.
	FilterKilled string `json:"filter_killed"`
	// LogBytes is the size of the node's part of the log, stored or held. It is set by the phase Done.
	LogBytes int64 `json:"log_bytes"`
	// OutputLost says why the node dropped some of the ranks' output.
	OutputLost string `json:"output_lost"`
	// Checkpoint is a kernel job's latest, from rank 0's node.
	Checkpoint blob.Digest `json:"checkpoint"`
	// MasterPort is chosen by rank 0's node while Preparing.
	MasterPort int          `json:"master_port"`
	Ranks      []RankReport `json:"ranks"` // those that have started or ended
}

// EndedByThemselves counts the ranks that ended before the node began to stop them.
func (a *AttemptReport) EndedByThemselves() (count int) {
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
	Code    int    `json:"code"`
	Message string `json:"message"`
	// FailureCode is set where the node knows more than that the rank failed.
	FailureCode job.FailureCode `json:"failure_code"`
	Result      blob.Digest     `json:"result"`
	Timings     []job.Timing    `json:"timings"` // of rank 0
	Notes       []job.Note      `json:"notes"`   // of rank 0
	// Balance is a checksum of the rank's collective calls. A job's add up to 0 if its ranks' calls matched.
	Balance uint64 `json:"balance"`
	// GaveUp says that the rank abandoned a call, as after a timeout. The balances then prove nothing.
	GaveUp bool `json:"gave_up"`
	// Dropped lists the ranks without which this one went on, in a job that recovers in place.
	Dropped []int `json:"dropped"`
	// Order is how many of the node's ranks of this attempt ended before this one.
	Order int `json:"order"`
	// Stopped marks a rank that ended after its node began to stop it.
	Stopped bool `json:"stopped"`
	// Blameless marks a rank that ended with its device's worker, through no proven fault of its job.
	// Suspect adds that its job may be the one that brought the worker down.
	Blameless bool `json:"blameless"`
	Suspect   bool `json:"suspect"`
}

// Orders is all that a node should run. The node kills whatever else it has. It obeys only orders whose Term and Seq
// are later than the last that it obeyed, so those of a deposed coordinator cannot undo its successor's.
type Orders struct {
	Term     uint64  `json:"term"`
	Seq      uint64  `json:"seq"`
	Attempts []Order `json:"attempts"`
	// Answers is the Seq of the node's last report that these orders take into account. They renew the lease of each
	// attempt that they list, counted from that report.
	Answers uint64 `json:"answers"`
	// Fences lists the boots that the node must not vouch for.
	Fences []Fence `json:"fences"`
	// Coordinators has the gossip address of every coordinator of the cluster, running or not.
	Coordinators []string `json:"coordinators"`
	// Discard lists those of the report's Holding whose jobs have been removed.
	Discard []string `json:"discard"`
	// Drained says that no new attempt will come. The node lets go of its GPUs once they are idle.
	Drained bool `json:"drained"`
	// Dismissal says why the node must exit.
	Dismissal string `json:"dismissal"`
}

// Fence asks the witnesses of a silent boot to vouch for it no more. Package cmd/internal/lease has the rules.
type Fence struct {
	Boot string `json:"boot"`
	// Since tells this request from an earlier one about the same boot. It is compared with no clock.
	Since int64 `json:"since"`
	// Timeout is how long a witness must have vouched for nobody before it confirms.
	Timeout time.Duration `json:"timeout"`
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
	// TimeLimit replaces the assignment's, since it may be changed while the attempt runs. It is 0 for none.
	TimeLimit time.Duration `json:"time_limit"`
	// Suspension says whether an attempt that has started should be running.
	Suspension SuspendOrder `json:"suspension"`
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
	// User owns the job, and Admin is as in its Submission. AnyAccount lets a node that has no account for User run
	// it as root. That is for the cluster's token, whose holder could get root there anyway, under a name that is no user's.
	User       string `json:"user"`
	Admin      bool   `json:"admin"`
	AnyAccount bool   `json:"any_account"`

	Work     resolved.Job `json:"job"`
	Env      []string     `json:"env"`
	Restarts int          `json:"restarts"` // of MaxRestarts, used so far
	Gang     []Member     `json:"gang"`
	// Tuned holds NCCL settings as NAME=value, which are defaults for the ranks.
	Tuned []string `json:"tuned"`
	// NodeTimeout and Witnesses are the terms of the attempt's lease.
	NodeTimeout time.Duration `json:"node_timeout"`
	Witnesses   []string      `json:"witnesses"`
	Nonce       string        `json:"nonce"` // of the job's submission, for its parcels
	// HeldOn names the nodes that still hold logs or outputs of the job's earlier attempts.
	HeldOn []string `json:"held_on"`
	// Stranded names the lost nodes that may have outputs of those attempts.
	Stranded []Stranded `json:"stranded"`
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
