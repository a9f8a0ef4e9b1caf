//go:build cgo && !gorgonia

package nccl

import (
	"errors"
	"runtime"
	"strings"
	"testing"

	"github.com/muster-gpu/muster/cuda"
	"github.com/muster-gpu/muster/internal/standin"
)

func TestOneStandInRank(t *testing.T) {
	if standin.Rerun(t, 1, "a") {
		oneRankInEachMode(t)
		initGivesUp(t)
	}
}

func TestTheEnvironmentOverridesTheMode(t *testing.T) {
	if !standin.Rerun(t, 1, "a") {
		return
	}
	for value, nonBlocking := range map[string]bool{"0": true, "1": false} {
		t.Setenv("NCCL_COMM_BLOCKING", value)
		device := openGPU(t, "cuda:0")
		for _, comm := range []*Comm{must(Init(device, must(NewID()), 1, 0)), must(InitNonBlocking(t.Context(), device, must(NewID()), 1, 0))} {
			if comm.nonBlocking != nonBlocking {
				t.Errorf("NCCL_COMM_BLOCKING=%s gave non-blocking %v", value, comm.nonBlocking)
			}
			oneRank(t, device, comm)
		}
	}
}

// initPair makes both ranks of a non-blocking communicator.
func initPair(t *testing.T, devices [2]*cuda.Device) (comms [2]*Comm, err error) {
	id, second := must(NewID()), make(chan error)
	go func() {
		var err error
		comms[1], err = InitNonBlocking(t.Context(), devices[1], id, 2, 1)
		second <- err
	}()
	comms[0], err = InitNonBlocking(t.Context(), devices[0], id, 2, 0)
	err = errors.Join(err, <-second)
	return comms, err
}

func TestAFailureInTheBackgroundFailsInit(t *testing.T) {
	if !standin.Rerun(t, 1, "a") {
		return
	}
	device := openGPU(t, "cuda:0")
	if _, err := initPair(t, [2]*cuda.Device{device, device}); err == nil || !strings.Contains(err.Error(), "invalid usage") {
		t.Errorf("two ranks on one GPU gave %v", err)
	}
}

func TestAbortFreesACallThatWaitsForADeadPeer(t *testing.T) {
	if !standin.Rerun(t, 2, "a") {
		return
	}
	device := openGPU(t, "cuda:0")
	comms, err := initPair(t, [2]*cuda.Device{device, openGPU(t, "cuda:1")})
	if err != nil {
		t.Fatal(err)
	}
	stream := must(device.Stream(t.Context()))
	data := must(cuda.FromSlice(t.Context(), stream, []int32{1})).Array
	if err := comms[1].Abort(); err != nil {
		t.Fatal(err)
	}

	sent := make(chan error)
	go func() { sent <- comms[0].Enqueue(stream, Send(data, 1)) }()
	for comms[0].inside.TryLock() {
		comms[0].inside.Unlock()
		runtime.Gosched()
	}
	// The stand-in would refuse a question or an abort from this thread.
	for range 1000 {
		if err := comms[0].Err(); err != nil {
			t.Fatalf("while the call waits: %v", err)
		}
	}
	if err := comms[0].Abort(); err != nil {
		t.Error(err)
	}
	if err := <-sent; !errors.Is(err, ErrClosed) {
		t.Errorf("the call gave %v", err)
	}
	if err := stream.Sync(t.Context()); err != nil {
		t.Error(err)
	}
}

func TestANonBlockingCallAllocatesNothing(t *testing.T) {
	if !standin.Rerun(t, 1, "a") {
		return
	}
	device := openGPU(t, "cuda:0")
	comm, stream := must(InitNonBlocking(t.Context(), device, must(NewID()), 1, 0)), must(device.Stream(t.Context()))
	defer comm.Close()
	data := must(cuda.FromSlice(t.Context(), stream, []int32{1})).Array
	allocations := testing.AllocsPerRun(100, func() {
		if err := comm.Enqueue(stream, AllReduce(data, data, Sum)); err != nil {
			t.Fatal(err)
		}
	})
	if allocations > 0 {
		t.Errorf("a call allocates %v times", allocations)
	}
}
