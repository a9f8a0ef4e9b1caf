package node

import (
	"errors"
	"time"

	"github.com/muster-gpu/muster/cmd/internal/hang"
	"github.com/muster-gpu/muster/cmd/internal/inventory"
	"github.com/muster-gpu/muster/cmd/internal/node/folder"
	"github.com/muster-gpu/muster/cmd/internal/node/health"
)

// A new daemon learns here of the GPUs that failed before it started. NVML would not tell it: an Xid is reported only once,
// and a GPU that is lost is left out of the node, and so is not watched.

const outagesFile = "outages"

// outages are the GPUs that are out of service, and the recent faults of all. They include GPUs that the node does not offer just now.
type outages struct {
	ID string `json:"id"` // the node's, which changes when a reboot of the host resets its GPUs
	health.Saved
}

func (n *Node) saveOutages() {
	n.savingOutages.Lock()
	defer n.savingOutages.Unlock()
	saved := outages{n.id, n.health.Save()}
	if err := folder.Save(n.dir.Path, outagesFile, &saved); err != nil {
		n.config.Log.Warn("cannot store which GPUs are out of service, so a restart would offer them untested", "error", err)
	}
}

// loadOutages keeps the GPUs that the last daemon took out of service from jobs, until they have passed a test.
func (n *Node) loadOutages() {
	saved, err := folder.Load[outages](n.dir.Path, outagesFile)
	if err == nil && saved.ID == n.id {
		n.health.Restore(time.Now(), saved.Saved)
	}
}

// PrepareReload stores the faults that the next daemon could not learn of. It fails if that one would hang at its start, and so lose the jobs.
func (n *Node) PrepareReload() error {
	if len(n.config.GPUs) == 0 {
		return nil
	}
	// A daemon that starts asks about every GPU, also those that it does not offer.
	if !hang.ReturnsWithin(serviceTimeout, func() { _, _ = inventory.Order() }) {
		return errors.New("NVML hangs on one of the host's GPUs")
	}
	n.look(n.config.GPUs...)
	return nil
}

// lostGPU returns the UUID of one that a resumed attempt has, and that this daemon has left out because it is lost. Otherwise it returns "".
func (a *attempt) lostGPU() string {
	for _, gpu := range a.group.Grant.GPUs {
		if _, offered := a.node.findGPU(gpu.UUID); offered {
			continue
		}
		var read []inventory.Health
		if hang.ReturnsWithin(serviceTimeout, func() { _, read, _ = inventory.ReadHealth([]string{gpu.UUID}) }) && len(read) > 0 && read[0].Lost != nil {
			return gpu.UUID
		}
	}
	return ""
}
