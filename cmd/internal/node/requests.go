package node

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/muster-gpu/muster/internal/wire"
)

const (
	// longPoll is how long a request waits for something to say. Its caller then asks again.
	longPoll       = time.Second
	requestsAtOnce = 8192
	// rememberedSignals is far more than can be on their way at once.
	rememberedSignals = 256
)

// serveRequests answers other nodes and clients about the attempts that run here.
func (n *Node) serveRequests() error {
	slots := make(chan struct{}, requestsAtOnce)
	return errors.Join(
		serve(n, slots, wire.LookupOn(n.boot), func(r *wire.Lookup) wire.AttemptID { return r.Attempt }, (*attempt).answerLookup),
		serve(n, slots, wire.SignalOn(n.boot), func(r *wire.Signal) wire.AttemptID { return r.Attempt }, (*attempt).signal),
		serve(n, slots, wire.InputOn(n.boot), func(r *wire.Input) wire.AttemptID { return r.Attempt }, (*attempt).feed),
		serve(n, slots, wire.ExecOn(n.boot), func(r *wire.Exec) wire.AttemptID { return r.Attempt }, (*attempt).exec),
		n.serveCheckups(),
	)
}

// serve answers requests about an attempt, for as long as it runs here.
func serve[Q, A any](n *Node, slots chan struct{}, method wire.Method[Q, A], attemptOf func(*Q) wire.AttemptID,
	handle func(*attempt, context.Context, *Q) (*A, error),
) error {
	return serveAdmitted(n, slots, method, longPoll, func(request *Q) (context.Context, handler[Q, A]) {
		a := n.attempts[attemptOf(request)]
		if a == nil { // one that is there is itself a task
			return nil, nil
		}
		return a.wanted, func(ctx context.Context, request *Q) (*A, error) { return handle(a, ctx, request) }
	})
}

type handler[Q, A any] func(context.Context, *Q) (*A, error)

// serveAdmitted gives each request a goroutine, and a context that ends after limit. admit runs under
// the node's lock. It refuses with a nil handler, as it must if the node's tasks may have ended.
func serveAdmitted[Q, A any](n *Node, slots chan struct{}, method wire.Method[Q, A], limit time.Duration,
	admit func(*Q) (context.Context, handler[Q, A]),
) error {
	_, err := method.Serve(n.control, func(request *Q, reply wire.Reply[A]) {
		n.mu.Lock()
		defer n.mu.Unlock()
		parent, handle := admit(request)
		if handle == nil || len(slots) == cap(slots) {
			reply(nil, wire.ErrNotNow)
			return
		}
		slots <- struct{}{}
		n.tasks.Go(func() {
			ctx, cancel := context.WithTimeout(parent, limit)
			defer cancel()
			reply(handle(ctx, request))
			<-slots
		})
	})
	return err
}

// processes waits until the attempt's ranks have been started as processes.
func (a *attempt) processes(ctx context.Context) (*processes, error) {
	select {
	case <-a.launched:
		return a.running, nil
	case <-ctx.Done():
		return nil, wire.ErrNotNow
	}
}

func (a *attempt) signal(ctx context.Context, request *wire.Signal) (*wire.Empty, error) {
	p, err := a.processes(ctx)
	if err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if !slices.Contains(p.signalled, request.Nonce) {
		p.signalled = append(p.signalled[max(len(p.signalled)-rememberedSignals, 0):], request.Nonce)
		p.supervisor.Signal(syscall.Signal(request.Number))
	}
	return &wire.Empty{}, nil
}

func (a *attempt) feed(ctx context.Context, request *wire.Input) (*wire.InputTaken, error) {
	p, err := a.processes(ctx)
	if err != nil {
		return nil, err
	}
	if request.Session == "" {
		if p.input == nil {
			return nil, fmt.Errorf("job %s takes no input", a.id.Job)
		}
		return p.input.take(request), nil
	}
	p.mu.Lock()
	s := p.sessions[request.Session]
	p.mu.Unlock()
	if s == nil {
		return nil, wire.ErrNotNow
	}
	s.idle.Reset(sessionTimeout)
	return s.input.take(request), nil
}
