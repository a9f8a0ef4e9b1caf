package core

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/muster-gpu/muster/internal/naming"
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
	switch reason := wire.Headline(strings.TrimSpace(request.Reason)); {
	case request.Undo:
		c.setDrained(n, "")
	case reason != "":
		c.setDrained(n, "drained by "+request.User+": "+reason)
	case n.Drained == "": // draining again only to wait keeps the reason
		c.setDrained(n, "drained by "+request.User)
	}
	return nil
}

func (c *Core) setDrained(n *nodeState, reason string) {
	n.Drained, n.health = reason, health{}
	c.pending.savedNodes[n], c.pending.reschedule = true, true
	c.noteDrain(n)
}

func (c *Core) findNode(name string) (*nodeState, error) {
	if n := c.nodes[name]; n != nil {
		return n, nil
	}
	return nil, &job.InvalidError{Err: fmt.Errorf("there is no node %q; %s", name, naming.Suggest(name, slices.Sorted(maps.Keys(c.nodes))))}
}
