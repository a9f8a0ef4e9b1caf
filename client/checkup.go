package client

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/muster-gpu/muster/internal/wire"
	"github.com/muster-gpu/muster/job"
)

// beaconPatience is how long a node that is alive may take over a request that needs no work.
const beaconPatience = 5 * time.Second

// Checkups has each of the nodes check its host, and connect to the others. It does not
// go through the queue, and returns within a minute. A node's silence is its Checkup's Err.
func (c *Client) Checkups(ctx context.Context, nodes []string) ([]job.Checkup, error) {
	checkups, beacons := make([]job.Checkup, len(nodes)), make([]*wire.Beacon, len(nodes))
	for _, node := range nodes {
		if !wire.ValidName(node) {
			return nil, &job.InvalidError{Err: fmt.Errorf("%q cannot be a node's name", node)}
		}
	}
	var group sync.WaitGroup
	for i, node := range nodes {
		group.Go(func() { checkups[i], beacons[i] = c.lightBeacon(ctx, node) })
	}
	group.Wait()
	var lit wire.Beacons
	for _, beacon := range beacons {
		if beacon != nil {
			lit.Beacons = append(lit.Beacons, *beacon)
		}
	}
	for i := range checkups {
		if beacons[i] != nil {
			group.Go(func() { c.examine(ctx, &checkups[i], &lit) })
		}
	}
	group.Wait()
	return checkups, context.Cause(ctx)
}

func (c *Client) lightBeacon(ctx context.Context, node string) (job.Checkup, *wire.Beacon) {
	ctx, cancel := context.WithTimeout(ctx, beaconPatience)
	defer cancel()
	asked := time.Now()
	beacon, err := wire.BeaconOn(node).Call(ctx, c.control, &wire.Empty{})
	if err != nil {
		return job.Checkup{Node: node, Err: err}, nil
	}
	doubt := time.Since(asked) / 2
	return job.Checkup{Node: node, Address: beacon.Address, ClockAhead: beacon.Now.Sub(asked.Add(doubt)), ClockDoubt: doubt}, beacon
}

func (c *Client) examine(ctx context.Context, checkup *job.Checkup, beacons *wire.Beacons) {
	ctx, cancel := context.WithTimeout(ctx, wire.CheckupTime)
	defer cancel()
	var reaching sync.WaitGroup
	var reachErr error
	reaching.Go(func() {
		var unreached *wire.Unreached
		if unreached, reachErr = wire.ReachFrom(checkup.Node).Call(ctx, c.control, beacons); reachErr == nil {
			checkup.Unreached = unreached.Why
		}
	})
	found, err := wire.ExamineOn(checkup.Node).Call(ctx, c.control, &wire.Empty{})
	if reaching.Wait(); err == nil {
		checkup.Findings = found.Findings
	}
	checkup.Err = cmp.Or(err, reachErr)
}
