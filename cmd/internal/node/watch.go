package node

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/muster-gpu/muster/cmd/internal/node/uptime"
	"github.com/muster-gpu/muster/internal/units"
	"github.com/muster-gpu/muster/internal/wire"
	"github.com/muster-gpu/muster/job"
)

const (
	// A reading walks all of /proc, so a job with no limit on its memory is read less often.
	memoryInterval  = 500 * time.Millisecond
	stoppedInterval = 2 * time.Second
	// A job must be over its share in this many readings in a row, so that a brief peak is forgiven.
	overReadings = 3
)

// watcher looks at an attempt's processes from time to time.
type watcher struct{ *attempt }

// run names stopped processes, and kills the attempt if it stays over the memory that the job asked for.
func (w watcher) run(ctx context.Context) {
	interval := memoryInterval
	if w.group.Work.Memory == 0 && w.group.Work.GPUMemory == 0 {
		interval = stoppedInterval
	}
	for over := 0; sleep(ctx, interval) && w.node.ctx.Err() == nil; {
		pids := w.pids()
		still, paused := w.holdsStill(), w.mayBePaused()
		stopped, excess := w.stopped(pids), w.excess(pids)
		if still || w.holdsStill() { // it may have its GPU memory on the host
			stopped, excess = "", ""
		}
		if paused || w.mayBePaused() {
			stopped = ""
		}
		w.recorder.stall("signal", stopped)
		over++
		if excess == "" {
			over = 0
		} else if over == overReadings {
			w.recorder.Fault(job.FailureMemory, w.group.FirstRank, excess)
			w.advance(wire.Kill) // with no grace: others may be short of that memory already
			return
		}
	}
}

// mayBePaused reports whether it may be the supervisor that has stopped the processes.
func (w watcher) mayBePaused() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.paused || uptime.Now() >= w.directive.LeaseEnd
}

// stopped names a process that a signal or a debugger has stopped, or returns "". Its peers would otherwise just hang.
func (w watcher) stopped(pids []int) string {
	for _, pid := range pids {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid)) // it may have exited
		if !strings.Contains(string(status), "\nState:\tT") {
			continue
		}
		name, _, _ := strings.Cut(strings.TrimPrefix(string(status), "Name:\t"), "\n")
		owner := ""
		for _, r := range w.recorder.snapshot().Ranks {
			if descendsFrom(pid, r.PID) {
				owner = fmt.Sprintf(" of rank %d", r.Rank)
			}
		}
		return fmt.Sprintf("process %d (%s)%s on node %s is stopped; SIGCONT resumes it", pid, name, owner, w.group.Grant.Node)
	}
	return ""
}

// excess says how the processes exceed the job's share, or returns "".
func (w watcher) excess(pids []int) string {
	asked, grant := w.group.Work.Resources, w.group.Grant
	if asked.Memory > 0 {
		if held := hostMemoryOver(pids, grant.Memory); held > grant.Memory {
			more, less := units.FormatApart(held, grant.Memory)
			return fmt.Sprintf("the job's processes on this node held %s of memory, and its share is %s; raise --memory", more, less)
		}
	}
	if asked.GPUMemory == 0 || w.node.monitor == nil {
		return ""
	}
	for _, gpu := range grant.GPUs {
		usage, _ := w.node.monitor.Usage(gpu.UUID) // what cannot be read is not held against the job
		var held int64
		for _, pid := range pids {
			held += usage.ByPID[pid]
		}
		if held > gpu.Memory {
			more, less := units.FormatApart(held, gpu.Memory)
			return fmt.Sprintf("the job's processes held %s of GPU %s, and its share is %s; raise --gpu-memory", more, gpu.UUID, less)
		}
	}
	return ""
}

// hostMemoryOver returns the processes' memory, less file pages, which the kernel can take back.
// Pages that they share are counted once, but that is slow to find out, so it is done only above limit.
func hostMemoryOver(pids []int, limit int64) int64 {
	rough := roughMemory(pids)
	if rough <= limit {
		return rough
	}
	if exact := sumKilobytes(pids, "smaps_rollup", "Pss_Anon:", "Pss_Shmem:"); exact > 0 {
		return exact
	}
	return rough // the kernel is too old to say
}

// roughMemory counts a page for each process that has it.
func roughMemory(pids []int) int64 { return sumKilobytes(pids, "status", "RssAnon:", "RssShmem:") }

// sleep reports whether the time passed before ctx ended.
func sleep(ctx context.Context, duration time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(duration):
		return true
	}
}
