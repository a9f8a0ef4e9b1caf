package node

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/muster-gpu/muster/internal/bytesize"
	"github.com/muster-gpu/muster/internal/codec"
	"github.com/muster-gpu/muster/internal/store"
	"github.com/muster-gpu/muster/internal/wire"
)

const (
	// maxLog caps the output of one attempt on one node.
	maxLog   = 1 << 30
	maxChunk = 64 << 10

	shipRetry = 200 * time.Millisecond
	// A store that is there and refuses a batch this often is full, and the job must not wait for it.
	shipRefusals = 5
)

// spool takes ranks' output as fast as the disk does, and ships it to the store as fast
// as that takes it, so that neither a slow reader nor a missing coordinator holds a rank up.
type spool struct {
	ship     func(*store.LogBatch) error
	template store.LogBatch
	limit    int64
	file     *os.File
	grew     wakeup
	shipped  chan struct{} // closed when the shipper has returned

	mu        sync.Mutex
	read, end int64 // offsets in file
	accepted  int64
	notice    *store.LogChunk // says why output is being dropped
	closed    bool
}

func openSpool(a *attempt) (*spool, error) {
	n := a.node
	template := store.LogBatch{Attempt: a.id.Number, Node: n.config.Name, Size: a.assignment.Size()}
	return newSpool(n.scratch(), template, maxLog, func(batch *store.LogBatch) error {
		err := n.store.AppendLog(n.ctx, a.id.Job, batch)
		// While the ranks run, a full store is waited for. After them, it must not keep the job from ending.
		for refusals := 0; err != nil && refusals < shipRefusals; err = n.store.AppendLog(n.ctx, a.id.Job, batch) {
			if !store.Unreachable(err) && a.ranksGone.Err() != nil {
				refusals++
			}
			select {
			case <-n.ctx.Done():
				return n.ctx.Err()
			case <-time.After(shipRetry):
			}
		}
		if err != nil {
			n.config.Log.Warn("dropped the rest of a job's output", "job", a.id.Job, "error", err)
			a.update(func(r *wire.AttemptReport) { r.OutputLost = wire.Headline(err.Error()) })
		}
		return err
	})
}

func newSpool(dir string, template store.LogBatch, limit int64, ship func(*store.LogBatch) error) (*spool, error) {
	file, err := os.CreateTemp(dir, "log-")
	if err != nil {
		return nil, fmt.Errorf("make a file for the job's output: %w", err)
	}
	os.Remove(file.Name()) // so that no kind of exit leaves it behind
	s := &spool{ship: ship, template: template, limit: limit, file: file, grew: newWakeup(), shipped: make(chan struct{})}
	go s.shipAll()
	return s, nil
}

func (s *spool) write(rank int, stderr bool, data []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for part := range slices.Chunk(data, maxChunk) {
		if s.notice != nil || s.closed {
			return
		}
		out := io.NewOffsetWriter(s.file, s.end)
		err := fmt.Errorf("it passed the limit of %s", bytesize.Format(s.limit))
		if s.accepted += int64(len(part)); s.accepted <= s.limit {
			err = codec.WriteFrame(out, &store.LogChunk{Rank: rank, Stderr: stderr, Data: part})
		}
		if err == nil {
			written, _ := out.Seek(0, io.SeekCurrent)
			s.end += written
		} else {
			s.notice = &store.LogChunk{Rank: rank, Stderr: true,
				Data: fmt.Appendf(nil, "\nmuster: the rest of the output of node %s is dropped: %v\n", s.template.Node, err)}
		}
		s.grew.fire()
	}
}

// flush returns once all that was written is in the store, or cannot be.
func (s *spool) flush() {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	s.grew.fire()
	<-s.shipped
	s.file.Close()
}

func (s *spool) shipAll() {
	defer close(s.shipped)
	batch := s.template
	for {
		var last bool
		if batch.Chunks, last = s.next(); len(batch.Chunks) > 0 {
			if s.ship(&batch) != nil {
				return
			}
			batch.Index++
		} else if last {
			return
		} else {
			<-s.grew
		}
	}
}

// next takes one batch's worth of chunks. last is set if no more can follow.
func (s *spool) next() (chunks []store.LogChunk, last bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	unread := io.NewSectionReader(s.file, s.read, min(s.end-s.read, store.MaxLogBatch))
	buffered := bufio.NewReaderSize(unread, maxChunk)
	for start := s.read; s.read < s.end; {
		chunk, err := codec.ReadFrame[store.LogChunk](buffered)
		if err != nil {
			if len(chunks) == 0 { // not the batch's end, but the disk's fault
				s.read = s.end
			}
			return chunks, false
		}
		chunks = append(chunks, *chunk)
		offset, _ := unread.Seek(0, io.SeekCurrent)
		s.read = start + offset - int64(buffered.Buffered())
	}
	s.read, s.end = 0, 0 // all is shipped, so the file is written over
	if s.notice != nil && s.notice.Data != nil {
		chunks = append(chunks, *s.notice)
		s.notice.Data = nil
	}
	return chunks, s.closed
}
