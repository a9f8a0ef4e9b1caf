package core

import (
	"cmp"
	"hash/crc32"
	"iter"
	"slices"
	"strconv"
	"time"
	"unique"

	"github.com/muster-gpu/muster/internal/blob"
	"github.com/muster-gpu/muster/internal/codec"
	"github.com/muster-gpu/muster/internal/store"
	"github.com/muster-gpu/muster/internal/wire"
	"github.com/muster-gpu/muster/job"
)

// An ended job never changes, so what can still be asked of it is compressed, and expanded for each question.
// Reading it from the store instead would save little, and make the core wait.

// outcome is what is kept of an ended job or element.
type outcome struct {
	Nonce       string
	Status      job.Status
	Program     blob.Digest
	Results     []blob.Digest
	Cancelled   string // of an array, for the elements that never became jobs
	CancelledAt time.Time
}

// pastJob holds beside the outcome what searching and sweeping need.
type pastJob struct {
	seq      uint64
	nonceSum uint32
	ended    uint32 // in Unix seconds
	listing  unique.Handle[listing]
	outcome  codec.Compact[outcome]
	array    *arrayState
}

// history is the ended jobs, by seq.
type history []pastJob

func (j *jobState) outcome() *outcome {
	kept := &outcome{Nonce: j.Nonce, Status: j.Status, Program: j.Work.Program, Results: j.Results}
	if j.array != nil {
		kept.Cancelled, kept.CancelledAt = j.Cancelled, j.CancelledAt
	}
	return kept
}

func (o *outcome) job(seq uint64) *jobState {
	return &jobState{Job: store.Job{
		Seq: seq, Nonce: o.Nonce, Status: o.Status, Work: wire.Work{Program: o.Program},
		Results: o.Results, Cancelled: o.Cancelled, CancelledAt: o.CancelledAt,
	}}
}

func (p *pastJob) expand() *jobState {
	j := p.outcome.Expand().job(p.seq)
	j.array = p.array
	return j
}

func nonceSum(nonce string) uint32 { return crc32.ChecksumIEEE([]byte(nonce)) }

// retire moves an ended job to the history, or an ended element to its array's.
func (c *Core) retire(j *jobState) {
	delete(c.jobs, j.Status.ID)
	kept := c.outcomes.Shrink(j.outcome())
	if j.parent != nil {
		j.parent.array.retire(j, kept)
		return
	}
	delete(c.byNonce, j.Nonce)
	if at, found := slices.BinarySearchFunc(c.live, j, bySeq); found {
		c.live = slices.Delete(c.live, at, at+1)
	}
	c.history = slices.Insert(c.history, c.history.search(j.Seq), pastJob{
		seq: j.Seq, nonceSum: nonceSum(j.Nonce), ended: uint32(j.Status.Ended.Unix()), listing: unique.Make(listingOf(&j.Status)), outcome: kept, array: j.array,
	})
}

// search returns where a job is, or would be.
func (h history) search(seq uint64) int {
	at, _ := slices.BinarySearchFunc(h, seq, func(p pastJob, seq uint64) int { return cmp.Compare(p.seq, seq) })
	return at
}

func jobID(seq uint64) string { return strconv.FormatUint(seq, 10) }

// byID returns nil for a job that is not there, as does byNonce.
func (h history) byID(id string) *jobState {
	seq, _ := strconv.ParseUint(id, 10, 64) // the comparison refuses what is no number
	if at := h.search(seq); at < len(h) && jobID(h[at].seq) == id {
		return h[at].expand()
	}
	return nil
}

func (h history) byNonce(nonce string) *jobState {
	sum := nonceSum(nonce)
	for i := range h {
		if h[i].nonceSum != sum {
			continue
		}
		if j := h[i].expand(); j.Nonce == nonce {
			return j
		}
	}
	return nil
}

// jobsFrom yields the jobs from a seq on, in order, and if asked those of the history among them.
func (c *Core) jobsFrom(seq uint64, withHistory bool) iter.Seq[*jobState] {
	return func(yield func(*jobState) bool) {
		first, _ := slices.BinarySearchFunc(c.live, seq, func(j *jobState, seq uint64) int { return cmp.Compare(j.Seq, seq) })
		live, past := c.live[first:], history(nil)
		if withHistory {
			past = c.history[c.history.search(seq):]
		}
		for len(live)+len(past) > 0 {
			var j *jobState
			if len(past) == 0 || len(live) > 0 && live[0].Seq < past[0].seq {
				j, live = live[0], live[1:]
			} else {
				j, past = past[0].expand(), past[1:]
			}
			if !yield(j) {
				return
			}
		}
	}
}
