package store

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/muster-gpu/muster/internal/codec"
)

// A backup is a line that names it, and then a frame for each message. The last frame holds the checksum of the others.
const backupHeader = "muster backup 1\n"

type backupFrame struct {
	Subject string `json:"subject"`
	Data    []byte `json:"data"`
	Sum     []byte `json:"sum"`
}

// Backup writes the store while it is in use. The records are those of one moment, and all that they refer to follows.
func (s *Store) Backup(ctx context.Context, file io.Writer) error {
	buffered, sum := bufio.NewWriter(file), sha256.New()
	out := io.MultiWriter(buffered, sum)
	if _, err := io.WriteString(buffered, backupHeader); err != nil {
		return err
	}
	for _, pass := range []struct {
		stream   *stream
		subjects string
		chase    bool // read on through what is written meanwhile
	}{
		// Environments come twice: a job that ends meanwhile loses its own, and a new one gets one.
		{s.envs, envPrefix + ">", false}, {s.records, recordSubjects, true}, {s.envs, envPrefix + ">", false},
		{s.logs, logPrefix + ">", false}, {s.blobs, blobPrefix + ">", true},
	} {
		end, err := pass.stream.last(ctx, pass.subjects)
		for after := uint64(0); err == nil && end != nil && (pass.chase || after < end.Sequence); {
			var msg *jetstream.RawStreamMsg
			if msg, err = pass.stream.next(ctx, pass.subjects, after); msg == nil {
				break
			}
			after, err = msg.Sequence, codec.WriteFrame(out, &backupFrame{Subject: msg.Subject, Data: msg.Data})
		}
		if err != nil {
			return err
		}
	}
	return cmp.Or(codec.WriteFrame(buffered, &backupFrame{Sum: sum.Sum(nil)}), buffered.Flush())
}

// readBackup visits each message. Only at the end does it know that the file is whole.
func readBackup(file io.ReadSeeker, visit func(*jetstream.RawStreamMsg) error) error {
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return err
	}
	in, sum := bufio.NewReader(file), sha256.New()
	if header, _ := in.Peek(len(backupHeader)); string(header) != backupHeader {
		return errors.New("the file is not a backup that this muster can read")
	}
	_, _ = in.Discard(len(backupHeader)) // it has just been seen
	for {
		before := sum.Sum(nil)
		frame, err := codec.ReadFrame[backupFrame](io.TeeReader(in, sum))
		switch {
		case err != nil:
			return fmt.Errorf("the backup is cut short or damaged: %w", err)
		case frame.Sum != nil && !bytes.Equal(frame.Sum, before):
			return errors.New("the backup is damaged: its checksum does not match")
		case frame.Sum != nil:
			return nil
		}
		if err := visit(&jetstream.RawStreamMsg{Subject: frame.Subject, Data: frame.Data}); err != nil {
			return err
		}
	}
}

// contents is what must be known of a backup before any of it is written.
type contents struct {
	term uint64
	jobs map[string]*Job
}

func inspect(file io.ReadSeeker) (*contents, error) {
	c, jobs := &contents{jobs: map[string]*Job{}}, newJobSet()
	var unreadable error
	err := readBackup(file, func(msg *jetstream.RawStreamMsg) error {
		if msg.Subject == termSubject {
			c.term, _ = decode[uint64](msg) // the jobs show whether the format is known
		}
		unreadable = cmp.Or(unreadable, jobs.add(msg))
		return nil
	})
	for _, j := range jobs.state().Jobs {
		c.jobs[j.Status.ID] = j
	}
	return c, cmp.Or(err, unreadable)
}

// Restore fills a store that has no jobs of its own from a backup, and returns how many it now has.
// It holds the lease meanwhile, and returns once a coordinator has taken that back. If it fails, it can be run again.
func (s *Store) Restore(ctx context.Context, file io.ReadSeeker) (jobs int, err error) {
	backup, err := inspect(file)
	if err != nil {
		return 0, err
	}
	if err := s.checkVacant(ctx, backup); err != nil {
		return 0, err
	}
	lease, err := s.TakeLease(ctx, backup.term+1)
	if err != nil {
		return 0, err
	}
	group, holding := errgroup.WithContext(ctx)
	beating, stop := context.WithCancel(holding)
	group.Go(func() error { return lease.Beat(beating) })
	group.Go(func() error {
		defer stop()
		// Again, since a job may have been submitted before we held the lease.
		if err := s.checkVacant(holding, backup); err != nil {
			return err
		}
		// The coordinator that we deposed may answer for its empty cluster until it doubts its lease.
		doubted := time.Now().Add(doubtAfter)
		if err := lease.restore(holding, file, backup); err != nil {
			return fmt.Errorf("%w; only a part is restored, so run it again before any job is submitted", err)
		}
		return pause(holding, time.Until(doubted))
	})
	err = group.Wait()
	if lease.Release(ctx); err != nil {
		return 0, err
	}
	ctx, cancel := context.WithTimeout(ctx, 2*beatPatience)
	defer cancel()
	for {
		if term, _ := s.records.last(ctx, termSubject); term != nil && term.Sequence > lease.fence {
			return len(backup.jobs), nil
		}
		if pause(ctx, leasePoll) != nil {
			return 0, errors.New("the backup is restored, but no coordinator has taken it up; see their logs")
		}
	}
}

func (s *Store) checkVacant(ctx context.Context, backup *contents) error {
	state, err := s.Load(ctx)
	if err != nil {
		return err
	}
	// The same job in the same state is what an earlier try has left.
	if at := slices.IndexFunc(state.Jobs, func(j *Job) bool {
		same := backup.jobs[j.Status.ID]
		return same == nil || same.Nonce != j.Nonce || j.Status.State.Ended() != same.Status.State.Ended() || j.Attempt != nil && same.Attempt == nil
	}); at >= 0 {
		return fmt.Errorf("the cluster already has jobs, such as job %s; restore into one that is new", state.Jobs[at].Status.ID)
	}
	return nil
}

func (l *Lease) restore(ctx context.Context, file io.ReadSeeker, backup *contents) error {
	s := l.store
	err := readBackup(file, func(msg *jetstream.RawStreamMsg) error {
		switch subject := msg.Subject; {
		case strings.HasPrefix(subject, nodePrefix):
			return l.put(ctx, subject, msg.Data)
		case strings.HasPrefix(subject, envPrefix), strings.HasPrefix(subject, logPrefix), strings.HasPrefix(subject, blobPrefix):
			return s.blobs.put(ctx, subject, msg.Data) // the subject picks the stream
		}
		return nil
	})
	// The jobs go last, so that none is there without its files.
	for _, j := range backup.jobs {
		// What has become of a running attempt since the backup is unknown, so it counts as lost.
		if j.Attempt != nil {
			j.Attempt.Lost = nil
			for _, member := range j.Attempt.Gang {
				j.Attempt.Lost = append(j.Attempt.Lost, member.Boot)
			}
		}
		if err == nil {
			err = l.SaveJob(ctx, j)
		}
	}
	return err
}
