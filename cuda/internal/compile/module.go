package compile

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/muster-gpu/muster/internal/dl"
)

// A launch on CPUs has the limits of one on a GPU, so that what runs here also runs there.
const (
	maxBlockThreads = 1024
	maxShared       = 227 << 10 // as in entry.h
)

var (
	maxGrid  = [3]int{1<<31 - 1, 65535, 65535}
	maxBlock = [3]int{1024, 1024, 64}
)

// Module is an Image loaded for this host's CPUs. It is safe for concurrent use.
type Module struct {
	Image

	mu      sync.RWMutex // held for reading while its code runs
	library *dl.Library
	entries map[string]entry // by symbol; nil once closed
}

type entry struct {
	kernel  Kernel
	address unsafe.Pointer
}

// Launch describes one run of a kernel on CPUs.
type Launch struct {
	Grid, Block [3]int
	Shared      int              // bytes of dynamic shared memory
	Args        []unsafe.Pointer // to the value of each parameter
	Threads     int              // how many blocks may run at once; 0 means 1
}

// FaultError reports that a kernel crashed on a CPU. It may have overwritten any memory
// first, so the process should be replaced, as it must be after a fault on a GPU.
type FaultError struct {
	Kernel string
	Cause  string
	Block  [3]int
}

func (f *FaultError) Error() string {
	return fmt.Sprintf("kernel %s: %s in block (%d, %d, %d)", f.Kernel, f.Cause, f.Block[0], f.Block[1], f.Block[2])
}

func load(image *Image) (*Module, error) {
	library, err := loadFromMemory(image.Code)
	if err != nil {
		return nil, err
	}
	m := &Module{Image: *image, library: library, entries: map[string]entry{}}
	for _, kernel := range image.Kernels {
		address, err := library.Symbol(entrySymbol(kernel.Symbol))
		if err != nil {
			library.Close()
			return nil, err
		}
		m.entries[kernel.Symbol] = entry{kernel, address}
	}
	return m, nil
}

// loadFromMemory gives each module its own __device__ variables, and works where the
// cache and the temporary folder are mounted noexec.
func loadFromMemory(code []byte) (*dl.Library, error) {
	fd, err := unix.MemfdCreate("muster-kernels", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	file := os.NewFile(uintptr(fd), "muster-kernels")
	defer file.Close()
	if _, err := file.Write(code); err != nil {
		return nil, err
	}
	// The loader takes a path that it has seen for the same library, and descriptors' numbers recur.
	dir, err := os.MkdirTemp("", "muster-load-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	link := filepath.Join(dir, "kernels.so")
	if err := os.Symlink(fmt.Sprintf("/proc/self/fd/%d", fd), link); err != nil {
		return nil, err
	}
	return dl.Load(link)
}

// Close waits for running launches and unloads the module.
func (m *Module) Close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.entries != nil {
		m.entries = nil
		m.library.Close()
	}
}

// Launch runs the kernel with a symbol to its end. Once ctx is done no further block starts.
// A crash is returned as a *FaultError.
func (m *Module) Launch(ctx context.Context, symbol string, l Launch) error {
	m.mu.RLock()
	defer m.mu.RUnlock()
	e, ok := m.entries[symbol]
	if !ok {
		return fmt.Errorf("launch %s: the module has no such kernel, or is closed", KernelName(symbol))
	}
	if err := l.check(e.kernel); err != nil {
		return fmt.Errorf("launch %s: %w", e.kernel.Name, err)
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return runGrid(ctx, e.kernel, e.address, l)
}

func (l Launch) check(kernel Kernel) error {
	for axis, name := range "xyz" {
		if l.Grid[axis] < 1 || l.Grid[axis] > maxGrid[axis] {
			return fmt.Errorf("the grid's %c is %d, and must be from 1 to %d", name, l.Grid[axis], maxGrid[axis])
		}
		if l.Block[axis] < 1 || l.Block[axis] > maxBlock[axis] {
			return fmt.Errorf("the block's %c is %d, and must be from 1 to %d", name, l.Block[axis], maxBlock[axis])
		}
	}
	switch {
	case volume(l.Block) > maxBlockThreads:
		return fmt.Errorf("a block of %d threads is over the limit of %d", volume(l.Block), maxBlockThreads)
	case l.Shared < 0 || l.Shared > maxShared:
		return fmt.Errorf("shared memory is %d bytes, and must be from 0 to %d", l.Shared, maxShared)
	case len(l.Args) != len(kernel.Params):
		return fmt.Errorf("it takes %d arguments, not %d", len(kernel.Params), len(l.Args))
	case slices.Contains(l.Args, nil):
		return errors.New("an argument points to no value")
	}
	return nil
}

func volume(size [3]int) int { return size[0] * size[1] * size[2] }
