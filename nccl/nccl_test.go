package nccl

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/muster-gpu/muster/cuda"
	"github.com/muster-gpu/muster/internal/gputest"
)

func TestTransportsAreReadFromTheLog(t *testing.T) {
	const log = `a:7:7 [0] NCCL INFO Channel 00/02 : 0 1
a:7:7 [0] NCCL INFO Channel 00/0 : 1[0] -> 0[0] [receive] via NET/Socket/0
a:7:7 [0] NCCL INFO Channel 01/0 : 0[0] -> 1[0] [send] via NET/Socket/0
a:7:7 [0] NCCL INFO Channel 00/0 : 0[0] -> 1[1] via P2P/CUMEM/read
`
	if got := parseTransports(log); !slices.Equal(got, []string{"NET/Socket", "P2P/CUMEM"}) {
		t.Errorf("got %q", got)
	}
}

func TestTheHostIsRefused(t *testing.T) {
	host, err := cuda.Open("cpu", cuda.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer host.Close()
	if _, err := Init(host, ID{}, 1, 0); err == nil || !strings.Contains(err.Error(), "needs a GPU") {
		t.Errorf("got %v", err)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestGPUOneRank(t *testing.T) {
	t.Setenv("NCCL_SOCKET_IFNAME", "=lo")
	device, err := cuda.Open("cuda:0", cuda.Options{})
	gputest.Need(t, err)
	defer device.Close()
	_, err = Version()
	gputest.Need(t, err)

	comm, stream := must(Init(device, must(NewID()), 1, 0)), must(device.Stream(t.Context()))
	want := []int64{1, -2, 3}
	src := must(cuda.FromSlice(t.Context(), stream, want)).Array
	for name, calls := range map[string]func(dst cuda.Array) []Call{
		"allreduce":     func(dst cuda.Array) []Call { return []Call{AllReduce(dst, src, Max)} },
		"broadcast":     func(dst cuda.Array) []Call { return []Call{Broadcast(dst, src, 0)} },
		"reduce":        func(dst cuda.Array) []Call { return []Call{Reduce(dst, src, Sum, 0)} },
		"allgather":     func(dst cuda.Array) []Call { return []Call{AllGather(dst, src)} },
		"reducescatter": func(dst cuda.Array) []Call { return []Call{ReduceScatter(dst, src, Prod)} },
		"sendrecv":      func(dst cuda.Array) []Call { return []Call{Send(src, 0), Recv(dst, 0)} },
	} {
		got := make([]int64, len(want))
		dst := must(cuda.FromSlice(t.Context(), stream, got))
		err := errors.Join(comm.Enqueue(stream, calls(dst.Array)...), dst.Download(t.Context(), stream, got), comm.Err())
		if err != nil || !slices.Equal(got, want) {
			t.Errorf("%s gave %v, %v", name, got, err)
		}
	}

	if err := comm.Enqueue(stream, AllReduce(must(src.Slice(0, 2)), src, Sum)); err == nil || !strings.Contains(err.Error(), "does not fit") {
		t.Errorf("a short destination gave %v", err)
	}
	if err := comm.Enqueue(stream, Broadcast(src, src, 5)); err == nil || !strings.Contains(err.Error(), "invalid") {
		t.Errorf("a wrong root gave %v", err)
	}
	if err := errors.Join(comm.Close(), comm.Abort()); err != nil {
		t.Error(err)
	}
	if err := comm.Enqueue(stream, AllReduce(src, src, Sum)); !errors.Is(err, ErrClosed) {
		t.Errorf("after Close: %v", err)
	}
}
