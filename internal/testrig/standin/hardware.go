package standin

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

// Trait is something about a stand-in GPU that a test can change, also while the GPU is in use. Each is 0 at first.
type Trait string

// The traits. Those without a stated value hold if they are not 0.
const (
	Lost           Trait = "lost"     // it has fallen off the bus
	Hung           Trait = "hung"     // NVML's calls about it wait until that ends
	Corrupting     Trait = "corrupt"  // NVML finds no fault, but its memory keeps nothing that it is filled with
	Xid            Trait = "xid"      // each Set is one event, with that number
	MemoryErrors   Trait = "ecc"      // how many could not be corrected
	RecoveryAction Trait = "recovery" // NVML's number: 1 asks for a reset, and 4 for a reset once its jobs have ended
	MIG            Trait = "mig"
	ComputeMode    Trait = "mode"    // NVML's number: 2 is PROHIBITED, and 3 EXCLUSIVE_PROCESS
	NoFabric       Trait = "fabric"  // Fabric Manager is not ready, so CUDA does not start in any process of the host
	Unified        Trait = "unified" // it has no memory of its own, like a GB10
	NUMANode       Trait = "numa"    // the node that its memory is, as on a GH200
)

// Hardware is the state of a host's stand-in GPUs, which all its processes share.
type Hardware struct {
	t    testing.TB
	path string
}

// NewHardware returns that of sound GPUs.
func NewHardware(t testing.TB) *Hardware {
	h := &Hardware{t, filepath.Join(t.TempDir(), "hardware")}
	if err := os.WriteFile(h.path, nil, 0o644); err != nil {
		t.Fatal(err)
	}
	return h
}

// Env returns the variable to add, beside those of the function Env, for a process to see h.
func (h *Hardware) Env() string { return "MUSTER_STANDIN_HARDWARE=" + h.path }

// Set changes a trait of one GPU.
func (h *Hardware) Set(uuid string, trait Trait, value int) {
	h.t.Helper()
	file, err := os.OpenFile(h.path, os.O_WRONLY|os.O_APPEND, 0)
	if err == nil {
		_, err = fmt.Fprintln(file, uuid, trait, value)
		err = errors.Join(err, file.Close())
	}
	if err != nil {
		h.t.Fatal(err)
	}
}

// Reset mends a GPU. Like nvidia-smi's, it fails while any process has started CUDA, or has NVML open.
func (h *Hardware) Reset(uuid string) error {
	file, err := os.Open(h.path)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		return fmt.Errorf("the GPU is in use by another process: %w", err)
	}
	for _, trait := range []Trait{Lost, Corrupting, RecoveryAction} {
		h.Set(uuid, trait, 0)
	}
	return nil
}
