package node

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/muster-gpu/muster/cmd/internal/rank"
	"github.com/muster-gpu/muster/cmd/internal/supervise"
	"github.com/muster-gpu/muster/internal/rendezvous"
	"github.com/muster-gpu/muster/internal/wire"
)

const (
	// maxSessions counts ended ones too: they are remembered, so that a late request starts nothing twice.
	maxSessions = 10_000
	// sessionTimeout ends a session whose client has gone.
	sessionTimeout = 30 * time.Second
	// maxUnread chunks, of at most 32 KiB each, hold up a command whose client is slow.
	maxUnread = 16
)

// session is a command that `muster exec` runs beside a rank. It ends with the attempt at the latest.
type session struct {
	supervisor *supervise.Supervisor
	input      *input
	idle       *time.Timer
	ended      chan struct{}
	changed    wakeup

	mu        sync.Mutex
	room      *sync.Cond
	first     int // the number of unread[0]
	unread    []wire.ExecChunk
	abandoned bool
	exit      *wire.RankExit
}

func (a *attempt) exec(ctx context.Context, request *wire.Exec) (*wire.ExecProgress, error) {
	p, err := a.processes(ctx)
	if err != nil {
		return nil, err
	}
	s, err := a.sessionFor(p, request)
	if err != nil {
		return nil, err
	}
	if s.idle.Reset(sessionTimeout); request.Kill {
		s.abandon()
	}
	for {
		progress := s.progress(request.Read)
		if len(progress.Chunks) > 0 || progress.Exit != nil {
			return progress, nil
		}
		select {
		case <-s.changed:
		case <-ctx.Done():
			return progress, nil
		}
	}
}

func (a *attempt) sessionFor(p *processes, request *wire.Exec) (s *session, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch s = p.sessions[request.Session]; {
	case s != nil:
		return s, nil
	case p.over || request.Kill:
		return nil, fmt.Errorf("job %s has ended on node %s", a.id.Job, a.node.config.Name)
	case !a.member.Holds(request.Rank) || request.Session == "":
		return nil, errors.New("the request is malformed")
	case len(p.sessions) >= maxSessions:
		return nil, fmt.Errorf("one attempt takes at most %d commands on a node", maxSessions)
	}
	env := a.rankEnvironment(request.Rank - a.member.FirstRank)
	delete(env, rendezvous.EnvAddress) // it must not pass for the rank
	if request.Terminal != "" {
		env["TERM"] = request.Terminal
	}
	if s, err = startSession(&a.node.supervisors, supervise.Process{Args: request.Command, Env: env.list(), Dir: a.workDir()}, request.Terminal != ""); err == nil {
		p.sessions[request.Session] = s
	}
	return s, err
}

func startSession(pool *supervise.Pool, process supervise.Process, terminal bool) (_ *session, err error) {
	s := &session{ended: make(chan struct{}), changed: newWakeup()}
	s.room = sync.NewCond(&s.mu)
	if s.input, err = newInput(terminal); err != nil {
		return nil, err
	}
	s.input.attach(&process)
	if s.supervisor, err = pool.Start([]supervise.Process{process}, time.Second, s); err != nil {
		s.input.close()
		return nil, err
	}
	s.input.started()
	s.idle = time.AfterFunc(sessionTimeout, s.abandon)
	go func() {
		_ = s.supervisor.Wait() // a failure is also in the exit
		s.input.close()
		close(s.ended)
		s.changed.fire()
	}()
	return s, nil
}

// abandon kills the command, and drops output for which there is no room.
func (s *session) abandon() {
	s.supervisor.Kill()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.abandoned = true
	s.room.Broadcast()
}

// progress forgets the chunks before read, and returns the others.
func (s *session) progress(read int) *wire.ExecProgress {
	s.mu.Lock()
	defer s.mu.Unlock()
	done := min(max(read-s.first, 0), len(s.unread))
	s.first, s.unread = s.first+done, slices.Delete(s.unread, 0, done)
	s.room.Broadcast()
	progress := &wire.ExecProgress{Chunks: slices.Clone(s.unread)}
	select {
	case <-s.ended:
		progress.Exit = s.exit
	default:
	}
	return progress
}

func (s *session) Started(int, int) {}

func (s *session) Output(_ int, stream rank.Stream, data []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.unread) >= maxUnread {
		if s.abandoned {
			return
		}
		s.room.Wait()
	}
	s.unread = append(s.unread, wire.ExecChunk{Stderr: stream == rank.Stderr, Data: slices.Clone(data)})
	s.changed.fire()
}

func (s *session) Exited(_ int, exit rank.Exit) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.exit = &wire.RankExit{Code: exit.Code, Message: exit.Message}
}
