//go:build cgo

package inventory

import (
	"errors"
	"fmt"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

// Monitor reads what is in use on GPUs. It keeps NVML started, which makes polling cheap.
// It is safe for concurrent use.
type Monitor struct {
	lib nvml.Interface // nil once closed
}

// OpenMonitor starts NVML.
func OpenMonitor() (*Monitor, error) {
	nvmlMu.Lock()
	defer nvmlMu.Unlock()
	lib, err := startNVML()
	if err != nil {
		return nil, fmt.Errorf("monitor GPUs: %w", err)
	}
	return &Monitor{lib}, nil
}

// Close shuts NVML down.
func (m *Monitor) Close() {
	nvmlMu.Lock()
	defer nvmlMu.Unlock()
	if m.lib != nil {
		_ = m.lib.Shutdown()
		m.lib = nil
	}
}

// Usage returns the memory in use on the GPU with a UUID.
func (m *Monitor) Usage(uuid string) (Usage, error) {
	nvmlMu.Lock()
	defer nvmlMu.Unlock()
	if m.lib == nil {
		return Usage{}, errors.New("the GPU monitor is closed")
	}
	device, status := m.lib.DeviceGetHandleByUUID(uuid)
	if status != nvml.SUCCESS {
		return Usage{}, failure("open "+uuid, status)
	}
	used, status := m.used(device)
	if status != nvml.SUCCESS {
		return Usage{}, failure("read the memory of "+uuid, status)
	}
	usage := Usage{Used: int64(used), ByPID: map[int]int64{}}
	processes, _ := device.GetComputeRunningProcesses() // where NVML will not list them, none is known
	for _, process := range processes {
		if bytes := int64(process.UsedGpuMemory); bytes > 0 && process.Pid != 0 { // unknown is 0 or -1
			usage.ByPID[int(process.Pid)] = max(usage.ByPID[int(process.Pid)], bytes)
		}
	}
	return usage, nil
}

// used counts the driver's reserve too where the driver is older than 510, and cannot tell it apart.
func (m *Monitor) used(device nvml.Device) (uint64, nvml.Return) {
	if has(m.lib, "nvmlDeviceGetMemoryInfo_v2") {
		memory, status := device.GetMemoryInfo_v2()
		return memory.Used, status
	}
	memory, status := device.GetMemoryInfo()
	return memory.Used, status
}
