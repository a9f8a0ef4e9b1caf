//go:build cgo

package inventory

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/muster-gpu/muster/job"
)

// searchInterval spaces the searches for a GPU that NVML has not found. Each makes the driver try to start it again.
const searchInterval = 10 * time.Second

// closeTimeout is how long Close waits for the calls that are under way.
const closeTimeout = time.Second

var errClosed = errors.New("the GPU monitor is closed")

// Monitor reads what is in use on GPUs, and their condition. It keeps NVML started, which makes polling cheap
// but keeps the GPUs from being reset. It is safe for concurrent use.
type Monitor struct {
	calls     calls
	switching sync.Mutex     // is held by Open and Close
	lib       nvml.Interface // changes only while no call is under way

	mu      sync.Mutex
	handles map[string]*handle // by UUID
}

// handle is the result of a search for a GPU.
type handle struct {
	device   nvml.Device
	status   nvml.Return
	searched time.Time
	events   nvml.EventSet // is nil until it is watched. Each GPU has its own, since a lost one spoils the whole of its set.
}

// OpenMonitor starts NVML.
func OpenMonitor() (*Monitor, error) {
	m := &Monitor{}
	return m, m.Open()
}

// Open starts NVML again after Close. On a monitor that is open it does nothing.
func (m *Monitor) Open() (err error) {
	m.switching.Lock()
	defer m.switching.Unlock()
	if m.lib == nil {
		if m.lib, err = startNVML(); err != nil {
			return fmt.Errorf("monitor GPUs: %w", err)
		}
		m.handles = map[string]*handle{}
	}
	m.calls.allow(true)
	return nil
}

// Close refuses further calls, and reports whether it has shut NVML down. It cannot while an earlier call hangs.
// The caller may then try again later, or call Open.
func (m *Monitor) Close() (done bool) {
	m.switching.Lock()
	defer m.switching.Unlock()
	m.calls.allow(false)
	if !m.calls.await(closeTimeout) {
		return false
	}
	if m.lib != nil {
		for _, h := range m.handles {
			h.dropEvents()
		}
		stopNVML()
		m.lib = nil
	}
	return true
}

// Hanging reports whether a call about a GPU has had no answer for that long. It never waits for NVML.
func (m *Monitor) Hanging(uuid string, atLeast time.Duration) bool {
	return m.calls.overdue(uuid, atLeast)
}

// Usage returns the memory in use on the GPU with a UUID.
func (m *Monitor) Usage(uuid string) (Usage, error) {
	end, open := m.calls.begin(uuid)
	if !open {
		return Usage{}, errClosed
	}
	defer end()
	device, memory, err := m.open(uuid)
	if err != nil {
		return Usage{}, err
	}
	usage := usageOf(m.lib, device)
	usage.Used = int64(memory.Used)
	return usage, nil
}

// Load measures the GPU with a UUID.
func (m *Monitor) Load(uuid string) (job.DeviceLoad, error) {
	end, open := m.calls.begin(uuid)
	if !open {
		return job.DeviceLoad{}, errClosed
	}
	defer end()
	device, memory, err := m.open(uuid)
	if err != nil {
		return job.DeviceLoad{}, err
	}
	load := job.DeviceLoad{MemoryUsed: int64(memory.Used), MemoryTotal: int64(memory.Total)}
	if rates, status := device.GetUtilizationRates(); status == nvml.SUCCESS {
		load.Busy = new(int(rates.Gpu))
	}
	if has(m.lib, "nvmlDeviceGetTemperature") { // it is deprecated, and may go
		if celsius, status := device.GetTemperature(nvml.TEMPERATURE_GPU); status == nvml.SUCCESS {
			load.Temperature = new(int(celsius))
		}
	}
	if milliwatts, status := device.GetPowerUsage(); status == nvml.SUCCESS {
		load.Power = new(int(milliwatts+500) / 1000)
	}
	if has(m.lib, "nvmlDeviceGetCurrentClocksThrottleReasons") { // deprecated too
		if reasons, status := device.GetCurrentClocksThrottleReasons(); status == nvml.SUCCESS {
			load.Throttled = throttles(reasons)
		}
	}
	return load, nil
}

// throttles leaves out the reasons that are no trouble, such as that the GPU is idle.
func throttles(reasons uint64) (found []job.Throttle) {
	if reasons&(nvml.ClocksThrottleReasonSwThermalSlowdown|nvml.ClocksThrottleReasonHwThermalSlowdown) != 0 {
		found = append(found, job.ThrottleThermal)
	}
	if reasons&nvml.ClocksThrottleReasonHwPowerBrakeSlowdown != 0 {
		found = append(found, job.ThrottlePowerBrake)
	}
	if reasons&nvml.ClocksThrottleReasonHwSlowdown != 0 && found == nil { // those two set this bit as well
		found = append(found, job.ThrottleHardware)
	}
	if reasons&nvml.ClocksThrottleReasonSwPowerCap != 0 {
		found = append(found, job.ThrottlePowerCap)
	}
	return found
}

// find returns a GPU's handle, which it keeps. It is for use within a call.
func (m *Monitor) find(uuid string) (nvml.Device, nvml.Return) {
	m.mu.Lock()
	h := m.handles[uuid]
	m.mu.Unlock()
	if h != nil && (h.status == nvml.SUCCESS || time.Since(h.searched) < searchInterval) {
		return h.device, h.status
	}
	device, status := handleOf(m.lib, uuid)
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.handles[uuid] == h {
		m.handles[uuid] = &handle{device: device, status: status, searched: time.Now()}
	}
	return device, status
}

// open finds a GPU and reads its memory. It is for use within a call.
func (m *Monitor) open(uuid string) (device nvml.Device, memory nvml.Memory, _ error) {
	device, status := m.find(uuid)
	if status != nvml.SUCCESS {
		return nil, memory, failure("open "+uuid, status)
	}
	memory, status = readMemory(m.lib, device)
	kind := memoryKind(m.lib, device, status)
	if kind == UnifiedMemory {
		total, err := totalMemory(hostFS)
		return device, nvml.Memory{Total: uint64(total), Used: uint64(usageOf(m.lib, device).Used)}, err
	}
	if status != nvml.SUCCESS {
		return nil, memory, failure("read the memory of "+uuid, status)
	}
	if kind == NUMAMemory { // NVML's figure includes the host's page cache
		memory.Used = uint64(usageOf(m.lib, device).Used)
	}
	return device, memory, nil
}

// readMemory counts the driver's reserve as used where the driver is older than 510, and cannot tell it apart.
func readMemory(lib nvml.Interface, device nvml.Device) (nvml.Memory, nvml.Return) {
	if has(lib, "nvmlDeviceGetMemoryInfo_v2") {
		memory, status := device.GetMemoryInfo_v2()
		return nvml.Memory{Total: memory.Total, Free: memory.Free, Used: memory.Used}, status
	}
	return device.GetMemoryInfo()
}
