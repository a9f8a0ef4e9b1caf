package cluster

import (
	"io"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/muster-gpu/muster/internal/ports"
)

// relay passes a port's traffic on to another, and loses all of it while it is cut.
type relay struct{ cut atomic.Bool }

// startRelay returns the relay's own address.
func startRelay(t *testing.T, at, to netip.AddrPort) (*relay, netip.AddrPort) {
	t.Helper()
	tcp, udp, err := listen(at, ports.Range{})
	if err != nil {
		t.Fatal(err)
	}
	r := &relay{}
	var relaying sync.WaitGroup
	t.Cleanup(func() { tcp.Close(); udp.Close(); relaying.Wait() })
	relaying.Go(func() {
		buffer := make([]byte, 64<<10)
		for size, err := udp.Read(buffer); err == nil; size, err = udp.Read(buffer) {
			if !r.cut.Load() {
				_, _ = udp.WriteToUDPAddrPort(buffer[:size], to)
			}
		}
	})
	relaying.Go(func() {
		for near, err := tcp.Accept(); err == nil; near, err = tcp.Accept() {
			far, err := net.Dial("tcp", to.String())
			if err != nil {
				near.Close()
				continue
			}
			for _, ends := range [][2]net.Conn{{near, far}, {far, near}} {
				relaying.Go(func() {
					conn := closeWith(t.Context(), ends[0])
					defer conn.Close()
					_, _ = io.Copy(lossyWriter{conn, r}, ends[1])
				})
			}
		}
	})
	return r, addrPort(tcp.Addr())
}

type lossyWriter struct {
	to    io.Writer
	relay *relay
}

func (w lossyWriter) Write(data []byte) (int, error) {
	if w.relay.cut.Load() {
		return len(data), nil
	}
	return w.to.Write(data)
}
