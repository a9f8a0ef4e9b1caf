//go:build cgo

package ipc

import (
	"errors"
	"net"
	"testing"
	"time"

	"github.com/muster-gpu/muster/collective/internal/audit"
	"github.com/muster-gpu/muster/collective/internal/call"
	"github.com/muster-gpu/muster/collective/internal/tcp"
	"github.com/muster-gpu/muster/cuda"
	"github.com/muster-gpu/muster/internal/testrig/standin"
)

// newLink returns a link, and the peer's end of it.
func newLink(t *testing.T) (link, net.Conn) {
	t.Helper()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	peer, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	conn, err := listener.AcceptTCP()
	if err != nil {
		t.Fatal(err)
	}
	socket, err := tcp.Detach(conn)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { socket.Close() })
	return link{socket: socket}, peer
}

func TestALoanThatEndsWhileTheMappingsAreBusyIsNotUsed(t *testing.T) {
	if !standin.Rerun(t, 1, "host") {
		return
	}
	device, err := cuda.Open("cuda:0", cuda.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer device.Close()
	stream, err := device.Stream(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	toLender, lender := newLink(t)
	g := &Group{Config: Config{Audit: audit.Start(audit.Config{Size: 2})}, device: device, links: []link{{}, toLender}}

	// Another communicator of the process has the mappings until the lender has given up.
	const pause = 100 * time.Millisecond
	mapped.Lock()
	time.AfterFunc(pause, func() {
		defer mapped.Unlock()
		lender.Close()
		time.Sleep(pause)
	})
	err = g.Borrow(t.Context(), &Task{Lenders: []int{1}, Stream: stream, Enqueue: func([]cuda.Array) error {
		t.Error("the work began after the lender had taken its buffer back")
		return nil
	}})
	if lost, isPeer := errors.AsType[*call.PeerError](err); !isPeer || lost.Rank != 1 {
		t.Errorf("got %v, want the loss of rank 1", err)
	}
}
