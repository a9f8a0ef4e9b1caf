package store

import (
	"cmp"
	"maps"
	"slices"

	"github.com/nats-io/nats.go/jetstream"
)

// jobSet gathers jobs from their records and packs, which must come in the order of the stream.
type jobSet struct {
	byID     map[string]*Job
	unpacked []string // as in State
}

func newJobSet() *jobSet { return &jobSet{byID: map[string]*Job{}} }

func (s *jobSet) add(msg *jetstream.RawStreamMsg) error {
	if !isPack(msg.Subject) {
		j, err := s.addRecord(msg)
		if err == nil && belongsInPack(j, msg) {
			s.unpacked = append(s.unpacked, j.Status.ID)
		}
		return err
	}
	p, err := decodePack(msg)
	for _, data := range p {
		if _, err := s.addRecord(&jetstream.RawStreamMsg{Subject: msg.Subject, Data: data}); err != nil {
			return err
		}
	}
	return err
}

func (s *jobSet) addRecord(msg *jetstream.RawStreamMsg) (*Job, error) {
	j, err := decode[Job](msg)
	if err == nil {
		s.byID[j.Status.ID] = &j
	}
	return &j, err
}

// sorted puts an array before its elements.
func (s *jobSet) sorted() []*Job {
	return slices.SortedFunc(maps.Values(s.byID), func(a, b *Job) int {
		return cmp.Or(cmp.Compare(a.Seq, b.Seq), cmp.Compare(a.Status.ID, b.Status.ID))
	})
}
