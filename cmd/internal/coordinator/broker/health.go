package broker

import (
	"errors"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/muster-gpu/muster/cmd/internal/hang"
)

// hangTimeout is how long the server may take to report on its streams, or to stop. Less would give up on a disk that is only slow.
const hangTimeout = 30 * time.Second

// ErrHung reports a server that does not stop. Only the end of the process frees its files and ports.
var ErrHung = errors.New("the embedded NATS server hangs")

// Fault returns why the server needs a restart, or nil. After almost any failed write, a stream takes nothing until then.
func (b *Broker) Fault() error {
	current := b.current.Load()
	if failure := current.log.writeFailure.Load(); failure != nil {
		return errors.New(*failure)
	}
	if !current.Running() || !current.JetStreamEnabled() {
		return errors.New("JetStream has stopped")
	}
	var health *server.HealthStatus
	if !hang.ReturnsWithin(hangTimeout, func() { health = current.Healthz(&server.HealthzOptions{Details: true}) }) {
		return ErrHung
	}
	// Its other complaints, such as that a replica lags, pass by themselves.
	for _, complaint := range health.Errors {
		if strings.Contains(complaint.Error, "write error") {
			current.log.writeFailure.Store(&complaint.Error)
			return errors.New(complaint.Error)
		}
	}
	return nil
}

// HasAllPeers reports whether every other server is connected, so that this one can be spared for a while.
func (b *Broker) HasAllPeers() bool { return b.current.Load().NumRemotes() >= len(b.config.Routes)-1 }

// Leads reports whether this server leads a replicated stream, and so answers its readers.
func (b *Broker) Leads(stream string) bool {
	return b.current.Load().JetStreamIsStreamLeader(server.DEFAULT_GLOBAL_ACCOUNT, stream)
}
