// Package inventory finds the GPUs (gpu.go), CPUs and memory (host.go) that this process may use, and reads their
// load (monitor.go, load.go) and health (health.go, condition.go). It learns of GPUs from NVML, and never creates a CUDA context.
package inventory

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/muster-gpu/muster/cuda"
	"github.com/muster-gpu/muster/internal/dl"
)

// GPU describes one GPU.
type GPU struct {
	UUID, Name   string
	Index        int    // nvidia-smi's number, which may differ from CUDA's
	Minor        int    // of its device file, or -1 if NVML does not tell
	BusID        string // as under /sys/bus/pci/devices, or empty if NVML does not tell
	Memory, Free int64
	MemoryKind   MemoryKind
	// Links ranks the path to each other GPU of the host, by UUID. Higher is better:
	// 10 for NVLink, 6 down to 1 for PCIe by distance, and 0 if unknown.
	Links map[string]int
}

// MemoryKind says how a GPU's memory relates to the host's.
type MemoryKind uint8

// The kinds of GPU memory.
const (
	SeparateMemory MemoryKind = iota
	// NUMAMemory is the GPU's own, but Linux counts it with the host's and may keep page cache in it, as on a GH200.
	NUMAMemory
	// UnifiedMemory is the host's, as on a GB10. The GPU's Free is then at most UnifiedPercent of it.
	UnifiedMemory
)

// UnifiedPercent is the part of a host's memory that counts as its GPU's, if that has none of its own.
const UnifiedPercent = 75

// NVLink is the highest rank in a GPU's Links.
const NVLink = 10

// ReadingTimeout is how long NVML has to answer about a GPU. A sound one keeps it waiting too, while the driver cleans up after a large job.
const ReadingTimeout = time.Minute

// Usage is the memory in use on a GPU.
type Usage struct {
	Used int64 // by all processes, without the driver's own reserve
	// ByPID holds the processes whose figure NVML knows. In a container the ids may be the host's.
	ByPID map[int]int64
}

// card is a GPU that the driver counts. One that is lost may have no UUID.
type card struct {
	GPU
	unusable error
}

// The errors that have a remedy of their own. ErrVisibleDevices starts any that is about that variable's value.
var (
	ErrDriverNotLoaded = errors.New("NVIDIA's kernel driver is not loaded")
	ErrHangs           = errors.New("NVML hangs when it is asked about it")
	ErrMIG             = errors.New("MIG instances are not supported")
	ErrVisibleDevices  = errors.New("CUDA_VISIBLE_DEVICES")
)

// GPUs returns the usable GPUs of a selection. See [Find].
func GPUs(selection string) ([]GPU, error) {
	found, err := Find(selection, cuda.GPUs)
	return found.GPUs, err
}

// Found is the GPUs of a selection.
type Found struct {
	GPUs []GPU
	// LeftOut has an error for each other one, which is lost, hangs or is in MIG mode.
	LeftOut []error
}

// Find returns the GPUs that a selection names: "all", "none", or a comma-separated list of nvidia-smi's numbers and
// UUIDs. It leaves out what CUDA_VISIBLE_DEVICES hides, and calls askCUDA if it takes CUDA to tell what that is.
// On a host that has no driver "all" is empty. It is an error if the driver does not work, or none of the GPUs does.
func Find(selection string, askCUDA func() ([]cuda.Info, error)) (Found, error) {
	selection = strings.TrimSpace(selection)
	all := selection == "" || strings.EqualFold(selection, "all")
	mask, masked := os.LookupEnv("CUDA_VISIBLE_DEVICES")
	if strings.EqualFold(selection, "none") || all && masked && hidesAll(mask) {
		return Found{}, nil
	}
	cards, err := listCards(ReadingTimeout)
	if err != nil {
		if all && hasNoDriver(err) {
			return Found{}, nil
		}
		return Found{}, fmt.Errorf("list GPUs: %w; to do without them, use --gpus none", err)
	}
	visible := cards
	if masked && len(cards) > 0 {
		if visible, err = applyMask(cards, mask, askCUDA); err != nil {
			return Found{}, fmt.Errorf("%w=%s: %w", ErrVisibleDevices, mask, err)
		}
	}
	if all {
		return sortOut(visible)
	}
	chosen, err := pick(cards, selection)
	if err != nil {
		return Found{}, fmt.Errorf("--gpus %s: %w", selection, err)
	}
	for _, c := range chosen {
		if c.unusable == nil && !slices.ContainsFunc(visible, c.is) {
			return Found{}, fmt.Errorf("--gpus %s: GPU %d is hidden by CUDA_VISIBLE_DEVICES=%s", selection, c.Index, mask)
		}
	}
	return sortOut(chosen)
}

func (c card) is(other card) bool { return c.Index == other.Index }

func sortOut(cards []card) (found Found, _ error) {
	slices.SortFunc(cards, func(a, b card) int { return a.Index - b.Index })
	for _, c := range cards {
		if c.unusable == nil {
			found.GPUs = append(found.GPUs, c.GPU)
		} else {
			found.LeftOut = append(found.LeftOut, fmt.Errorf("GPU %d is left out: %w", c.Index, c.unusable))
		}
	}
	if len(found.GPUs) == 0 && len(cards) > 0 {
		return Found{}, fmt.Errorf("GPU %d: %w; to do without GPUs, use --gpus none", cards[0].Index, cards[0].unusable)
	}
	return found, nil
}

// pick returns the cards that a list names, by number or by the unique start of a UUID.
func pick(cards []card, list string) ([]card, error) {
	var chosen []card
	for name := range strings.SplitSeq(list, ",") {
		name = strings.TrimSpace(name)
		matches := slices.DeleteFunc(slices.Clone(cards), func(c card) bool {
			return name != strconv.Itoa(c.Index) && (!isUUID(name) || !strings.HasPrefix(strings.ToLower(c.UUID), strings.ToLower(name)))
		})
		if len(matches) == 0 && isUUID(name) { // It may be that of a GPU which can no longer tell.
			if at := slices.IndexFunc(cards, func(c card) bool { return c.UUID == "" && !slices.ContainsFunc(chosen, c.is) }); at >= 0 {
				matches = cards[at : at+1]
			}
		}
		switch {
		case len(matches) == 0:
			return nil, fmt.Errorf("no GPU is %q; use a number or UUID from `nvidia-smi -L`, which lists %d here", name, len(cards))
		case len(matches) > 1:
			return nil, fmt.Errorf("%q starts the UUIDs of %d GPUs; give more of it", name, len(matches))
		case slices.ContainsFunc(chosen, matches[0].is):
			return nil, fmt.Errorf("GPU %d is listed twice", matches[0].Index)
		}
		chosen = append(chosen, matches[0])
	}
	return chosen, nil
}

func isUUID(name string) bool {
	return strings.HasPrefix(strings.ToUpper(strings.TrimSpace(name)), "GPU-")
}

// hidesAll recognises the usual ways to hide every GPU. Slurm's is NoDevFiles.
func hidesAll(mask string) bool {
	first, _, _ := strings.Cut(strings.ToLower(strings.TrimSpace(mask)), ",")
	return slices.Contains([]string{"", "-1", "none", "void", "nodevfiles"}, first)
}

// applyMask returns the cards that CUDA_VISIBLE_DEVICES leaves. Only CUDA knows what its own
// numbers mean, but starting it takes time, so it is asked only when the mask has numbers and not just UUIDs.
func applyMask(cards []card, mask string, askCUDA func() ([]cuda.Info, error)) ([]card, error) {
	switch {
	case hidesAll(mask):
		return nil, nil
	case strings.Contains(mask, "MIG-"):
		return nil, ErrMIG
	case slices.ContainsFunc(strings.Split(mask, ","), func(name string) bool { return !isUUID(name) }):
		seen, err := askCUDA()
		return slices.DeleteFunc(slices.Clone(cards), func(c card) bool {
			return !slices.ContainsFunc(seen, func(info cuda.Info) bool { return info.UUID == c.UUID })
		}), err
	}
	return pick(cards, mask)
}

// hasNoDriver tells a host without GPUs from one whose GPUs we failed to reach.
// Clusters often give both kinds one system image, libraries included.
func hasNoDriver(err error) bool {
	if errors.Is(err, ErrDriverNotLoaded) {
		return !HasNVIDIAHardware()
	}
	_, statErr := os.Stat("/dev/nvidiactl")
	return statErr != nil && (errors.Is(err, dl.ErrNotInstalled) || errors.Is(err, dl.ErrNoCgo))
}

// HasNVIDIAHardware reports whether a GPU is on the PCI bus, with or without a driver.
func HasNVIDIAHardware() bool {
	const nvidia, displayController = "0x10de", "0x03"
	devices, _ := filepath.Glob("/sys/bus/pci/devices/*")
	return slices.ContainsFunc(devices, func(device string) bool {
		vendor, _ := os.ReadFile(filepath.Join(device, "vendor"))
		class, _ := os.ReadFile(filepath.Join(device, "class"))
		return strings.HasPrefix(string(vendor), nvidia) && strings.HasPrefix(string(class), displayController)
	})
}
