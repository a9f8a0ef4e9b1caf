package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/muster-gpu/muster/cmd/internal/inventory"
	"github.com/muster-gpu/muster/cuda"
	"github.com/muster-gpu/muster/internal/dl"
	"github.com/muster-gpu/muster/job"
)

const (
	adviceToLeaveOut = "until then, leave it out with the node's --gpus"
	adviceForLostGPU = "look for an Xid in dmesg, and reboot the host; " + adviceToLeaveOut
)

func (e *examination) checkDriver() []job.Finding {
	if !e.IsNode {
		found, err := inventory.Find("all", cuda.GPUs)
		if err != nil {
			return []job.Finding{driverFault(err)}
		}
		for _, gpu := range found.GPUs {
			e.GPUs = append(e.GPUs, gpu.UUID)
		}
		e.LeftOut = JudgeLeftOut(found.LeftOut)
	}
	if len(e.GPUs) == 0 {
		return []job.Finding{e.withoutGPUs()}
	}
	var err error
	if e.driver, e.health, err = inventory.ReadHealth(e.GPUs); err != nil {
		return []job.Finding{driverFault(err)}
	}
	seen, err := cuda.GPUs()
	if err != nil {
		return []job.Finding{driverFault(err)}
	}
	for i := range e.health {
		if gpu := &e.health[i]; gpu.Lost == nil && !slices.ContainsFunc(seen, func(info cuda.Info) bool { return strings.EqualFold(info.UUID, gpu.UUID) }) {
			gpu.Lost = errors.New("NVML lists it, and CUDA does not")
		}
	}
	detail := cmp.Or(e.driver.Version, "of an unknown version")
	if e.driver.CUDA > 0 {
		detail += fmt.Sprintf(", for CUDA %d.%d", e.driver.CUDA/1000, e.driver.CUDA%1000/10)
	}
	if library, err := dl.Open(dl.CUDA); err == nil {
		detail += ", " + origin(dl.CUDA, library)
	}
	return []job.Finding{{Level: job.LevelOK, Detail: detail, Value: e.driver.Version}}
}

// JudgeLeftOut takes the reasons for which GPUs cannot be used. Somebody has chosen MIG mode, so that is only a warning.
func JudgeLeftOut(reasons []error) (findings []job.Finding) {
	for _, why := range reasons {
		if errors.Is(why, inventory.ErrMIG) {
			findings = append(findings, warn(why.Error(), driverFault(why).Advice))
		} else {
			findings = append(findings, fail(why.Error(), adviceForLostGPU+"; if it works again, reload the node"))
		}
	}
	return findings
}

func (e *examination) withoutGPUs() job.Finding {
	if !inventory.HasNVIDIAHardware() {
		return skip("no GPU, so none is needed")
	}
	if _, err := dl.Open(dl.NVML); err != nil {
		return warn("this host has an NVIDIA GPU that Muster cannot use: "+err.Error(), driverFault(err).Advice)
	}
	return skip("no GPU is used: --gpus or CUDA_VISIBLE_DEVICES leaves out this host's, or a container hides them")
}

// driverFault advises on a driver that does not work. It knows two of NVIDIA's errors by their words, which have not changed in many releases.
func driverFault(err error) job.Finding {
	says := func(words string) bool { return strings.Contains(strings.ToLower(err.Error()), words) }
	advice := "see whether nvidia-smi works and what dmesg says of NVRM; then reload the driver or reboot"
	switch {
	case errors.Is(err, dl.ErrNoCgo):
		advice = adviceForCgo
	case errors.Is(err, dl.ErrNotInstalled):
		advice = "install NVIDIA's driver, or give a container --gpus all; then restart the node"
	case isMisdirected(dl.NVML) || isMisdirected(dl.CUDA):
		advice = "correct or unset that variable where the node starts, and restart the node"
	case says("mismatch"):
		advice = "the driver was upgraded while its kernel module was loaded: reboot the host"
	case errors.Is(err, inventory.ErrDriverNotLoaded):
		advice = "run modprobe nvidia; if that fails, rebuild the module for this kernel with dkms autoinstall"
	case says("system_not_ready"):
		advice = "start nvidia-fabricmanager, in the same version as the driver"
	case errors.Is(err, inventory.ErrMIG):
		advice = "turn MIG off with nvidia-smi -mig 0, or leave that GPU out with the node's --gpus"
	case errors.Is(err, inventory.ErrVisibleDevices):
		advice = "correct or unset CUDA_VISIBLE_DEVICES where the node starts"
	}
	return fail(err.Error(), advice)
}

// isMisdirected reports whether a library's MUSTER_LIB variable names a place from which it does not load.
func isMisdirected(name dl.Name) bool {
	_, err := dl.Open(name)
	return err != nil && os.Getenv(name.Setting()) != ""
}

func (e *examination) checkGPUs() (findings []job.Finding) {
	findings = slices.Clone(e.LeftOut)
	var models, unread []string
	healthy := map[string]int{}
	for _, gpu := range e.health {
		if faults := judgeGPU(gpu); len(faults) > 0 {
			findings = append(findings, faults...)
			continue
		}
		healthy[gpu.Name]++
		if healthy[gpu.Name] == 1 {
			models = append(models, gpu.Name)
		}
		unread = append(unread, gpu.Unread...)
	}
	if len(models) == 0 {
		return findings
	}
	for i, name := range models {
		models[i] = fmt.Sprintf("%d × %s", healthy[name], name)
	}
	detail := strings.Join(models, ", ") + ", with no fault"
	if len(unread) > 0 {
		slices.Sort(unread)
		detail += " known; NVML does not tell of " + strings.Join(slices.Compact(unread), ", ")
	}
	return append(findings, ok(detail))
}

func judgeGPU(gpu inventory.Health) (findings []job.Finding) {
	reset := "drain the node, and run nvidia-smi --gpu-reset -i " + gpu.UUID + " or reboot"
	if gpu.Lost != nil {
		return []job.Finding{fail(gpu.UUID+" cannot be used: "+gpu.Lost.Error(), adviceForLostGPU)}
	}
	for _, fault := range []struct {
		found bool
		job.Finding
	}{
		{gpu.Recovery != "", fail("takes no jobs: "+gpu.Recovery, reset)},
		{gpu.RepairFailed, fail("has bad memory that it could not set aside", "have it replaced; "+adviceToLeaveOut)},
		{gpu.Prohibited, fail("is set to run no programs", "run nvidia-smi -c DEFAULT -i "+gpu.UUID)},
		{gpu.Exclusive, warn("takes one process at a time, so a command cannot share it", "run nvidia-smi -c DEFAULT -i "+gpu.UUID)},
		{gpu.MemoryErrors > 0, warn("has had "+plural(int(gpu.MemoryErrors), "uncorrected memory error"), reset+"; have it replaced if they return")},
		{gpu.RepairPending, warn("waits for a reset to set bad memory aside", reset)},
		{gpu.Throttled, warn("is slowed down by heat or by its power supply", "look at the cooling and the power; nvidia-smi -q -d PERFORMANCE says which")},
		{gpu.Lanes < gpu.MostLanes, warn(fmt.Sprintf("uses %d of its %d PCIe lanes", gpu.Lanes, gpu.MostLanes), "if that stays so under load, reseat the card or move it to a wider slot")},
	} {
		if fault.found {
			fault.Detail = gpu.UUID + " " + fault.Detail
			findings = append(findings, fault.Finding)
		}
	}
	return findings
}

// origin says where a library came from.
func origin(name dl.Name, library *dl.Library) string {
	from := "from " + library.Path()
	switch {
	case os.Getenv(name.Setting()) != "":
		return from + " (by " + name.Setting() + ")"
	case strings.Contains(from, "-packages/nvidia/"):
		return from + " (pip)"
	}
	return from
}
