package store

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-gpu/muster/internal/blob"
	"github.com/muster-gpu/muster/internal/codec"
	"github.com/muster-gpu/muster/internal/wire"
	"github.com/muster-gpu/muster/job"
)

// Format is the version of everything stored. It rises when an older program would misread the data.
const Format = 1

const (
	recordSubjects = "muster.record.>"
	termSubject    = "muster.record.term"
	jobPrefix      = "muster.record.job."
	nodePrefix     = "muster.record.node."
	envPrefix      = "muster.env."
)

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

func (v *Verdict) String() string {
	if v.Interrupts() {
		return v.Failure.Message
	}
	return v.Failure.String()
}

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
}

type record[T any] struct {
	Format int `json:"format"`
	Value  T   `json:"value"`
}

func encode[T any](value T) ([]byte, error) { return codec.Marshal(&record[T]{Format, value}) }

func decode[T any](msg *jetstream.RawStreamMsg) (value T, err error) {
	stored, err := codec.Unmarshal[record[T]](msg.Data)
	if err != nil {
		return value, fmt.Errorf("read %s: %w", msg.Subject, err)
	}
	if stored.Format > Format {
		return value, fmt.Errorf("read %s: it has format %d, and this muster reads up to %d; upgrade it", msg.Subject, stored.Format, Format)
	}
	return stored.Value, nil
}

func save[T any](ctx context.Context, stream *stream, subject string, value T) error {
	data, err := encode(value)
	if err == nil {
		err = stream.put(ctx, subject, data)
	}
	if err != nil {
		return fmt.Errorf("store %s: %w", subject, err)
	}
	return nil
}

// Load reads every record.
func (s *Store) Load(ctx context.Context) (*State, error) {
	state := &State{Envs: map[string][]string{}}
	err := s.records.each(ctx, recordSubjects, func(msg *jetstream.RawStreamMsg) (err error) {
		switch {
		case msg.Subject == termSubject:
			state.Term, err = decode[uint64](msg)
		case strings.HasPrefix(msg.Subject, jobPrefix):
			state.Jobs, err = appendDecoded(state.Jobs, msg)
		case strings.HasPrefix(msg.Subject, nodePrefix):
			state.Nodes, err = appendDecoded(state.Nodes, msg)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	slices.SortFunc(state.Jobs, func(a, b *Job) int { return cmp.Compare(a.Seq, b.Seq) })
	return state, s.envs.each(ctx, envPrefix+">", func(msg *jetstream.RawStreamMsg) (err error) {
		state.Envs[strings.TrimPrefix(msg.Subject, envPrefix)], err = decode[[]string](msg)
		return err
	})
}

func appendDecoded[T any](list []*T, msg *jetstream.RawStreamMsg) ([]*T, error) {
	value, err := decode[T](msg)
	return append(list, &value), err
}

// SaveTerm returns once the term is on disk, as do the other Save methods.
func (s *Store) SaveTerm(ctx context.Context, term uint64) error {
	return save(ctx, s.records, termSubject, term)
}

// SaveJob replaces a job's record.
func (s *Store) SaveJob(ctx context.Context, j *Job) error {
	return save(ctx, s.records, jobPrefix+j.Status.ID, j)
}

// SaveNode replaces a node's record.
func (s *Store) SaveNode(ctx context.Context, n *Node) error {
	return save(ctx, s.records, nodePrefix+n.Node.Name, n)
}

// SaveEnv keeps a job's environment until EraseEnv.
func (s *Store) SaveEnv(ctx context.Context, jobID string, env []string) error {
	return save(ctx, s.envs, envPrefix+jobID, env)
}

// EraseEnv overwrites a job's environment on disk, where a plain removal would only mark it.
func (s *Store) EraseEnv(ctx context.Context, jobID string) error {
	msg, err := s.envs.last(ctx, envPrefix+jobID)
	if msg == nil {
		return err
	}
	return s.envs.do(ctx, func(ctx context.Context, handle jetstream.Stream) error {
		return handle.SecureDeleteMsg(ctx, msg.Sequence)
	})
}

// ForgetJob removes a job and its log, and those of its elements.
func (s *Store) ForgetJob(ctx context.Context, jobID string) error {
	// The job's own record goes last, so that what a crash leaves is found again.
	for _, ids := range []string{jobID + ".*", jobID} {
		if err := s.logs.purge(ctx, logPrefix+ids); err != nil {
			return err
		}
		if err := s.records.purge(ctx, jobPrefix+ids); err != nil {
			return err
		}
	}
	return nil
}

// ForgetNode removes a node.
func (s *Store) ForgetNode(ctx context.Context, name string) error {
	return s.records.purge(ctx, nodePrefix+name)
}
