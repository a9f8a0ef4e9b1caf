package node

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/muster-gpu/muster/internal/wire"
)

const stoppedInterval = 2 * time.Second

// stall says why the attempt makes no progress, as far as one source knows. The empty text takes that back.
func (a *attempt) stall(source, text string) {
	a.mu.Lock()
	same := a.stalls[source] == text
	a.mu.Unlock()
	if same {
		return
	}
	a.update(func(r *wire.AttemptReport) {
		if a.stalls[source] = text; text == "" {
			delete(a.stalls, source)
		}
		r.Stall = wire.Clip(strings.Join(slices.Compact(slices.Sorted(maps.Values(a.stalls))), "; "), maxMessage)
	})
}

// noteStopped names a process that a signal or a debugger has stopped. Its peers would otherwise just hang.
func (a *attempt) noteStopped(pids []int) {
	for _, pid := range pids {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid)) // it may have exited
		if !strings.Contains(string(status), "\nState:\tT") {
			continue
		}
		name, _, _ := strings.Cut(strings.TrimPrefix(string(status), "Name:\t"), "\n")
		owner := ""
		for _, rank := range a.snapshot().Ranks {
			if descendsFrom(pid, rank.PID) {
				owner = fmt.Sprintf(" of rank %d", rank.Rank)
			}
		}
		a.stall("signal", fmt.Sprintf("process %d (%s)%s on node %s is stopped; SIGCONT resumes it", pid, name, owner, a.node.config.Name))
		return
	}
	a.stall("signal", "")
}
