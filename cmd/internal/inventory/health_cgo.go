//go:build cgo

package inventory

import (
	"slices"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

// ReadHealth describes the driver, and each of the GPUs with those UUIDs.
func ReadHealth(uuids []string) (driver Driver, gpus []Health, _ error) {
	lib, err := startNVML()
	if err != nil {
		return driver, nil, err
	}
	defer stopNVML()
	if has(lib, "nvmlSystemGetDriverVersion") && has(lib, "nvmlSystemGetCudaDriverVersion") {
		driver.Version, _ = lib.SystemGetDriverVersion()
		driver.CUDA, _ = lib.SystemGetCudaDriverVersion()
	}
	for _, uuid := range uuids {
		health := Health{UUID: uuid}
		if device, status := handleOf(lib, uuid); status == nvml.SUCCESS {
			health.read(lib, device)
		} else {
			health.Lost = failure("open it", status)
		}
		gpus = append(gpus, health)
	}
	return driver, gpus, nil
}

// ask calls one of NVML's functions, and notes in h if there is no answer. Containers, and cheaper or older GPUs, answer only some.
func ask[T any](h *Health, lib nvml.Interface, what, function string, call func() (T, nvml.Return)) (zero T, known bool) {
	if has(lib, "nvmlDeviceGet"+function) {
		switch value, status := call(); status {
		case nvml.SUCCESS:
			return value, true
		case nvml.ERROR_GPU_IS_LOST, nvml.ERROR_RESET_REQUIRED:
			h.Lost = failure("read its "+what, status)
		}
	}
	if !slices.Contains(h.Unread, what) {
		h.Unread = append(h.Unread, what)
	}
	return zero, false
}

func (h *Health) read(lib nvml.Interface, device nvml.Device) {
	h.Name, _ = ask(h, lib, "name", "Name", device.GetName)
	h.Recovery = recoveryAction(lib, device).Fault
	h.MemoryErrors, _ = ask(h, lib, "ECC errors", "TotalEccErrors", func() (uint64, nvml.Return) {
		return device.GetTotalEccErrors(nvml.MEMORY_ERROR_TYPE_UNCORRECTED, nvml.VOLATILE_ECC)
	})
	repairs, _ := ask(h, lib, "remapped rows", "RemappedRows", func() ([2]bool, nvml.Return) {
		_, _, pending, failed, status := device.GetRemappedRows()
		return [2]bool{pending, failed}, status
	})
	h.RepairPending, h.RepairFailed = repairs[0], repairs[1]

	const alarming = nvml.ClocksThrottleReasonHwThermalSlowdown | nvml.ClocksThrottleReasonSwThermalSlowdown | nvml.ClocksThrottleReasonHwPowerBrakeSlowdown
	reasons, _ := ask(h, lib, "throttling", "CurrentClocksThrottleReasons", device.GetCurrentClocksThrottleReasons)
	h.Throttled = reasons&alarming != 0

	if lanes, known := ask(h, lib, "PCIe lanes", "CurrPcieLinkWidth", device.GetCurrPcieLinkWidth); known && lanes > 0 {
		h.Lanes = lanes
		h.MostLanes, _ = ask(h, lib, "PCIe lanes", "MaxPcieLinkWidth", device.GetMaxPcieLinkWidth)
	}
	mode, _ := ask(h, lib, "compute mode", "ComputeMode", device.GetComputeMode)
	h.Exclusive, h.Prohibited = mode == nvml.COMPUTEMODE_EXCLUSIVE_PROCESS, mode == nvml.COMPUTEMODE_PROHIBITED
}
