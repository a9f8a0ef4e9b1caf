package probe

import (
	"bufio"
	"encoding/json"
	"maps"
	"net"
	"reflect"
	"slices"
	"time"

	"github.com/muster-gpu/muster/cmd/internal/node/uptime"
	"github.com/muster-gpu/muster/internal/backoff"
	"github.com/muster-gpu/muster/internal/naming"
	"github.com/muster-gpu/muster/internal/rendezvous"
	"github.com/muster-gpu/muster/internal/wire"
	"github.com/muster-gpu/muster/job"
)

const (
	// silentAfter is how long a probe may take to answer before its rank counts as silent.
	silentAfter = 3 * time.Second
	// keptSamples covers a few polls of the watcher.
	keptSamples = 30

	acceptPause  = 50 * time.Millisecond
	helloTimeout = 30 * time.Second
	// Only a probe that answers without reading can fill its socket.
	writeTimeout = time.Second

	maxProcesses = 256 // of one rank
	maxGroups    = 1024
	maxName      = 100
	maxText      = 500
)

// process is one Python process with a probe. A rank may have several, such as a DataLoader's workers. The Server's lock guards it.
type process struct {
	conn  net.Conn
	asked map[question]time.Duration // the uptime of each question that is still open
	tick  int64                      // to which the open askCounts belongs

	off     string
	joined  bool
	counts  map[string]int64
	samples []wire.Sample
	stacks  []job.Stack
	// The process was as it is now from the first of these uptimes to the second.
	stillFrom, stillTo time.Duration
	// The rest is forgotten when it moves on.
	looked        bool
	where, inside string
	progress      int64
	wait          *wire.Wait
	explained     time.Duration // the uptime at which it last said whether it waits, or 0
}

// accept runs until Close. Otherwise Accept fails only for want of descriptors, which passes.
func (s *Server) accept() {
	for range (backoff.Policy{First: acceptPause}).Tries(s.ctx) {
		for {
			conn, err := s.listener.AcceptUnix()
			if err != nil {
				break
			}
			go s.converse(conn)
		}
	}
}

// converse takes a process's answers until it ends.
func (s *Server) converse(conn *net.UnixConn) {
	defer conn.Close()
	lines := bufio.NewScanner(conn)
	lines.Buffer(nil, maxLine)
	_ = conn.SetReadDeadline(time.Now().Add(helloTimeout))
	var h hello
	if rendezvous.CheckUser(conn, s.group.Account.ID()) != nil || !lines.Scan() || json.Unmarshal(lines.Bytes(), &h) != nil || !s.group.Holds(h.Rank) {
		return
	}
	if h.StoreSize > 0 {
		// If the port is taken, PyTorch finds that out for itself.
		if h.Rank == 0 && s.store.Open(s.group.MasterPort, h.StoreSize) == nil {
			_, _ = conn.Write([]byte("y"))
		}
		return
	}
	_ = conn.SetReadDeadline(time.Time{})
	p := &process{conn: conn, asked: map[question]time.Duration{}, stillFrom: uptime.Now(), stillTo: uptime.Now()}
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.processes[h.Rank]) >= maxProcesses {
		return
	}
	s.processes[h.Rank] = append(s.processes[h.Rank], p)
	for open := true; open; {
		s.mu.Unlock()
		var a answer
		open = lines.Scan() && json.Unmarshal(lines.Bytes(), &a) == nil
		now := uptime.Now()
		s.mu.Lock()
		p.hear(&a, now)
		close(s.answered)
		s.answered = make(chan struct{})
	}
	clear(p.asked)
	s.processes[h.Rank] = slices.DeleteFunc(s.processes[h.Rank], func(other *process) bool { return other == p })
}

// ask reports whether it has asked. A question that is open is not repeated, so none pile up for a process that is stopped.
func (p *process) ask(q question) bool {
	if _, open := p.asked[q]; open {
		return false
	}
	p.asked[q] = uptime.Now()
	_ = p.conn.SetWriteDeadline(time.Now().Add(writeTimeout))
	if _, err := p.conn.Write([]byte(q)); err != nil {
		p.conn.Close()
	}
	return true
}

func (p *process) hear(a *answer, now time.Duration) {
	asked, open := p.asked[a.Question]
	delete(p.asked, a.Question)
	if !open || a.Failed {
		return
	}
	if a.Question == askStacks {
		p.stacks = a.Stacks
		return
	}
	if p.off = naming.Clip(a.Off, maxText); len(a.Counts) > maxGroups {
		p.off, a.Counts = "it has too many process groups", nil
	}
	if w := a.Wait; w != nil {
		w.Call, w.Data, w.Group = naming.Clip(w.Call, maxName), naming.Clip(w.Data, maxName), naming.Clip(w.Group, maxName)
	}
	looks := a.Question != askCounts
	// After a silence the process may have been stopped, and its peers with it, so that time is not held against them.
	if !maps.Equal(a.Counts, p.counts) || now-asked >= silentAfter || looks && p.looked && (a.Inside != p.inside || a.Progress != p.progress) ||
		a.Question == askExplain && p.wait != nil && !reflect.DeepEqual(a.Wait, p.wait) {
		p.stillFrom, p.looked, p.where, p.inside, p.wait, p.explained = now, false, "", "", nil, 0
	}
	p.counts, p.joined, p.stillTo = a.Counts, a.Joined, now
	if looks {
		p.looked, p.where, p.inside, p.progress = true, naming.Clip(a.Where, maxText), a.Inside, a.Progress
	}
	if a.Question == askExplain {
		p.wait, p.explained = a.Wait, now
	}
	if !looks && len(a.Counts) > 0 {
		p.samples = append(p.samples[max(len(p.samples)-keptSamples, 0):], wire.Sample{Tick: p.tick, At: now, Counts: a.Counts})
	}
}

func (p *process) still() time.Duration { return p.stillTo - p.stillFrom }

// isDistributed reports whether the process uses torch.distributed, as far as is known.
func (p *process) isDistributed() bool {
	return len(p.counts) > 0 || p.inside != "" || p.off != "" || p.joined
}

func (p *process) isSilent(now time.Duration) bool {
	for _, asked := range p.asked {
		if now-asked >= silentAfter {
			return true
		}
	}
	return false
}

// owes reports whether one of the questions is open.
func (p *process) owes(questions ...question) bool {
	return slices.ContainsFunc(questions, func(q question) bool { return p.asked[q] != 0 })
}

// mainProcesses returns those of a rank's processes that use torch.distributed, or else its oldest. s.mu is held.
func (s *Server) mainProcesses(number int) []*process {
	all := s.processes[number]
	if found := slices.DeleteFunc(slices.Clone(all), func(p *process) bool { return !p.isDistributed() }); len(found) > 0 {
		return found
	}
	return slices.Clone(all[:min(len(all), 1)])
}
