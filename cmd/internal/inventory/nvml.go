//go:build cgo

package inventory

import (
	"errors"
	"fmt"
	"sync"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/muster-gpu/muster/internal/dl"
)

// nvmlMu guards the package-level variables that go-nvml sets whenever it loads the library.
var nvmlMu sync.Mutex

func listCards() ([]card, error) {
	file, err := dl.Open(dl.NVML)
	if err != nil {
		return nil, err
	}
	nvmlMu.Lock()
	defer nvmlMu.Unlock()
	lib := nvml.New(nvml.WithLibraryPath(file.Path()))
	// go-nvml binds lazily, and calling a function that the library lacks ends the process.
	if _, err := file.Symbol("nvmlInit_v2"); err != nil {
		return nil, err
	}
	switch status := lib.Init(); status {
	case nvml.SUCCESS:
	case nvml.ERROR_DRIVER_NOT_LOADED:
		return nil, errDriverNotLoaded
	default:
		return nil, fmt.Errorf("start %s: %s", file.Path(), status.String())
	}
	defer lib.Shutdown() //nolint:errcheck // everything has been read by then
	count, status := lib.DeviceGetCount()
	if status != nvml.SUCCESS {
		return nil, failure("count the GPUs", status)
	}
	cards := make([]card, count)
	for i := range cards {
		cards[i].Index = i
		cards[i].unusable = describe(lib, &cards[i].GPU)
	}
	return cards, nil
}

// failure takes the status's text now, as that needs the library to be loaded.
func failure(doing string, status nvml.Return) error {
	return fmt.Errorf("%s: %s", doing, status.String())
}

func describe(lib nvml.Interface, gpu *GPU) error {
	device, status := lib.DeviceGetHandleByIndex(gpu.Index)
	if status != nvml.SUCCESS {
		return failure("open it", status)
	}
	if gpu.UUID, status = device.GetUUID(); status != nvml.SUCCESS {
		return failure("read its UUID", status)
	}
	if gpu.Name, status = device.GetName(); status != nvml.SUCCESS {
		return failure("read its name", status)
	}
	if mode, _, status := device.GetMigMode(); status == nvml.SUCCESS && mode == nvml.DEVICE_MIG_ENABLE {
		return errors.New("it is in MIG mode, which is not supported")
	}
	memory, status := device.GetMemoryInfo()
	if status != nvml.SUCCESS {
		return failure("read its memory", status)
	}
	gpu.Memory, gpu.Free = int64(memory.Total), int64(memory.Free)
	if lib.Extensions().LookupSymbol("nvmlDeviceGetNumGpuCores") == nil {
		gpu.SMs = countSMs(device)
	}
	return nil
}

// countSMs works from the number of cores, since NVML counts SMs only for MIG instances.
func countSMs(device nvml.Device) int {
	cores, status := device.GetNumGpuCores()
	if status != nvml.SUCCESS {
		return 0
	}
	major, minor, status := device.GetCudaComputeCapability()
	switch capability := 10*major + minor; {
	case status != nvml.SUCCESS || capability < 70 || major > 12:
		return 0
	case capability <= 80:
		return cores / 64
	default:
		return cores / 128
	}
}
