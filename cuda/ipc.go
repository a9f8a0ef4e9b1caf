package cuda

import (
	"errors"
	"fmt"

	"github.com/muster-gpu/muster/cuda/internal/driver"
)

// ExportGrain divides the size of every allocation that can be exported. The driver packs others into
// blocks of this size, and would show another process the whole block.
const ExportGrain = 2 << 20

// Export describes an allocation to another process on the same GPU, which maps it through CUDA IPC. It holds no pointers,
// so its bytes can be sent. Its fields Base and Size say where the allocation lies in its own process, and no other allocation there ever has its ID.
type Export = driver.Export

// IPCMemory is GPU memory that several processes can reach. Make arrays of it with [Device.Wrap].
type IPCMemory struct {
	owner   *Device
	address uintptr
	free    func() error
}

// Address returns where the memory starts.
func (m *IPCMemory) Address() uintptr { return m.address }

// Close frees or unmaps the memory, and may wait for all the process's work on the GPU. The work that uses it must have ended.
func (m *IPCMemory) Close() {
	if m.owner.disown(m) {
		m.release()
	}
}

func (m *IPCMemory) release() { m.owner.core.observe(m.free()) }

// enterIPC is enter for a call that needs a GPU.
func (d *Device) enterIPC() (driver.IPC, error) {
	if err := d.enter(); err != nil {
		return nil, err
	}
	ipc, isGPU := d.core.driver.(driver.IPC)
	if !isGPU {
		d.exit()
		return nil, driver.Classed(ErrUnavailable, errors.New("only a GPU has CUDA IPC"))
	}
	return ipc, nil
}

// AllocExportable allocates memory that [Device.Export] accepts, which that of [Stream.Alloc] is not.
// It rounds bytes up to a multiple of [ExportGrain], and charges that to d.
func (d *Device) AllocExportable(label string, bytes int64) (*IPCMemory, error) {
	ipc, err := d.enterIPC()
	if err != nil {
		return nil, err
	}
	defer d.exit()
	if bytes <= 0 || bytes > d.core.info.Memory {
		return nil, fmt.Errorf("allocate %d bytes for %q: the size is %w", bytes, label, ErrRange)
	}
	bytes = (bytes + ExportGrain - 1) / ExportGrain * ExportGrain
	if err := d.reserve(d.memory, label, bytes); err != nil {
		return nil, err
	}
	a := &allocation{owner: d, budget: d.memory, label: label, bytes: bytes}
	if a.addr, err = ipc.AllocExportable(bytes); err != nil {
		return nil, a.fail(err)
	}
	a.emit(Allocated)
	return d.ownIPC(a.addr, func() error {
		defer (&charge{d, label, bytes}).release()
		return ipc.FreeExportable(a.addr)
	})
}

func (d *Device) ownIPC(address uintptr, free func() error) (*IPCMemory, error) {
	memory := &IPCMemory{d, address, free}
	if err := d.own(memory); err != nil {
		return nil, err
	}
	return memory, nil
}

// Export describes the allocation that holds an address. It takes only memory from cuMemAlloc or cudaMalloc whose size is a multiple
// of [ExportGrain], as PyTorch's is by default. A process that has exported memory cannot be suspended.
func (d *Device) Export(address uintptr) (Export, error) {
	ipc, err := d.enterIPC()
	if err != nil {
		return Export{}, failed("export", err)
	}
	defer d.exit()
	export, err := ipc.Export(address)
	if err == nil && export.Size%ExportGrain != 0 {
		err = fmt.Errorf("an allocation of %d bytes may share its block with others", export.Size)
	}
	return export, failed("export", d.explain(err))
}

// IsLive reports whether an allocation that this process has exported is still there. Another may have taken its address.
func (d *Device) IsLive(export Export) bool {
	ipc, err := d.enterIPC()
	if err != nil {
		return false
	}
	defer d.exit()
	return ipc.AllocationID(export.Base) == export.ID
}

// Import maps an allocation of another process. It is charged to no budget. If its owner frees it, the GPU gets it back only after Close.
func (d *Device) Import(export Export) (*IPCMemory, error) {
	ipc, err := d.enterIPC()
	if err != nil {
		return nil, failed("import", err)
	}
	defer d.exit()
	address, err := ipc.Import(export)
	if err != nil {
		return nil, failed("import", d.explain(err))
	}
	return d.ownIPC(address, func() error { return ipc.CloseImport(address) })
}
