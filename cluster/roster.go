package cluster

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"
)

// How long and how many members stay listed after they left or died.
const (
	departedLifetime = 10 * time.Minute
	maxDeparted      = 1024
)

// roster is one member's view of its cluster: memberlist's, corrected by goodbyes and by direct
// checks, which are both quicker. It does no I/O, since memberlist calls it under a lock.
type roster struct {
	changed chan struct{}

	mu      sync.Mutex
	entries map[string]*entry // by ID
}

type entry struct {
	card
	heard    time.Time // when gossip last brought it in
	departed time.Time // when it last stopped being Alive

	gossiping bool // memberlist counts it as a member
	vacated   bool // a check did not find it at its address
	left      bool
}

func (e *entry) state() State {
	switch {
	case e.left:
		return Left
	case e.vacated || !e.gossiping:
		return Dead
	}
	return Alive
}

func newRoster() *roster {
	return &roster{changed: make(chan struct{}, 1), entries: map[string]*entry{}}
}

// arrive records a member that gossip brought in. If live members have its name or address, some are
// probably earlier runs of it, and arrive returns the addresses to check.
func (r *roster) arrive(c card, now time.Time) (doubtful []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, other := range r.entries {
		if other.ID != c.ID && other.state() == Alive && (other.Name == c.Name || other.Addr == c.Addr) {
			doubtful = append(doubtful, other.Addr, c.Addr)
		}
	}
	e := r.entries[c.ID]
	if e == nil {
		e = &entry{card: c}
		r.entries[c.ID] = e
	}
	r.update(e, now, func() { e.gossiping, e.vacated, e.heard = true, false, now })
	return doubtful
}

// lose records that memberlist gave a member up.
func (r *roster) lose(id string, now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if e := r.entries[id]; e != nil {
		r.update(e, now, func() { e.gossiping = false })
	}
}

// dismiss records a goodbye, which is final.
func (r *roster) dismiss(c card, now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	e := r.entries[c.ID]
	if e == nil { // the goodbye overtook the news of its arrival
		e = &entry{card: c, heard: now}
		r.entries[c.ID] = e
	}
	r.update(e, now, func() { e.left = true })
}

// settle records that a check begun at asked found the member id at addr, or nobody if id is empty.
func (r *roster) settle(addr, id string, asked time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, e := range r.entries {
		if e.Addr == addr && !e.heard.After(asked) {
			r.update(e, asked, func() { e.vacated = e.ID != id })
		}
	}
}

func (r *roster) update(e *entry, now time.Time, change func()) {
	before := e.state()
	change()
	if e.state() == before {
		return
	}
	if e.state() != Alive {
		e.departed = now
	}
	r.notify()
}

func (r *roster) notify() {
	select {
	case r.changed <- struct{}{}:
	default:
	}
}

// expire forgets members that departed long ago. One that memberlist still counts must stay,
// as it would not be announced again.
func (r *roster) expire(now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	var departed []*entry
	for _, e := range r.entries {
		if !e.gossiping {
			departed = append(departed, e)
		}
	}
	slices.SortFunc(departed, func(a, b *entry) int { return b.departed.Compare(a.departed) })
	for i, e := range departed {
		if i >= maxDeparted || now.Sub(e.departed) > departedLifetime {
			delete(r.entries, e.ID)
			r.notify()
		}
	}
}

func (r *roster) isAlive(id string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	e := r.entries[id]
	return e != nil && e.state() == Alive
}

// cards returns the members that are in a state, in no order.
func (r *roster) cards(state State) []card {
	r.mu.Lock()
	defer r.mu.Unlock()
	var cards []card
	for _, e := range r.entries {
		if e.state() == state {
			cards = append(cards, e.card)
		}
	}
	return cards
}

func (r *roster) members() []Member {
	r.mu.Lock()
	defer r.mu.Unlock()
	entries := slices.SortedFunc(maps.Values(r.entries), func(a, b *entry) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.state(), b.state()), a.heard.Compare(b.heard), cmp.Compare(a.ID, b.ID))
	})
	members := make([]Member, len(entries))
	for i, e := range entries {
		members[i] = e.member(e.state())
	}
	return members
}

// size counts the members that are listed, alive or not.
func (r *roster) size() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.entries)
}
