// Package driver is the seam between package cuda and the hardware.
//
// Packages gpu and host implement it. A driver checks nothing and counts nothing: package cuda
// keeps budgets, bounds, lifetimes and the order between streams, once for both.
package driver

import (
	"context"
	"time"

	"github.com/muster-gpu/muster/cuda/internal/compile"
)

// Info describes a device.
type Info struct {
	Name, UUID   string
	Ordinal      int
	Major, Minor int
	Memory       int64
	SMs          int
	// Partitions are made of whole groups of SMGroup SMs, of which there are SMGroups.
	SMGroup, SMGroups int
	MaxPriority       int
}

// ForeignMemory is what is in use on a device outside this process's pool, in bytes.
type ForeignMemory struct {
	All    int64 // by all processes
	Own    int64 // by this one, or 0 if that is not known
	Shared bool  // several processes are known to use the device
}

// A Place is where streams run: a whole device, or some of its SMs.
type Place interface {
	// NewStream makes a stream. A higher priority is more urgent.
	NewStream(priority int) (Stream, error)
	// Close is called after every stream of the Place was closed.
	Close() error
}

// Device is an open device. Its methods may be called concurrently.
type Device interface {
	Place
	Info() Info
	// Context returns the CUcontext, or 0.
	Context() uintptr
	// FreeMemory returns the bytes that no process holds.
	FreeMemory() (int64, error)
	ForeignMemory() (ForeignMemory, error)
	// OpenPool prepares Stream.Alloc for at most limit live bytes.
	OpenPool(limit int64) error
	// TrimPool gives cached memory beyond keep bytes back to the system.
	TrimPool(keep int64) error
	AllocPinned(bytes int64) (uintptr, error)
	FreePinned(addr uintptr, bytes int64) error
	// Compile builds and loads CUDA C++.
	Compile(ctx context.Context, source compile.Source) (Module, error)
	// Load loads PTX or a cubin.
	Load(image []byte) (Module, error)
	// Partition sets that many groups of SMs apart from all other partitions.
	Partition(groups int) (Place, error)
	// AdoptStream wraps a CUstream, which closing the result leaves alive.
	AdoptStream(handle uintptr) (Stream, error)
}

// IPC is what a Device also implements if it can share memory between processes.
type IPC interface {
	// AllocExportable allocates memory that Export accepts, outside the pool.
	AllocExportable(bytes int64) (uintptr, error)
	FreeExportable(addr uintptr) error
	// Export describes the allocation that holds addr. It fails if other processes cannot map that.
	Export(addr uintptr) (Export, error)
	// AllocationID returns the ID of the allocation that now holds addr, or 0 if none does.
	AllocationID(addr uintptr) uint64
	// Import maps another process's allocation, and returns its address in this one.
	Import(Export) (uintptr, error)
	CloseImport(addr uintptr) error
}

// Export describes an allocation to another process.
type Export struct {
	Handle [64]byte
	ID     uint64
	Base   uintptr
	Size   int64
}

// Stream is an ordered queue of work. Its caller makes one call at a time, except to Pause.
type Stream interface {
	// Handles returns the CUstream and its CUcontext, or zeros.
	Handles() (stream, context uintptr)
	Alloc(bytes int64) (uintptr, error)
	Free(addr uintptr, bytes int64) error
	// Copy moves bytes between device or pinned addresses.
	Copy(dst, src uintptr, bytes int64) error
	// Write returns when src may be reused. Unless src is at most SmallWrite
	// bytes long, it may wait for earlier work.
	Write(dst uintptr, src []byte) error
	// Read returns when dst is filled.
	Read(dst []byte, src uintptr) error
	// Fill stores count copies of the low size bytes of pattern.
	Fill(dst uintptr, pattern uint64, size int, count int64) error
	// Launch keeps no part of call.
	Launch(call *Call) error
	NewEvent(timed bool) (Event, error)
	// Record takes an event that this stream made.
	Record(Event) error
	// Wait holds later work until the event's latest recording has passed.
	Wait(Event) error
	// Idle reports whether all work has finished.
	Idle() (bool, error)
	// Flush writes out what kernels printed. It is called when the stream is idle, or the device poisoned.
	Flush()
	// Pause returns when it is worth polling again, given how long the caller has waited.
	Pause(waited time.Duration)
	// BeginCapture diverts work into the graph that EndCapture returns.
	BeginCapture() error
	EndCapture() (Graph, error)
	Replay(Graph) error
	// Close is called when the stream is idle, or the device poisoned.
	Close() error
}

// SmallWrite is the most that a Stream takes from Go's memory without waiting.
const SmallWrite = 64 << 10

// Event is a point in a stream.
type Event interface {
	Done() (bool, error)
	// Since returns the time between two timed events that are done.
	Since(start Event) (time.Duration, error)
	Close() error
}

// Graph is captured work. Replays that are under way outlive Close.
type Graph interface {
	Close() error
}

// Module is loaded code.
type Module struct {
	Functions []Function
	Variables []Variable
	// Log holds the compiler's warnings.
	Log    string
	Unload func() error
	// Reload loads the same code again, with variables of its own. It is set if there are any.
	Reload func() (Module, error)
}

// Variable is a variable of a loaded module.
type Variable struct {
	compile.Variable
	Address uintptr
}

// Function is a loaded kernel.
type Function struct {
	compile.Kernel
	// Entry means something only to the driver that made it.
	Entry any
	// Offsets has the index in a Call's Args at which each parameter starts.
	Offsets []uint32
}

// NewFunction lays out a kernel's arguments.
func NewFunction(kernel compile.Kernel, entry any) Function {
	f := Function{Kernel: kernel, Entry: entry}
	var offset uint32
	for _, p := range kernel.Params {
		f.Offsets = append(f.Offsets, offset)
		offset += uint32(p.Size+7) / 8
	}
	return f
}

// Call is one launch.
type Call struct {
	Function    *Function
	Grid, Block [3]int
	Shared      int
	// Threads is how many threads of the host may run it.
	Threads int
	// Args holds the value of each parameter in turn, each padded to whole words.
	Args []uint64
}
