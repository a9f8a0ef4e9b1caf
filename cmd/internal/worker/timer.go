package worker

import "time"

const (
	idleLimit    = 10 * time.Minute
	firstBackoff = 50 * time.Millisecond
	// A user's bugs delay the next worker only a little; a sick device is tested at longer intervals.
	maxBackoff       = 3 * time.Second
	maxHealthBackoff = time.Minute
)

// A Keeper's one timer ends an idle worker, or starts the next. These methods are called with k.mu held.

func (k *Keeper) stopTimer() {
	if k.timer != nil {
		k.timer.Stop()
		k.timer = nil
	}
}

// after replaces the timer. It calls action with k.mu held.
func (k *Keeper) after(delay time.Duration, action func()) {
	if k.stopTimer(); k.closed {
		return
	}
	var timer *time.Timer
	timer = time.AfterFunc(delay, func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		if k.timer == timer {
			action()
		}
	})
	k.timer = timer
}

func (k *Keeper) watchIdle(w *process) {
	if k.worker == w && len(w.runs) == 0 {
		k.after(idleLimit, func() { w.end(ending{cause: "it was idle"}) })
	}
}

// startLater starts the next generation after a back-off. It is then warm for the next job, and has tested the device.
func (k *Keeper) startLater(env []string) {
	limit := maxBackoff
	if k.state.Unhealthy != "" {
		limit = maxHealthBackoff
	}
	delay := min(firstBackoff<<min(k.failures, 20), limit)
	k.failures++
	k.notBefore = time.Now().Add(min(delay, maxBackoff))
	k.after(delay, func() {
		if k.worker == nil {
			_ = k.spawn(env) // It has marked the device, and will try again.
		}
	})
}
