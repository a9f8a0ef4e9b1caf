package core

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/muster-gpu/muster/internal/wire"
	"github.com/muster-gpu/muster/job"
)

// Drain keeps new jobs off a node, or lets them on again. It holds for the name, whichever boot has it.
func (c *Core) Drain(now time.Time, request *wire.Drainage) error {
	c.now = now
	n, err := c.findNode(request.Node)
	if err != nil {
		return err
	}
	if !wire.ValidUser(request.User) {
		return errors.New("the request names no user")
	}
	if request.Undo {
		n.Drained = ""
		c.note(fmt.Sprintf("node %s is undrained by %s", n.name(), request.User))
	} else {
		// Draining again only to wait must not wipe out the reason.
		if reason := wire.Headline(strings.TrimSpace(request.Reason)); reason != "" {
			n.Drained = "drained by " + request.User + ": " + reason
		} else if n.Drained == "" {
			n.Drained = "drained by " + request.User
		}
		c.note(fmt.Sprintf("node %s is %s", n.name(), n.Drained))
	}
	c.pending.savedNodes[n], c.pending.reschedule = true, true
	return nil
}

func (c *Core) findNode(name string) (*nodeState, error) {
	if n := c.nodes[name]; n != nil {
		return n, nil
	}
	return nil, &job.InvalidError{Err: fmt.Errorf("there is no node %q; `muster nodes` lists them", name)}
}
