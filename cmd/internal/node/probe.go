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

	"github.com/muster-gpu/muster/cuda"
	"github.com/muster-gpu/muster/internal/codec"
)

// Only CUDA knows how a GPU's SMs can be split. A short-lived child asks it, so that the node stays free of the driver.
const (
	probeProcess = "muster-probe"
	probeTimeout = time.Minute
)

func probeMain() int {
	gpus, err := cuda.GPUs()
	if err == nil {
		err = codec.WriteFrame(os.Stdout, &gpus)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}

// offerPartitions adds each GPU's SM groups to the offer.
func (n *Node) offerPartitions(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	var complaint strings.Builder
	probe := exec.CommandContext(ctx, "/proc/self/exe")
	probe.Args, probe.Env, probe.Stderr = []string{probeProcess}, n.workerEnvironment(), &complaint
	output, err := probe.Output()
	if err != nil {
		return errors.Join(errors.New(strings.TrimSpace(complaint.String())), err)
	}
	gpus, err := codec.ReadFrame[[]cuda.Info](bytes.NewReader(output))
	if err != nil {
		return err
	}
	for _, gpu := range *gpus {
		for i := range n.offer.Devices {
			if device := &n.offer.Devices[i]; device.UUID == gpu.UUID {
				device.SMs, device.SMGranularity = gpu.SMGroups*gpu.SMGroup, gpu.SMGroup
			}
		}
	}
	return nil
}
