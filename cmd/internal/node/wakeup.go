package node

// wakeup tells one goroutine to look again. Any number of fires before it does count as one.
type wakeup chan struct{}

func newWakeup() wakeup { return make(wakeup, 1) }

func (w wakeup) fire() {
	select {
	case w <- struct{}{}:
	default:
	}
}
