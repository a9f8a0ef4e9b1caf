package store

import (
	"context"
	"strings"

	"github.com/muster-gpu/muster/internal/wire"
)

const logPrefix = "muster.log."

// MaxLogBatch bounds the output in one LogBatch, so that it fits a NATS message even as JSON.
const MaxLogBatch = 512 << 10

// LogBatch is a run of one node's output for one attempt.
type LogBatch struct {
	Job     string `json:"-"` // filled in by a LogReader
	Attempt int    `json:"attempt"`
	Node    string `json:"node"`
	Size    int    `json:"size"` // of the attempt's gang
	// Index counts this node's batches of the attempt. One that was sent twice has the same index.
	Index  uint64     `json:"index"`
	Chunks []LogChunk `json:"chunks"`
}

// LogChunk is what a rank wrote in one go: not necessarily whole lines.
type LogChunk struct {
	Rank   int    `json:"rank"`
	Stderr bool   `json:"stderr"`
	Data   []byte `json:"data"`
}

// LogGrew tells a job's followers to read on now, and not at their next poll.
func LogGrew(jobID string) wire.Topic[wire.Empty] {
	return wire.Topic[wire.Empty]("muster.grew." + jobID)
}

// AppendLog adds a batch to a job's log. After an error it may or may not be there: send it again unchanged.
func (s *Store) AppendLog(ctx context.Context, jobID string, batch *LogBatch) error {
	data, err := encode(batch)
	if err == nil {
		err = s.logs.put(ctx, logPrefix+jobID, data)
	}
	if err != nil {
		return err
	}
	_ = LogGrew(jobID).Publish(s.conn, nil) // followers also poll
	return nil
}

// LogReader reads a job's log from its start, each batch once.
type LogReader struct {
	store *Store
	jobID string
	after uint64
	next  map[logSource]uint64
}

type logSource struct {
	job, node string
	attempt   int
}

// ElementsOf stands for all of an array's elements, as the job of ReadLog or LogGrew.
func ElementsOf(arrayID string) string { return arrayID + ".*" }

// ReadLog returns a reader of a job's log.
func (s *Store) ReadLog(jobID string) *LogReader {
	return &LogReader{store: s, jobID: jobID, next: map[logSource]uint64{}}
}

// Next returns the next batch, or nil when there is none yet. It may be called again after an error.
// gap is set when the store has dropped earlier output of that node to make room.
func (r *LogReader) Next(ctx context.Context) (batch *LogBatch, gap bool, err error) {
	for {
		msg, err := r.store.logs.next(ctx, logPrefix+r.jobID, r.after)
		if msg == nil {
			return nil, false, err
		}
		batch, err := decode[LogBatch](msg)
		if err != nil {
			return nil, false, err
		}
		r.after = msg.Sequence
		batch.Job = strings.TrimPrefix(msg.Subject, logPrefix)
		source := logSource{batch.Job, batch.Node, batch.Attempt}
		if expected := r.next[source]; batch.Index >= expected {
			r.next[source] = batch.Index + 1
			return &batch, batch.Index > expected, nil
		}
	}
}
