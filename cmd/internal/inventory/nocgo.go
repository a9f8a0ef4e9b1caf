//go:build !cgo

package inventory

import (
	"time"

	"github.com/muster-gpu/muster/internal/dl"
	"github.com/muster-gpu/muster/job"
)

func listCards(time.Duration) ([]card, error) { return nil, dl.ErrNoCgo }

// ReadHealth fails in a build without cgo.
func ReadHealth([]string) (Driver, []Health, error) { return Driver{}, nil, dl.ErrNoCgo }

// Monitor reads what is in use on GPUs, which this build cannot reach.
type Monitor struct{}

// OpenMonitor fails in a build without cgo.
func OpenMonitor() (*Monitor, error) { return nil, dl.ErrNoCgo }

// Usage fails in a build without cgo.
func (*Monitor) Usage(string) (Usage, error) { return Usage{}, dl.ErrNoCgo }

// Load fails in a build without cgo.
func (*Monitor) Load(string) (job.DeviceLoad, error) { return job.DeviceLoad{}, dl.ErrNoCgo }

// Open fails in a build without cgo.
func (*Monitor) Open() error { return dl.ErrNoCgo }

// Condition reads nothing in a build without cgo.
func (*Monitor) Condition(string) (Condition, bool) { return Condition{}, false }

// Xids has none in a build without cgo.
func (*Monitor) Xids() []Xid { return nil }

// Close has nothing to release.
func (*Monitor) Close() bool { return true }

// Hanging knows of no call in a build without cgo.
func (*Monitor) Hanging(string, time.Duration) bool { return false }
