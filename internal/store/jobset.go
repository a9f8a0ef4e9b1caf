package store

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"
)

// jobSet gathers jobs from the messages of the record stream, which must come in its order.
type jobSet struct {
	byID      map[string]*Job
	unpacked  map[string]bool
	forgotten Forgotten
}

func newJobSet() *jobSet { return &jobSet{byID: map[string]*Job{}, unpacked: map[string]bool{}} }

// add ignores a message that is not about jobs.
func (s *jobSet) add(msg *jetstream.RawStreamMsg) (err error) {
	switch {
	case msg.Subject == forgottenSubject:
		s.forgotten, err = decode[Forgotten](msg)
	case !strings.HasPrefix(msg.Subject, jobPrefix):
	case isPack(msg.Subject):
		err = s.addPack(msg)
	default:
		var j Job
		j, err = decode[Job](msg)
		s.byID[j.Status.ID], s.unpacked[j.Status.ID] = &j, belongsInPack(&j, msg)
	}
	return err
}

func (s *jobSet) addPack(msg *jetstream.RawStreamMsg) error {
	p, err := decodePack(msg)
	for id, data := range p {
		j, err := decode[Job](&jetstream.RawStreamMsg{Subject: msg.Subject, Data: data})
		if err != nil {
			return err
		}
		s.byID[id], s.unpacked[id] = &j, s.byID[id] != nil // then it still has a record of its own, or has one again
	}
	return err
}

// state sorts the jobs out. An array comes before its elements.
func (s *jobSet) state() *State {
	state, isForgotten := &State{}, s.forgotten.matcher()
	for _, j := range slices.SortedFunc(maps.Values(s.byID), func(a, b *Job) int {
		return cmp.Or(cmp.Compare(a.Seq, b.Seq), cmp.Compare(a.Status.ID, b.Status.ID))
	}) {
		if isForgotten(j.Seq) {
			arrayOrJob, _, _ := strings.Cut(j.Status.ID, ".")
			state.Unremoved = append(state.Unremoved, arrayOrJob)
			continue
		}
		if state.Jobs = append(state.Jobs, j); s.unpacked[j.Status.ID] {
			state.Unpacked = append(state.Unpacked, j.Status.ID)
		}
	}
	state.Unremoved = slices.Compact(state.Unremoved)
	return state
}
