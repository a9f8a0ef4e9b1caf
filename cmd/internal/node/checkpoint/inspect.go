package checkpoint

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/muster-gpu/muster/cmd/internal/node/reaper"
	"github.com/muster-gpu/muster/internal/rendezvous"
)

// What a process has mapped shows what it does with its GPU, whichever language it is in and however its libraries are linked.
const (
	// Every NCCL communicator maps such a file for its proxy, from NCCL 2.12 on. It does not show how many ranks there are.
	ncclFiles = "/dev/shm/nccl-"
	// Processes that share CUDA events map the same such file. PyTorch shares one with each tensor that it sends to another process.
	sharedEventFiles = "/dev/shm/cuda.shm."
	// Muster's own collectives share memory without events, so they map this file to say so.
	ipcMarker = "/memfd:" + rendezvous.IPCMarker
	// Managed memory is a mapping of this device. So are a few MiB of every context, which is why mostUnmanaged is allowed for.
	managedDevice = "/dev/nvidia-uvm"
	mostUnmanaged = 128 << 20
	// Every context maps this device.
	controlDevice = "/dev/nvidiactl"
)

// Inspect says why moving the processes' GPU memory could break them, or returns nil.
func (p Processes) Inspect() error { return p.inspect(readMappings) }

func (p Processes) inspect(read func(pid int) (mappings, error)) error {
	sharers := map[string]int{}
	for _, pid := range p.PIDs {
		if state := stateOf(pid); state == 'T' || state == 't' {
			return fmt.Errorf("process %d is stopped, by a signal or a debugger, so the driver cannot move its GPU memory", pid)
		}
		mapped, err := read(pid)
		if err != nil {
			return err
		}
		if mapped[managedDevice] > mostUnmanaged {
			return fmt.Errorf("process %d uses managed memory, which the driver cannot move", pid)
		}
		if mapped[ipcMarker] > 0 {
			return fmt.Errorf("process %d shares GPU memory with other ranks through CUDA IPC, which the driver cannot move", pid)
		}
		for path := range mapped {
			switch other := sharers[path]; {
			case p.HavePeers && strings.HasPrefix(path, ncclFiles):
				return fmt.Errorf("process %d has an NCCL communicator, and one with several ranks would not survive it", pid)
			case other != 0:
				return fmt.Errorf("processes %d and %d share GPU memory through CUDA IPC, which the driver cannot move", other, pid)
			case strings.HasPrefix(path, sharedEventFiles):
				sharers[path] = pid
			}
		}
	}
	return nil
}

// MayUseGPU reports whether any of the processes could have a CUDA context.
func MayUseGPU(pids []int) bool {
	return slices.ContainsFunc(pids, func(pid int) bool {
		mapped, err := readMappings(pid)
		return err != nil || mapped[controlDevice] > 0
	})
}

// mappings holds how many bytes of each file a process has mapped.
type mappings map[string]uint64

// readMappings finds none for a process that has ended.
func readMappings(pid int) (mappings, error) {
	if process, _ := reaper.Identify(pid); stateOf(pid) == 'Z' && process.Alive() { // /proc then shows no mappings
		return nil, fmt.Errorf("the node cannot see what process %d does with its GPU, since its main thread has ended", pid)
	}
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid))
	if err != nil && !hasEnded(pid) {
		return nil, fmt.Errorf("the node cannot see what process %d does with its GPU: %w", pid, err)
	}
	return parseMappings(string(text)), nil
}

func parseMappings(text string) mappings {
	const pathField = 5
	mapped := mappings{}
	for line := range strings.Lines(text) {
		var from, to uint64
		if fields := strings.Fields(line); len(fields) > pathField {
			if _, err := fmt.Sscanf(fields[0], "%x-%x", &from, &to); err == nil {
				mapped[fields[pathField]] += to - from
			}
		}
	}
	return mapped
}

// stateOf returns a process's letter in /proc, or 0 if it is gone.
func stateOf(pid int) byte {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if at := bytes.LastIndexByte(stat, ')') + len(") "); at > 1 && at < len(stat) {
		return stat[at]
	}
	return 0
}

func hasEnded(pid int) bool { return slices.Contains([]byte{0, 'Z', 'X'}, stateOf(pid)) }
