package store

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-gpu/muster/internal/codec"
)

const (
	recordSubjects = "muster.record.>"
	jobPrefix      = "muster.record.job."
	nodePrefix     = "muster.record.node."
	envPrefix      = "muster.env."
)

type record[T any] struct {
	Format int `json:"format"`
	Value  T   `json:"value"`
}

// env is a job's environment. It lives in a stream that the lease does not cover, so it carries its writer's term.
type env struct {
	Term uint64   `json:"term"`
	Vars []string `json:"vars"`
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

// Load reads every record. It leaves Term to the caller.
func (s *Store) Load(ctx context.Context) (*State, error) {
	jobs := newJobSet()
	err := cmp.Or(s.records.each(ctx, jobPrefix+">", jobs.add), s.records.each(ctx, forgottenSubject, jobs.add))
	state := jobs.state()
	state.Envs = map[string][]string{}
	err = cmp.Or(err, s.records.each(ctx, nodePrefix+">", func(msg *jetstream.RawStreamMsg) error {
		node, err := decode[Node](msg)
		state.Nodes = append(state.Nodes, &node)
		return err
	}))
	err = cmp.Or(err, s.envs.each(ctx, envPrefix+">", func(msg *jetstream.RawStreamMsg) error {
		stored, err := decode[env](msg)
		state.Envs[strings.TrimPrefix(msg.Subject, envPrefix)] = stored.Vars
		return err
	}))
	return state, err
}

// SaveJob replaces a job's record. It returns once that is on disk, as do the other Save methods.
func (l *Lease) SaveJob(ctx context.Context, j *Job) error {
	return fenced(ctx, l, jobPrefix+j.Status.ID, j)
}

// SaveNode replaces a node's record.
func (l *Lease) SaveNode(ctx context.Context, n *Node) error {
	return fenced(ctx, l, nodePrefix+n.Node.Name, n)
}

// SaveEnv keeps a job's environment until EraseEnv. It never replaces one of a later term.
func (l *Lease) SaveEnv(ctx context.Context, jobID string, vars []string) error {
	data, err := encode(env{l.Term, vars})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 2*firstWriteTimeout)
	defer cancel()
	put := func(replacing uint64) error {
		return l.store.envs.put(ctx, envPrefix+jobID, data, jetstream.WithExpectLastSequencePerSubject(replacing))
	}
	if err = put(0); err == nil {
		return nil
	}
	other, _ := l.store.envs.last(ctx, envPrefix+jobID)
	if other == nil {
		return fmt.Errorf("store the environment of job %s: %w", jobID, err)
	}
	if stored, _ := decode[env](other); stored.Term > l.Term {
		return ErrDeposed
	}
	return put(other.Sequence)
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

// ForgetNode removes a node. If a crash brings its record back, it is found lost and forgotten again.
func (s *Store) ForgetNode(ctx context.Context, name string) error {
	return s.records.purge(ctx, nodePrefix+name)
}
