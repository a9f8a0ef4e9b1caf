package collective

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/muster-gpu/muster/collective/internal/call"
	"github.com/muster-gpu/muster/collective/internal/gpu"
	"github.com/muster-gpu/muster/internal/naming"
	"github.com/muster-gpu/muster/internal/rendezvous"
)

const (
	// verdictWait is how long a rank that has lost a peer waits for its node to say why.
	// The peer's end is then on record before this rank's, so the job blames the right one.
	verdictWait = time.Second
	// exitWait takes its place if the peer has closed its communicator, after which its program may take a while to exit.
	exitWait = 4 * time.Second
)

// Reach returns nil if a rank can still take part in calls, and otherwise why not: it has left, or the communicator is broken.
// It does not wait, and may be used while a call is under way.
func (c *Comm) Reach(rank int) error {
	if c.unset() {
		return errNoComm
	}
	if err := c.state.checkRank("peer", rank); err != nil {
		return err
	}
	return cmp.Or(c.state.audit.Err(), c.state.audit.Gone(rank))
}

// outcome breaks the communicator unless err is nil, and returns the best account of why.
func (c *communicator) outcome(ctx context.Context, during string, err error) error {
	if err == nil {
		return nil
	}
	if c.failure == nil {
		if ctx.Err() != nil || errors.Is(c.audit.Err(), ErrClosed) {
			c.member.giveUp()
		}
		err = call.Explain(ctx, err)
		lost, isPeer := errors.AsType[*PeerError](err)
		if isPeer && c.audit.Gone(lost.Rank) == nil || errors.Is(err, gpu.ErrNetwork) {
			c.audit.AwaitReason()
		}
		if isPeer {
			err = cmp.Or(c.audit.Gone(lost.Rank), err) // That says more than a refused connection.
		}
		err = c.audit.Fail(err)
		if c.gpu != nil {
			c.gpu.Reclaim()
		}
		c.failure = fmt.Errorf("rank %d: %s: %w%s", c.rank, during, c.verdict(during, err), c.numbering())
	}
	return c.failure
}

// numbering returns a suffix for errors that lists the ranks' numbers in the job, if those differ from theirs here.
func (c *communicator) numbering() string {
	if slices.IsSorted(c.ranks) && c.ranks[len(c.ranks)-1] == len(c.ranks)-1 {
		return ""
	}
	return fmt.Sprintf(" (in the communicator of the job's %s)", naming.Ranks(c.ranks))
}

// verdict prefers the node's account of a lost peer to what a transport made of it.
func (c *communicator) verdict(during string, err error) error {
	lost, isPeer := errors.AsType[*PeerError](err)
	if !isPeer && !errors.Is(err, gpu.ErrNetwork) {
		return err
	}
	wait := verdictWait
	if isPeer && c.audit.Gone(lost.Rank) != nil {
		wait = exitWait
	}
	ctx, cancel := context.WithCancelCause(context.Background())
	defer time.AfterFunc(wait, func() { cancel(err) }).Stop()
	defer c.member.watch(func(ending rendezvous.Ending) {
		switch rank := slices.Index(c.ranks, ending.Rank); {
		case rank >= 0 && rank != c.rank && ending.Cause != "":
			cancel(&PeerError{Rank: rank, Cause: ending.Cause})
		case rank == c.rank:
			cancel(err)
		case isPeer && rank == lost.Rank:
			cancel(errLeftEarly)
		}
	})()
	<-ctx.Done()
	if cause := context.Cause(ctx); !errors.Is(cause, errLeftEarly) {
		return cause
	}
	// The peer exited with 0, so the job would blame this rank's failure unless it is told otherwise.
	if session := c.member.session; !session.Gang.Recover {
		session.Fault(c.ranks[lost.Rank], fmt.Sprintf("exited with code 0 while rank %d still needed it (%s)", session.Rank, during))
	}
	return err
}

var errLeftEarly = errors.New("the peer exited with code 0")

// giveUp tells the node that this rank has abandoned a call, so that the job is not failed because its ranks' calls differ in number.
func (m *member) giveUp() {
	m.mu.Lock() // its communicators may fail at the same time
	defer m.mu.Unlock()
	m.session.GiveUp()
}
