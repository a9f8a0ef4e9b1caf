package node

import (
	"cmp"
	"fmt"
	"net"
	"strconv"

	"github.com/muster-gpu/muster/internal/ports"
	"github.com/muster-gpu/muster/internal/wire"
)

// Seconds pass before a rank binds its MASTER_PORT. These lie below the ports that the kernel gives out meanwhile.
var defaultMasterPorts = ports.Range{First: 20000, Last: 29999}

// chooseMasterPort finds a free port for rank 0, and claims it for as long as the attempt runs.
// The claim is an abstract socket, so it holds against every node on the host, and ends with this one.
func (a *attempt) chooseMasterPort() error {
	n := a.node
	err := cmp.Or(n.config.Ports, defaultMasterPorts).Try(func(port int) error {
		claim, err := net.ListenPacket("unixgram", "@muster-master-port-"+strconv.Itoa(port))
		if err != nil {
			return err
		}
		trial, err := net.Listen("tcp", net.JoinHostPort(n.network.ip.String(), strconv.Itoa(port)))
		if err != nil {
			claim.Close()
			return err
		}
		trial.Close()
		a.portClaim = claim
		a.update(func(r *wire.AttemptReport) { r.MasterPort, a.masterPort = port, port })
		return nil
	})
	if err != nil {
		return fmt.Errorf("choose MASTER_PORT: %w", err)
	}
	return nil
}
