package node

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/muster-gpu/muster/cmd/internal/doctor"
	"github.com/muster-gpu/muster/cmd/internal/node/account"
	"github.com/muster-gpu/muster/cmd/internal/node/worker"
	"github.com/muster-gpu/muster/internal/wire"
)

const checkupsAtOnce = 32

// serveCheckups answers `muster doctor`.
func (n *Node) serveCheckups() error {
	name, slots := n.config.Name, make(chan struct{}, checkupsAtOnce)
	beacon := &doctor.Beacon{IP: n.network.ip.String(), Ports: n.config.Ports}
	n.onClose(beacon.Close)
	host := doctor.Host{DataDir: n.dir.Path, Env: n.environment().Worker(), IsNode: true, Isolation: n.isolation(), LeftOut: doctor.JudgeLeftOut(n.config.LeftOut)}
	for _, gpu := range n.config.GPUs {
		host.GPUs = append(host.GPUs, gpu.UUID)
	}
	var examining singleflight.Group
	return errors.Join(
		serveCheckup(n, slots, wire.BeaconOn(name), func(context.Context, *wire.Empty) (*wire.Beacon, error) {
			address, greeting, err := beacon.Light(wire.CheckupTime)
			return &wire.Beacon{Node: name, Address: address, Greeting: greeting, Now: time.Now()}, err
		}),
		serveCheckup(n, slots, wire.ReachFrom(name), func(ctx context.Context, asked *wire.Beacons) (*wire.Unreached, error) {
			return &wire.Unreached{Why: doctor.Reach(ctx, name, asked.Beacons)}, nil
		}),
		serveCheckup(n, slots, wire.ExamineOn(name), func(ctx context.Context, _ *wire.Empty) (*wire.Findings, error) {
			// CUDA ignores the GPUs that follow a lost one, so those that are out of service come last.
			host, usable := host, n.usableGPUs()
			others := slices.DeleteFunc(slices.Clone(host.GPUs), func(uuid string) bool { return slices.Contains(usable, uuid) })
			host.Env = append(slices.Clip(host.Env), worker.Showing(append(usable, others...)))
			found, err, _ := examining.Do("", func() (any, error) { return &wire.Findings{Findings: doctor.Examine(ctx, host)}, nil })
			return found.(*wire.Findings), err
		}),
	)
}

func serveCheckup[Q, A any](n *Node, slots chan struct{}, method wire.Method[Q, A], handle handler[Q, A]) error {
	return serveAdmitted(n, slots, method, wire.CheckupTime, func(*Q) (context.Context, handler[Q, A]) {
		if n.leaving || n.ctx.Err() != nil { // Close sets leaving before it waits for the tasks
			return nil, nil
		}
		return n.ctx, handle
	})
}

// isolation describes to the doctor how the node keeps jobs apart.
func (n *Node) isolation() *doctor.Isolation {
	text := func(err error) string {
		if err == nil {
			return ""
		}
		return err.Error()
	}
	i := &doctor.Isolation{
		Account: n.offer.Account, AdminOnly: n.offer.AdminOnly,
		Cgroup: n.cgroups.Parent(), NoMemory: text(n.cgroups.NoMemory), NoGPUFilter: text(n.cgroups.NoGPUFilter),
	}
	if n.config.runsAsOwner() {
		const nobody = 65534
		i.Closed = text((&account.Account{Name: "nobody", UID: nobody, GID: nobody}).CanEnter(filepath.Dir(n.dir.Path)))
	}
	return i
}
