package node

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/muster-gpu/muster/cmd/internal/node/worker"
	"github.com/muster-gpu/muster/cuda"
	"github.com/muster-gpu/muster/internal/codec"
	"github.com/muster-gpu/muster/nccl"
)

// Only CUDA knows how a GPU's SMs can be split, and whether it works. Short-lived children ask it, so that the node stays free of the driver.
const (
	askCUDAProcess  = "muster-ask-cuda"
	selfTestProcess = "muster-self-test"
	childTimeout    = time.Minute
)

type findings struct {
	GPUs []cuda.Info
	NCCL int
}

func askCUDAMain() error {
	gpus, err := cuda.GPUs()
	if err != nil {
		return err
	}
	version, _ := nccl.Version() // 0 if it is missing, which matters only to a job that needs it
	return codec.WriteFrame(os.Stdout, &findings{gpus, version})
}

// runChild returns what one of those children writes. It does not wait past the timeout, since one that is stuck in the driver cannot be killed.
func runChild(ctx context.Context, env []string, args ...string) ([]byte, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, childTimeout, fmt.Errorf("no answer within %v", childTimeout))
	defer cancel()
	var output, complaint bytes.Buffer
	child := exec.CommandContext(ctx, "/proc/self/exe")
	child.Args, child.Env, child.Stdout, child.Stderr = args, env, &output, &complaint
	ended := make(chan error, 1)
	go func() { ended <- child.Run() }()
	select {
	case err := <-ended:
		if err != nil && complaint.Len() > 0 {
			err = errors.New(strings.TrimSpace(complaint.String()))
		}
		return output.Bytes(), err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func askCUDA(ctx context.Context, env []string) (*findings, error) {
	output, err := runChild(ctx, env, askCUDAProcess)
	if err != nil {
		return nil, err
	}
	return codec.ReadFrame[findings](bytes.NewReader(output))
}

// VisibleGPUs is [cuda.GPUs] for a daemon. A process that starts CUDA itself keeps the GPUs from being reset for as long as it lives.
func VisibleGPUs() ([]cuda.Info, error) {
	found, err := askCUDA(context.Background(), os.Environ())
	if err != nil {
		return nil, err
	}
	return found.GPUs, nil
}

// selfTest tests a GPU as a fresh device worker would.
func (n *Node) selfTest(ctx context.Context, uuid string) error {
	_, err := runChild(ctx, append(n.environment().Worker(), worker.Showing([]string{uuid})), selfTestProcess, uuid)
	return withFabricAdvice(err)
}

// withFabricAdvice knows CUDA's error by its name, which is all that a child passes on.
func withFabricAdvice(err error) error {
	if err != nil && strings.Contains(err.Error(), "CUDA_ERROR_SYSTEM_NOT_READY") {
		return errors.New("CUDA does not start without nvidia-fabricmanager (CUDA_ERROR_SYSTEM_NOT_READY)")
	}
	return err
}

// completeOffer adds the SM groups of some GPUs, and NCCL's version, to the offer.
func (n *Node) completeOffer(ctx context.Context, uuids []string) error {
	if n.config.NoCUDA || len(uuids) == 0 {
		return nil
	}
	found, err := askCUDA(ctx, append(n.environment().Worker(), worker.Showing(uuids)))
	if err != nil {
		return withFabricAdvice(fmt.Errorf("CUDA does not start: %w", err))
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if found.NCCL > 0 {
		n.offer.NCCL = nccl.FormatVersion(found.NCCL)
	}
	for _, gpu := range found.GPUs {
		for i := range n.offer.Devices {
			if device := &n.offer.Devices[i]; device.UUID == gpu.UUID {
				device.SMs, device.SMGranularity = gpu.SMGroups*gpu.SMGroup, gpu.SMGroup
			}
		}
	}
	return nil
}
