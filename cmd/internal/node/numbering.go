package node

import (
	"bytes"
	"context"
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/muster-gpu/muster/cmd/internal/inventory"
	"github.com/muster-gpu/muster/cmd/internal/node/cgroup"
	"github.com/muster-gpu/muster/cmd/internal/node/environment"
	"github.com/muster-gpu/muster/cuda"
	"github.com/muster-gpu/muster/internal/codec"
)

// A wrong number in CUDA_VISIBLE_DEVICES would give a rank another job's GPU. So the node assumes nothing about how GPUs
// are numbered, nor that its cgroups hide them: a short-lived child asks CUDA and NVML. Starting CUDA takes up to seconds,
// so the answer is kept for as long as NVML's list stays the same. A GPU that is lost or put in MIG mode changes that list.
const (
	numberingProcess = "muster-numbering"
	numberingTimeout = 30 * time.Second
)

func numberingMain() error {
	nvml, err := inventory.Order()
	if err != nil {
		return err
	}
	gpus, err := cuda.GPUs()
	if err != nil {
		return err
	}
	seen := environment.Numbering{NVML: nvml}
	for _, gpu := range gpus {
		seen.CUDA = append(seen.CUDA, gpu.UUID)
	}
	return codec.WriteFrame(os.Stdout, &seen)
}

// numbering returns how the host's GPUs are numbered now. If that cannot be found out it is empty, and ranks get UUIDs.
func (n *Node) numbering(ctx context.Context) environment.Numbering {
	if slices.ContainsFunc(n.config.GPUs, func(gpu inventory.GPU) bool { return n.health.State(gpu.UUID).Showing == nvmlHangs.Fault }) {
		return environment.Numbering{} // NVML's list would need an answer about that GPU too.
	}
	// A call that hangs in the driver keeps its goroutine. Later callers join it, and wait only for what is left of its timeout.
	timeout := numberingTimeout
	if began := n.numberingBegan.Load(); began != nil {
		timeout -= time.Since(*began)
	}
	answer := n.numberingCalls.DoChan("", func() (any, error) {
		n.numberingBegan.Store(new(time.Now()))
		defer n.numberingBegan.Store(nil)
		return n.currentNumbering()
	})
	err := context.DeadlineExceeded
	select {
	case result := <-answer:
		if err = result.Err; err == nil {
			return result.Val.(environment.Numbering)
		}
	case <-ctx.Done():
	case <-time.After(timeout):
	}
	if ctx.Err() == nil && n.ctx.Err() == nil {
		n.config.Log.Warn("cannot tell how CUDA numbers the GPUs, so CUDA_VISIBLE_DEVICES holds UUIDs for now", "error", err)
	}
	return environment.Numbering{}
}

// currentNumbering has one caller at a time.
func (n *Node) currentNumbering() (environment.Numbering, error) {
	order, err := inventory.Order()
	usable := n.usableGPUs() // CUDA may pass over a GPU that has failed while NVML still lists it
	if err != nil || slices.Equal(order, n.lastNumbering.NVML) && slices.Equal(usable, n.lastUsable) {
		return n.lastNumbering, err
	}
	found, err := n.askNumbering("")
	if err == nil && n.cgroups.NoGPUFilter == nil && len(found.NVML) > 1 {
		found, err = n.underFilter(found)
	}
	if err == nil {
		n.lastNumbering, n.lastUsable = found, usable
	}
	return found, err
}

// underFilter finds out what a job's cgroup does to the host's numbering, with a cgroup for the node's last working GPU.
func (n *Node) underFilter(host environment.Numbering) (environment.Numbering, error) {
	for _, gpu := range slices.Backward(n.config.GPUs) {
		if !slices.Contains(host.NVML, gpu.UUID) || !slices.Contains(host.CUDA, gpu.UUID) {
			continue
		}
		dir := n.cgroups.Dir("numbering")
		n.removeCgroup(dir) // of a daemon that was killed
		if err := dir.Create(cgroup.Limits{FilterGPUs: true, GPUs: []int{gpu.Minor}}); err != nil {
			return host, err
		}
		inside, err := n.askNumbering(dir)
		n.removeCgroup(dir)
		sees := func(nvml, cuda []string) bool {
			return slices.Equal(inside.NVML, nvml) && slices.Equal(inside.CUDA, cuda)
		}
		if host.Filtered = sees([]string{gpu.UUID}, []string{gpu.UUID}); !host.Filtered && !sees(host.NVML, host.CUDA) {
			host.CUDA = nil // The libraries take the filter differently, so no number is safe.
		}
		return host, err
	}
	return host, errors.New("none of the node's GPUs works")
}

// askNumbering runs the child, in a cgroup unless that is empty.
func (n *Node) askNumbering(dir cgroup.Dir) (environment.Numbering, error) {
	ctx, cancel := context.WithTimeout(n.ctx, numberingTimeout)
	defer cancel()
	env := slices.DeleteFunc(n.environment().Worker(), func(entry string) bool { return strings.HasPrefix(entry, "CUDA_VISIBLE_DEVICES=") })
	env = append(env, environment.OrderVariable+"="+environment.BusOrder)
	var complaint strings.Builder
	child := exec.CommandContext(ctx, "/proc/self/exe")
	child.Args, child.Env, child.Stderr = []string{numberingProcess}, env, &complaint
	opened, err := dir.Open()
	if err != nil {
		return environment.Numbering{}, err
	}
	if opened != nil {
		defer opened.Close()
		child.SysProcAttr = &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: int(opened.Fd())}
	}
	output, err := child.Output()
	if err != nil {
		return environment.Numbering{}, errors.Join(errors.New(strings.TrimSpace(complaint.String())), err)
	}
	seen, err := codec.ReadFrame[environment.Numbering](bytes.NewReader(output))
	if err != nil {
		return environment.Numbering{}, err
	}
	return *seen, nil
}
