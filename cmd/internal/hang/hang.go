// Package hang bounds the wait for a call that cannot be interrupted, such as one into a driver or a file system.
package hang

import "time"

// ReturnsWithin reports whether call returns in time. If not, call keeps its goroutine, so the caller must not use what it writes.
func ReturnsWithin(timeout time.Duration, call func()) bool {
	returned := make(chan struct{})
	go func() {
		defer close(returned)
		call()
	}()
	select {
	case <-returned:
		return true
	case <-time.After(timeout):
		return false
	}
}
