package wire

import (
	"time"

	"github.com/muster-gpu/muster/job"
)

// What those who watch a whole cluster ask of the coordinator.
const (
	BrowseJobs Method[job.Query, job.Page] = "muster.api.browse"
	GetTotals  Method[Empty, Totals]       = "muster.api.totals"
)

// Totals counts jobs, with each element of an array as one.
type Totals struct {
	Queued  int `json:"queued"`
	Running int `json:"running"`
	// OldestQueued is the time since the first of the queued jobs was submitted.
	OldestQueued time.Duration `json:"oldest_queued"`

	// The rest count from the start of the leader's term.
	Started  int               `json:"started"` // attempts
	Requeued int               `json:"requeued"`
	Ended    map[job.State]int `json:"ended"`
}

// TicketFrom asks one boot of one coordinator, whether it leads or not, for a way into its web page.
func TicketFrom(boot string) Method[TicketRequest, Ticket] {
	return Method[TicketRequest, Ticket]("muster.ticket." + boot)
}

// TicketRequest names whom the ticket is to log in.
type TicketRequest struct {
	User string `json:"user"`
}

// Ticket logs in once.
type Ticket struct {
	// Listen is the page's IP address and port. The address may be unspecified, or loopback.
	Listen string `json:"listen"`
	// Path leads to the page and holds the secret.
	Path string `json:"path"`
}
