package store

import (
	"time"

	"github.com/muster-gpu/muster/internal/blob"
	"github.com/muster-gpu/muster/internal/wire"
	"github.com/muster-gpu/muster/job"
)

// Format is the version of everything stored. It rises when an older program would misread the data.
const Format = 1

// Job is all that a coordinator must remember of a job. An element of an array
// has its array's Seq, and neither Nonce nor Work.
type Job struct {
	Seq    uint64     `json:"seq"` // its place in the order of submission
	Nonce  string     `json:"nonce"`
	Work   wire.Work  `json:"work"`
	Status job.Status `json:"status"`

	Restarts int  `json:"restarts"`
	Alone    bool `json:"alone"` // it is suspected of poisoning a shared worker
	// Cancelled is the reason to give once the running attempt has stopped.
	Cancelled   string    `json:"cancelled"`
	CancelledAt time.Time `json:"cancelled_at"` // of an array
	Use         Use       `json:"use"`          // by its attempts that are over

	Attempt    *Attempt      `json:"attempt"` // while it runs
	Checkpoint blob.Digest   `json:"checkpoint"`
	Results    []blob.Digest `json:"results"`
}

// Use is how much of the cluster something had used at one time. It decays from then on.
type Use struct {
	Amount float64   `json:"amount"`
	At     time.Time `json:"at"`
}

// Attempt is a placed gang. What its nodes can report again is not stored.
type Attempt struct {
	ID       wire.AttemptID `json:"id"`
	Gang     []wire.Member  `json:"gang"`
	Share    float64        `json:"share"`    // of the cluster
	Stopping time.Time      `json:"stopping"` // when it was first told to stop
	// Lost lists the boots that have been given up on, and must never hear of the attempt again.
	Lost    []string `json:"lost"`
	Verdict *Verdict `json:"verdict"`
	Kill    bool     `json:"kill"`
}

// Verdict is why an attempt cannot succeed.
type Verdict struct {
	Blame   Blame       `json:"blame"`
	Failure job.Failure `json:"failure"`
	Code    int         `json:"code"`
}

// Interrupts reports whether the coordinator stopped the attempt, and no rank or node is at fault.
func (v *Verdict) Interrupts() bool { return v.Blame == BlameLimit || v.Blame == BlamePriority }

// Blame decides what a failed attempt costs its job.
type Blame uint8

// Who is to blame.
const (
	BlameJob      Blame = iota // costs a restart
	BlameNode                  // it was lost or left: requeued unless the job forbids that
	BlameNobody                // always requeued
	BlameUnknown               // requeued, to run alone
	BlameLimit                 // its time is up: never requeued
	BlamePriority              // preempted: requeued unless the job forbids that
)

// Node is a node as it last described itself.
type Node struct {
	ID    string        `json:"id"`
	Boot  string        `json:"boot"`
	Born  time.Duration `json:"born"`
	Node  job.Node      `json:"node"`
	Since time.Time     `json:"since"` // when it entered its state
	// Drained says who drained it and why, or is empty.
	Drained string `json:"drained"`
}

// State is what a coordinator starts from.
type State struct {
	Term  uint64
	Jobs  []*Job // by Seq
	Nodes []*Node
	Envs  map[string][]string // by job
	// Unpacked and Unremoved list the jobs that wait for PackJobs and RemoveJobs.
	Unpacked, Unremoved []string
}
