package worker

import (
	"errors"
	"slices"
	"time"

	"github.com/muster-gpu/muster/cuda"
)

const flushLimit = 200 * time.Millisecond

// checkDevice tells the Keeper if the device is poisoned, before the caller can tell it anything else.
// From then on the Keeper ignores what ranks say, and itself decides which job is at fault.
func (s *server) checkDevice() {
	select {
	case <-s.ready:
	default:
		return
	}
	poison, ok := errors.AsType[*cuda.FaultError](s.device.Err())
	if !ok {
		return
	}
	s.poisoned.Do(func() {
		suspects, shares := s.suspects()
		flushed := make(chan struct{})
		go func() {
			defer close(flushed)
			for _, share := range shares {
				_ = share.Close() // This writes out what its kernels printed, such as a failed assert.
			}
		}()
		waitFor(flushed, flushLimit)
		s.link.send(message{Kind: kindFault, Fault: &fault{Cause: poison.Cause.Error(), Suspects: suspects}})
	})
}

// suspects returns the tasks whose kernels were in flight, and the shares that launched those.
func (s *server) suspects() (suspects []suspect, shares []*cuda.Device) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, t := range s.tasks {
		var kernels []string
		for _, share := range t.shares {
			if own, ok := errors.AsType[*cuda.FaultError](share.Err()); ok && len(own.Kernels) > 0 {
				kernels, shares = append(kernels, own.Kernels...), append(shares, share)
			}
		}
		if slices.Sort(kernels); kernels != nil {
			suspects = append(suspects, suspect{ID: t.id, Kernels: slices.Compact(kernels)})
		}
	}
	return suspects, shares
}
