package ipc

import (
	"sync"

	"github.com/muster-gpu/muster/cuda"
)

// Mapping an allocation takes longer than most calls, so mappings are kept. But their owner may free the memory and make no further
// call, and the GPU then does not get it back. So between calls a process keeps at most 1/keptFraction of the GPU's memory mapped.
const keptFraction = 16

// mappings are the allocations of other processes that this one has mapped. Its communicators share them, since
// the driver may refuse to map an allocation while any of them has an earlier one from the same address.
//
// A mapping is found by the allocation's handle and id, and never by its address, so it cannot stand for a later allocation.
type mappings struct {
	sync.Mutex // held from open until the work on the memory has ended
	byLender   map[uint64]*generation
	bytes      int64
}

// generation is what is mapped of one process.
type generation struct {
	number uint64
	open   map[cuda.Export]*cuda.IPCMemory
}

var mapped = mappings{byLender: map[uint64]*generation{}}

// open returns the address of each loan's buffer. The loans of one lender must be of one generation.
func (m *mappings) open(device *cuda.Device, loans []Loan) ([]uintptr, error) {
	addresses, err := m.tryOpen(device, loans)
	if err != nil && m.bytes > 0 { // An old mapping may be in the way.
		m.closeAll()
		return m.tryOpen(device, loans)
	}
	return addresses, err
}

func (m *mappings) tryOpen(device *cuda.Device, loans []Loan) ([]uintptr, error) {
	addresses := make([]uintptr, len(loans))
	for i := range loans {
		loan := &loans[i]
		if loan.size == 0 {
			continue
		}
		known := m.byLender[loan.lender]
		if known == nil || known.number != loan.generation {
			m.close(loan.lender)
			known = &generation{loan.generation, map[cuda.Export]*cuda.IPCMemory{}}
			m.byLender[loan.lender] = known
		}
		if known.open[loan.allocation] == nil {
			memory, err := device.Import(loan.allocation)
			if err != nil {
				return nil, err
			}
			known.open[loan.allocation] = memory
			m.bytes += loan.allocation.Size
		}
		addresses[i] = known.open[loan.allocation].Address() + uintptr(loan.offset)
	}
	return addresses, nil
}

func (m *mappings) close(lender uint64) {
	if known := m.byLender[lender]; known != nil {
		for allocation, memory := range known.open {
			memory.Close()
			m.bytes -= allocation.Size
		}
		delete(m.byLender, lender)
	}
}

func (m *mappings) closeAll() {
	for lender := range m.byLender {
		m.close(lender)
	}
}

// trim ends a call. Training uses its buffers in a cycle, so keeping the most recently used would save nothing.
func (m *mappings) trim(device *cuda.Device) {
	if m.bytes > device.Info().Memory/keptFraction {
		m.closeAll()
	}
}
