package worker

import (
	"context"
	"fmt"
	"strings"

	"github.com/muster-gpu/muster/cuda"
	"github.com/muster-gpu/muster/internal/rendezvous"
)

// Overhead is what a worker holds of its GPU beside its jobs' budgets.
const Overhead = cuda.ContextBytes + cuda.CommunicatorBytes

// maxStreams is as many as a device may have. The node's ledger and each rank's share
// already bound what jobs take, and collectives need streams beyond those.
const maxStreams = 1024

// openDevice sets the device-wide budgets. Each rank opens the device again when it joins, and takes its share.
func openDevice(h hello) (*cuda.Device, error) {
	if h.Device == rendezvous.CPU {
		return cuda.Open(h.Device, cuda.Options{Memory: h.Budget, Streams: maxStreams, Generation: h.Generation})
	}
	gpus, err := cuda.GPUs()
	if err != nil {
		return nil, err
	}
	options := cuda.Options{Streams: maxStreams, Generation: h.Generation}
	for _, gpu := range gpus {
		if strings.EqualFold(gpu.UUID, h.Device) && h.Budget > 0 {
			options.Memory = min(h.Budget+Overhead, gpu.Memory)
		}
	}
	return cuda.Open(h.Device, options)
}

// selfTest moves a pattern through the device. It compiles nothing, since a missing compiler is no fault of the device.
func selfTest(device *cuda.Device) error {
	const words, mark = 1024, 0xa5a5_5a5a
	ctx, cancel := context.WithTimeout(context.Background(), selfTestLimit)
	defer cancel()
	share, err := device.Share(cuda.Options{Name: "the self-test"})
	if err != nil {
		return err
	}
	defer share.Close()
	stream, err := share.Stream(ctx)
	if err != nil {
		return err
	}
	want, got := make([]uint32, words), make([]uint32, words)
	for i := range want {
		want[i] = uint32(i) * 0x9e37_79b9
	}
	buffer, err := cuda.FromSlice(ctx, stream, want)
	if err != nil {
		return err
	}
	half, err := buffer.Slice(0, words/2)
	if err == nil {
		err = half.Fill(stream, mark)
	}
	if err == nil {
		err = buffer.Download(ctx, stream, got)
	}
	for i := 0; i < words && err == nil; i++ {
		if i < words/2 {
			want[i] = mark
		}
		if got[i] != want[i] {
			err = fmt.Errorf("word %d of its memory reads %#x after %#x was written", i, got[i], want[i])
		}
	}
	return err
}
