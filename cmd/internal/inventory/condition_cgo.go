//go:build cgo

package inventory

import (
	"encoding/binary"
	"slices"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

// maxXids bounds one reading, since a GPU that fails can report thousands.
const maxXids = 256

// Condition asks NVML about one GPU, and has its Xids recorded from now on. A closed monitor reads nothing.
func (m *Monitor) Condition(uuid string) (_ Condition, read bool) {
	end, open := m.calls.begin(uuid)
	if !open {
		return Condition{}, false
	}
	defer end()
	return m.condition(uuid), true
}

func (m *Monitor) condition(uuid string) Condition {
	device, status := m.find(uuid)
	if status == nvml.SUCCESS {
		_, status = device.GetMemoryInfo()
	}
	switch status {
	case nvml.SUCCESS, nvml.ERROR_NOT_SUPPORTED:
	case nvml.ERROR_GPU_IS_LOST:
		return Condition{Fault: "it is lost, and has probably fallen off the bus", Fatal: true}
	case nvml.ERROR_RESET_REQUIRED:
		return Condition{Fault: "the driver asks for its reset", Fatal: true}
	default: // Jobs may be running on it all the same, as when a container has lost its right to open the device.
		return Condition{Fault: failure("NVML cannot reach it", status).Error()}
	}
	if device == nil {
		return Condition{}
	}
	m.watch(uuid)
	condition := recoveryAction(m.lib, device)
	mode := nvml.COMPUTEMODE_DEFAULT
	if has(m.lib, "nvmlDeviceGetComputeMode") {
		if found, status := device.GetComputeMode(); status == nvml.SUCCESS {
			mode = found
		}
	}
	condition.Exclusive = mode == nvml.COMPUTEMODE_EXCLUSIVE_PROCESS
	switch {
	case condition.Fault != "":
	case mode == nvml.COMPUTEMODE_PROHIBITED:
		condition.Fault = "its compute mode is PROHIBITED"
	case inMIGMode(device):
		condition.Fault = errInMIGMode.Error()
	}
	return condition
}

// recoveryAction returns what the driver wants done about the GPU. Drivers before 570 do not say.
func recoveryAction(lib nvml.Interface, device nvml.Device) Condition {
	field := []nvml.FieldValue{{FieldId: nvml.FI_DEV_GET_GPU_RECOVERY_ACTION}}
	if !has(lib, "nvmlDeviceGetFieldValues") || device.GetFieldValues(field) != nvml.SUCCESS || nvml.Return(field[0].NvmlReturn) != nvml.SUCCESS {
		return Condition{}
	}
	switch nvml.DeviceGpuRecoveryAction(binary.NativeEndian.Uint32(field[0].Value[:])) {
	case nvml.GPU_RECOVERY_ACTION_GPU_RESET:
		return Condition{Fault: "the driver asks for its reset", Fatal: true}
	case nvml.GPU_RECOVERY_ACTION_NODE_REBOOT:
		return Condition{Fault: "the driver asks for a reboot of the host", Fatal: true}
	case nvml.GPU_RECOVERY_ACTION_DRAIN_P2P:
		return Condition{Fault: "the driver asks that its traffic with other GPUs end", Fatal: true}
	case nvml.GPU_RECOVERY_ACTION_DRAIN_AND_RESET:
		return Condition{Fault: "the driver asks for its reset once its jobs have ended"}
	}
	return Condition{}
}

// watch gives a GPU that has been found a set of events, unless it has one. It is for use within a call.
func (m *Monitor) watch(uuid string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	h := m.handles[uuid]
	if h.events != nil || h.device == nil || !has(m.lib, "nvmlEventSetWait_v2") {
		return
	}
	events, status := m.lib.EventSetCreate()
	if status != nvml.SUCCESS {
		return
	}
	h.events = events
	// Some GPUs and sandboxes have no events. Their sets stay empty.
	if status = h.device.RegisterEvents(nvml.EventTypeXidCriticalError, events); status != nvml.SUCCESS && status != nvml.ERROR_NOT_SUPPORTED {
		h.dropEvents()
	}
}

// dropEvents needs the monitor's lock, unless that is closed and no call is under way.
func (h *handle) dropEvents() {
	if h.events != nil {
		_ = h.events.Free()
		h.events = nil
	}
}

// Xids returns those that have come since the last call, without repeats. It does not wait for any.
func (m *Monitor) Xids() (xids []Xid) {
	end, open := m.calls.begin("")
	if !open {
		return nil
	}
	defer end()
	m.mu.Lock()
	defer m.mu.Unlock()
	for uuid, h := range m.handles {
		for read := 0; h.events != nil && read < maxXids; read++ {
			event, status := h.events.Wait(0)
			if status == nvml.ERROR_TIMEOUT {
				break
			}
			if status != nvml.SUCCESS { // Condition makes a new set if the GPU still answers.
				h.dropEvents()
			} else if xid := (Xid{uuid, int(event.EventData)}); !slices.Contains(xids, xid) {
				xids = append(xids, xid)
			}
		}
	}
	return xids
}
