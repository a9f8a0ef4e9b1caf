package cluster

import (
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/hashicorp/memberlist"
	"golang.org/x/sync/errgroup"
)

const (
	healInterval       = time.Second
	healersPerInterval = 8
	maxDoubts          = 256
	maxChecks          = 32
)

// startHealing does what memberlist does not: it looks again for members that it gave up, and asks
// who is at an address that is in doubt. joined is the seed that already answered, or nil.
func (m *Membership) startHealing(seeds []string, joined *answer) {
	m.healing.Go(m.checkDoubts)
	m.healing.Go(func() { m.everyInterval(m.doubtTheDead) })
	for _, seed := range seeds {
		var id string // who was last found there
		if joined != nil && (joined.from == seed || len(seeds) == 1) {
			id = joined.Self.ID
		}
		m.healing.Go(func() {
			m.everyInterval(func() {
				if !m.roster.isAlive(id) {
					id = m.check(seed)
				}
			})
		})
	}
}

// everyInterval calls work now and then at uneven intervals, so that members do not act in step.
// In a large cluster nodes do so less often: one contact heals a partition, and hundreds at once would cause the next.
func (m *Membership) everyInterval(work func()) {
	for {
		work()
		interval := healInterval
		if m.self.Role == Node {
			interval *= time.Duration(max(m.roster.size()/healersPerInterval, 1))
		}
		select {
		case <-time.After(interval/2 + rand.N(interval)):
		case <-m.transport.ctx.Done():
			return
		}
	}
}

// doubtTheDead picks one dead member, since one contact reunites both sides of a partition.
func (m *Membership) doubtTheDead() {
	m.roster.expire(time.Now())
	taken := map[string]bool{}
	for _, c := range m.roster.cards(Alive) {
		taken[c.Addr] = true
	}
	var addrs []string
	for _, c := range m.roster.cards(Dead) {
		if !taken[c.Addr] {
			addrs = append(addrs, c.Addr)
		}
	}
	if len(addrs) > 0 {
		m.doubt(addrs[rand.N(len(addrs))])
	}
}

// dialled takes a hint from memberlist, which dials a member mostly after a lost probe. A coordinator is
// checked even if it answers: it may have restarted, and with no seeds it cannot announce that. Other
// members are spared, since under load the extra handshakes would lose more probes.
func (m *Membership) dialled(to memberlist.Address, err error) {
	if to.Name == "" { // a join
		return
	}
	if isVacant(err) || slices.ContainsFunc(m.coordinators(), func(c card) bool { return c.ID == to.Name }) {
		m.doubt(to.Addr)
	}
}

// isVacant reports whether a failed dial proves that no member is there.
func isVacant(err error) bool {
	return errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, ErrWrongToken)
}

// doubt asks for a check of addr, and never blocks. If the request is dropped, probes reach the same verdict later.
func (m *Membership) doubt(addr string) {
	select {
	case m.doubts <- addr:
	default:
	}
}

func (m *Membership) checkDoubts() {
	var checks errgroup.Group
	checks.SetLimit(maxChecks)
	var busy sync.Map // of addresses
	for {
		select {
		case addr := <-m.doubts:
			if _, checking := busy.LoadOrStore(addr, true); !checking {
				checks.Go(func() error {
					defer busy.Delete(addr)
					m.check(addr)
					return nil
				})
			}
		case <-m.transport.ctx.Done():
			_ = checks.Wait()
			return
		}
	}
}

// check asks who is at addr, and returns that member's ID. Any other member listed there is dead, which
// shows a crash or restart sooner than probes can. Silence proves nothing. A stranger is joined.
func (m *Membership) check(addr string) string {
	asked := time.Now()
	if addr == m.self.Addr { // which may be a translated address that does not work from here
		m.roster.settle(addr, m.self.ID, asked)
		return m.self.ID
	}
	found, err := ask(m.transport.ctx, m.transport.tls, addr, query{})
	if err != nil {
		if isVacant(err) {
			m.roster.settle(addr, "", asked)
		}
		return ""
	}
	m.roster.settle(addr, found.Self.ID, asked)
	// Members that gave each other up learn of it in one exchange, and refute it in the next.
	for range 2 {
		if m.roster.isAlive(found.Self.ID) {
			break
		}
		if _, err := m.gossip.Join([]string{found.from}); err != nil {
			m.log.Debug("could not rejoin a member", "member", found.Self.Name, "error", err)
			break
		}
	}
	return found.Self.ID
}
