package node

import (
	"context"
	"fmt"
	"time"

	"github.com/muster-gpu/muster/cmd/internal/supervise"
	"github.com/muster-gpu/muster/internal/bytesize"
	"github.com/muster-gpu/muster/internal/wire"
)

const (
	enforceInterval = 500 * time.Millisecond
	// A job must be over its share in this many readings in a row, so that a brief peak is forgiven.
	overReadings = 3
)

// watchProcesses names stopped processes, and kills the attempt if it stays over the
// memory that the job asked for, until stop is called.
func (a *attempt) watchProcesses(supervisor *supervise.Supervisor) (stop func()) {
	interval := enforceInterval
	if spec := a.spec(); spec.Memory == 0 && spec.GPUMemory == 0 {
		interval = stoppedInterval
	}
	ctx, cancel := context.WithCancel(a.wanted)
	a.node.tasks.Go(func() {
		ticker := time.NewTicker(interval)
		defer ticker.Stop()
		for over := 0; ; {
			select {
			case <-ctx.Done():
				return
			case <-ticker.C:
			}
			pids := supervisor.Pids()
			a.noteStopped(pids)
			excess := a.excess(pids)
			if over++; excess == "" {
				over = 0
			} else if over == overReadings {
				// With no grace: others may be short of that memory already.
				a.fault(a.member.FirstRank, excess)
				a.aim(wire.Kill)
				return
			}
		}
	})
	return cancel
}

// excess says how the processes exceed the job's share, or returns "".
func (a *attempt) excess(pids []int) string {
	spec, grant := a.spec(), a.member.Grant
	if spec.Memory > 0 {
		if held := hostMemoryOver(pids, grant.Memory); held > grant.Memory {
			return fmt.Sprintf("the job's processes on this node held %s of memory, and its share is %s; raise --memory",
				bytesize.Format(held), bytesize.Format(grant.Memory))
		}
	}
	if spec.GPUMemory == 0 || a.node.monitor == nil {
		return ""
	}
	for _, gpu := range grant.GPUs {
		usage, _ := a.node.monitor.Usage(gpu.UUID) // what cannot be read is not held against the job
		var held int64
		for _, pid := range pids {
			held += usage.ByPID[pid]
		}
		if held > gpu.Memory {
			return fmt.Sprintf("the job's processes held %s of GPU %s, and its share is %s; raise --gpu-memory",
				bytesize.Format(held), gpu.UUID, bytesize.Format(gpu.Memory))
		}
	}
	return ""
}

// hostMemoryOver returns the processes' memory, less file pages, which the kernel can take back.
// Pages that they share are counted once, but that is slow to find out, so it is done only above limit.
func hostMemoryOver(pids []int, limit int64) int64 {
	rough := sumKilobytes(pids, "status", "RssAnon:", "RssShmem:")
	if rough <= limit {
		return rough
	}
	if exact := sumKilobytes(pids, "smaps_rollup", "Pss_Anon:", "Pss_Shmem:"); exact > 0 {
		return exact
	}
	return rough // the kernel is too old to say
}
