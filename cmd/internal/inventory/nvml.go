//go:build cgo

package inventory

import (
	"fmt"
	"sync"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/muster-gpu/muster/cmd/internal/hang"
	"github.com/muster-gpu/muster/internal/dl"
)

// started is the library, for as long as anything in the process uses it. They share it because go-nvml sets package-level variables
// whenever it loads or unloads one. No call about a GPU holds the lock, so one that hangs on a sick GPU does not hold up the rest.
var started struct {
	sync.Mutex
	lib   nvml.Interface
	users int
}

// startNVML returns the library, which works until the caller's stopNVML.
func startNVML() (_ nvml.Interface, err error) {
	started.Lock()
	defer started.Unlock()
	if started.users == 0 {
		if started.lib, err = loadNVML(); err != nil {
			return nil, err
		}
	}
	started.users++
	return started.lib, nil
}

func stopNVML() {
	started.Lock()
	defer started.Unlock()
	if started.users--; started.users == 0 {
		_ = started.lib.Shutdown() // Everything has been read by now.
	}
}

func loadNVML() (nvml.Interface, error) {
	file, err := dl.Open(dl.NVML)
	if err != nil {
		return nil, err
	}
	if _, err := file.Symbol("nvmlInit_v2"); err != nil {
		return nil, err
	}
	lib := nvml.New(nvml.WithLibraryPath(file.Path()))
	switch status := lib.Init(); status {
	case nvml.SUCCESS:
		return lib, nil
	case nvml.ERROR_DRIVER_NOT_LOADED:
		return nil, ErrDriverNotLoaded
	default:
		return nil, failure("start "+file.Path(), status)
	}
}

// has must guard each newer function: go-nvml binds lazily, and calling one that is absent ends the process.
func has(lib nvml.Interface, function string) bool {
	return lib.Extensions().LookupSymbol(function) == nil
}

// listCards gives NVML the timeout for each GPU.
func listCards(timeout time.Duration) ([]card, error) {
	lib, err := startNVML()
	if err != nil {
		return nil, err
	}
	defer stopNVML()
	count, status := lib.DeviceGetCount()
	if status != nvml.SUCCESS {
		return nil, failure("count the GPUs", status)
	}
	cards := make([]card, count)
	devices := make([]nvml.Device, count)
	for i := range cards {
		c := &cards[i]
		var opened card
		var device nvml.Device
		if hang.ReturnsWithin(timeout, func() { opened, device = openCard(i) }) {
			*c, devices[i] = opened, device
		} else {
			c.unusable = ErrHangs
		}
		c.Index, c.Links = i, map[string]int{}
		for j, other := range cards[:i] {
			if c.unusable == nil && other.unusable == nil {
				rank := rankLink(devices[i], devices[j])
				c.Links[other.UUID], other.Links[c.UUID] = rank, rank
			}
		}
	}
	return cards, nil
}

// openCard is a user of NVML in its own right, so that the library is not shut down under a call that hangs.
func openCard(index int) (c card, _ nvml.Device) {
	lib, err := startNVML()
	if err != nil {
		return card{unusable: err}, nil
	}
	defer stopNVML()
	device, status := lib.DeviceGetHandleByIndex(index)
	if status != nvml.SUCCESS {
		return card{unusable: failure("open it", status)}, nil
	}
	c.unusable, c.Minor = describe(lib, device, &c.GPU), minorOf(lib, device)
	return c, device
}

func minorOf(lib nvml.Interface, device nvml.Device) int {
	if has(lib, "nvmlDeviceGetMinorNumber") {
		if minor, status := device.GetMinorNumber(); status == nvml.SUCCESS {
			return minor
		}
	}
	return -1
}

func rankLink(a, b nvml.Device) int {
	if p2p, status := a.GetP2PStatus(b, nvml.P2P_CAPS_INDEX_NVLINK); status == nvml.SUCCESS && p2p == nvml.P2P_STATUS_OK {
		return NVLink
	}
	level, status := a.GetTopologyCommonAncestor(b)
	if status != nvml.SUCCESS {
		return 0
	}
	return 1 + int(nvml.TOPOLOGY_SYSTEM-level)/10 // the levels go by tens
}

// failure copies the status's text and does not wrap it, since the text can be read only while the library is loaded.
func failure(doing string, status nvml.Return) error {
	return fmt.Errorf("%s: %s", doing, status.String())
}

func describe(lib nvml.Interface, device nvml.Device, gpu *GPU) error {
	var status nvml.Return
	if gpu.UUID, status = device.GetUUID(); status != nvml.SUCCESS {
		return failure("read its UUID", status)
	}
	if gpu.Name, status = device.GetName(); status != nvml.SUCCESS {
		return failure("read its name", status)
	}
	if inMIGMode(device) {
		return errInMIGMode
	}
	if has(lib, "nvmlDeviceGetPciInfo_v3") {
		if pci, status := device.GetPciInfo(); status == nvml.SUCCESS {
			gpu.BusID = fmt.Sprintf("%04x:%02x:%02x.0", pci.Domain, pci.Bus, pci.Device)
		}
	}
	memory, status := device.GetMemoryInfo()
	if gpu.MemoryKind = memoryKind(lib, device, status); gpu.MemoryKind == UnifiedMemory {
		return gpu.shareHostMemory(usageOf(lib, device).Used)
	}
	if status != nvml.SUCCESS {
		return failure("read its memory", status)
	}
	gpu.Memory, gpu.Free = int64(memory.Total), int64(memory.Free)
	if gpu.MemoryKind == NUMAMemory {
		if memory, status = readMemory(lib, device); status == nvml.SUCCESS { // What no process holds is page cache, which can be taken back.
			gpu.Free += max(int64(memory.Used)-usageOf(lib, device).Used, 0)
		}
	}
	return nil
}

var errInMIGMode = fmt.Errorf("it is in MIG mode, and %w", ErrMIG)

func inMIGMode(device nvml.Device) bool {
	mode, _, status := device.GetMigMode()
	return status == nvml.SUCCESS && mode == nvml.DEVICE_MIG_ENABLE
}

// memoryKind takes NVML's answer to a question about the GPU's memory.
func memoryKind(lib nvml.Interface, device nvml.Device, answer nvml.Return) MemoryKind {
	if answer == nvml.ERROR_NOT_SUPPORTED {
		return UnifiedMemory
	}
	if has(lib, "nvmlDeviceGetNumaNodeId") {
		if node, status := device.GetNumaNodeId(); status == nvml.SUCCESS && int32(node) > 0 { // node 0 is always the CPUs'
			return NUMAMemory
		}
	}
	return SeparateMemory
}

// handleOf finds the GPU with a UUID. NVML's own search may fail if any GPU of the host is lost, so each is then asked in turn.
func handleOf(lib nvml.Interface, uuid string) (nvml.Device, nvml.Return) {
	device, searched := lib.DeviceGetHandleByUUID(uuid)
	if searched == nvml.SUCCESS {
		return device, nvml.SUCCESS
	}
	count, _ := lib.DeviceGetCount()
	for i := range count {
		if device, status := lib.DeviceGetHandleByIndex(i); status == nvml.SUCCESS {
			if found, _ := device.GetUUID(); found == uuid {
				return device, status
			}
		}
	}
	return nil, searched
}
