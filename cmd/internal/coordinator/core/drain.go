package core

import (
	"errors"
	"strings"
	"time"

	"github.com/muster-gpu/muster/internal/naming"
	"github.com/muster-gpu/muster/internal/wire"
)

// Drain keeps new jobs off a node, or lets them on again. It holds for the name, whichever boot has it.
func (c *Core) Drain(now time.Time, request *wire.DrainRequest) error {
	c.now = now
	n, err := c.findNode(request.Node)
	if err != nil {
		return err
	}
	if !naming.ValidUser(request.User) {
		return errors.New("the request names no user")
	}
	reason := wire.Headline(strings.TrimSpace(request.Reason))
	switch {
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
	c.pending.ordered[n] = true // The node must hear of a drain even if an undrain follows at once, since it then tests its GPUs.
	c.noteDrain(n)
}
