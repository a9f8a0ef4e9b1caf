package runner

import (
	"maps"
	"slices"
	"sync"
	"time"
)

const (
	// clientPatience is how long an attempt that ends waits for a session's client to read on.
	clientPatience = time.Second
	// exitPatience is how long it then waits for the client to fetch the last output and the exit code, which would be lost.
	exitPatience = 5 * time.Second
)

// Stop gives SIGTERM and the grace to the ranks, and to the programs of the sessions.
func (h *ProcessHandle) Stop() {
	h.Reaper.Stop()
	go func() { // a session that is starting holds the lock, and the caller must not wait
		sessions, _ := h.beginEnding()
		for _, s := range sessions {
			s.reaper.Stop()
		}
	}()
}

// Kill gives SIGKILL to the ranks and the sessions.
func (h *ProcessHandle) Kill() {
	h.Reaper.Kill()
	go func() { // as in Stop
		h.refuseSessions()
		sessions, _ := h.beginEnding()
		for _, s := range sessions {
			s.abandon()
		}
	}()
}

func (h *ProcessHandle) refuseSessions() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.ended = true
}

// beginEnding starts the sessions' grace, unless it has begun, and returns those that have not finished.
func (h *ProcessHandle) beginEnding() (_ []*session, graceEnd time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.graceEnd.IsZero() {
		h.graceEnd = time.Now().Add(h.group.Work.Grace)
	}
	return slices.DeleteFunc(slices.Collect(maps.Values(h.sessions)), func(s *session) (over bool) {
		s.update(func() { s.jobEnding, over = true, s.finished && (s.told || s.abandoned) })
		return over
	}), h.graceEnd
}

// close ends what was started beside the ranks.
func (h *ProcessHandle) close() {
	h.refuseSessions()
	sessions, graceEnd := h.beginEnding()
	var ending sync.WaitGroup
	for _, s := range sessions {
		ending.Go(func() { s.dismiss(graceEnd) })
	}
	ending.Wait()
	if h.input != nil {
		h.input.file.Close()
	}
}

// dismiss returns once the session's programs have ended, and its client has heard so or has stopped reading.
func (s *session) dismiss(graceEnd time.Time) {
	s.reaper.Dismiss()
	defer time.AfterFunc(time.Until(graceEnd), s.abandon).Stop()
	look := time.NewTicker(clientPatience)
	defer look.Stop()
	for read := -1; ; {
		select {
		case <-s.ended:
			s.awaitClient()
			return
		case <-look.C:
			s.update(func() {
				s.abandoned = s.abandoned || len(s.unread) >= maxUnread && s.first == read
				read = s.first
			})
		}
	}
}

func (s *session) awaitClient() {
	defer time.AfterFunc(exitPatience, func() { s.update(func() { s.abandoned = true }) }).Stop()
	s.update(func() {
		for !s.told && !s.abandoned {
			s.changed.Wait()
		}
	})
}
