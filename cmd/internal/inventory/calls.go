//go:build cgo

package inventory

import (
	"sync"
	"time"
)

// calls keeps track of a monitor's calls to NVML, which must not be shut down under one. A read-write lock would not do:
// a call can hang on a sick GPU, and a writer that waits for it would keep out the calls about all the others.
type calls struct {
	mu       sync.Mutex
	allowed  bool
	underWay map[*call]bool
}

type call struct {
	uuid  string // is empty if the call is about no one GPU
	began time.Time
}

func (c *calls) allow(allowed bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.allowed = allowed
}

// begin reports whether a call may be made. If so, the caller calls end after it.
func (c *calls) begin(uuid string) (end func(), allowed bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.allowed {
		return nil, false
	}
	if c.underWay == nil {
		c.underWay = map[*call]bool{}
	}
	one := &call{uuid, time.Now()}
	c.underWay[one] = true
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.underWay, one)
	}, true
}

// await reports whether all calls have ended within the timeout.
func (c *calls) await(timeout time.Duration) bool {
	const interval = 5 * time.Millisecond
	for deadline := time.Now().Add(timeout); ; time.Sleep(interval) {
		c.mu.Lock()
		idle := len(c.underWay) == 0
		c.mu.Unlock()
		if idle || time.Now().After(deadline) {
			return idle
		}
	}
}

func (c *calls) overdue(uuid string, after time.Duration) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for one := range c.underWay {
		if one.uuid == uuid && time.Since(one.began) >= after {
			return true
		}
	}
	return false
}
