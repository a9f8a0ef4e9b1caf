package client

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/muster-gpu/muster/internal/api"
	"github.com/muster-gpu/muster/internal/units"
	"github.com/muster-gpu/muster/job"
)

const (
	inputChunk = api.MaxInputData
	// readAhead is how many reads may wait for a request. A pipe gives 64 KiB at most, and one request takes several.
	readAhead = 8
	// maxReplay is how much input is kept in memory, in case the job runs again.
	maxReplay = 64 << 20
)

var errInput = errors.New("the job is stopped, since it cannot be given all its input")

// Input is what a remote process reads.
type Input struct {
	// Reader is read by a goroutine of its own, which may outlast the call by one Read. Nil is empty.
	Reader io.Reader
	// Windows carries the size of the user's terminal, at first and after each change. It may be nil.
	Windows <-chan Window
	// Typed says that Reader gives keys, which follow whatever the process has had, and not a file or a pipe from its start.
	Typed bool

	endless bool // the end of Reader is not passed on
}

// Window is a terminal's size, in characters.
type Window struct{ Rows, Columns uint16 }

// Feed sends input to rank 0 of a job whose spec has Stdin or PTY, and returns when the job has ended.
//
// A new attempt gets the input again from its start, except for keys typed into a terminal. A job never takes a part
// of its input for the whole: if the input cannot be read, or is too long to send again, Feed cancels the job and says why.
func (c *Client) Feed(ctx context.Context, id string, input Input) error {
	return c.feedFrom(ctx, id, input, nil)
}

// feedFrom goes on from where another client's file or pipe has come to, unless that is nil.
func (c *Client) feedFrom(ctx context.Context, id string, input Input, from *Stdin) error {
	feeding, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	f := newFeeder(feeding, input, func(err error) {
		if from == nil { // otherwise the job goes on waiting for the rest, as it did before
			err = fmt.Errorf("%w: %w", errInput, err)
		}
		fail(err)
	})
	f.replays = input.Windows == nil
	err := c.feedAttempts(feeding, id, f, from)
	if errors.Is(err, errInput) {
		_, cancelErr := c.Cancel(ctx, id, CancelOptions{})
		return errors.Join(err, cancelErr)
	}
	return err
}

func (c *Client) feedAttempts(ctx context.Context, id string, f *feeder, from *Stdin) error {
	if from != nil {
		if err := f.skip(ctx, from); err != nil {
			return err
		}
	}
	fed := -1 // the attempt
	stop := func() {}
	defer func() { stop() }()
	for status, err := range c.Watch(ctx, id) {
		if err != nil {
			return err
		}
		if status.State != job.Running || status.Attempt == fed {
			continue
		}
		stop()
		request := api.Input{JobRef: api.JobRef{ID: id}, Attempt: status.Attempt}
		if from != nil && status.Attempt == from.attempt {
			request.Offset = from.Offset
		} else if err := f.rewind(); err != nil {
			return err
		}
		fed, stop = status.Attempt, f.start(ctx, c, request)
	}
	return nil
}

// feeder holds the input that has been read and not yet taken.
type feeder struct {
	chunks  <-chan []byte // closed at the end of the input
	typist  string        // empty unless the input is typed
	windows <-chan Window
	window  Window
	pending []byte
	ended   bool

	replays bool   // a new attempt gets the input from its start
	all     []byte // all that has been read, if it replays and that is at most maxReplay
	tooLong bool
}

// newFeeder calls fail if the input cannot be read. It then never reports the input's end.
func newFeeder(ctx context.Context, input Input, fail func(error)) *feeder {
	chunks := make(chan []byte, readAhead)
	go func() {
		var chunk []byte
		if input.Reader != nil {
			chunk = make([]byte, inputChunk)
		}
		for input.Reader != nil {
			n, err := input.Reader.Read(chunk)
			if n > 0 {
				select {
				case chunks <- slices.Clone(chunk[:n]):
				case <-ctx.Done():
					return
				}
			}
			if errors.Is(err, io.EOF) {
				break
			}
			if err != nil {
				fail(err)
				return
			}
		}
		if input.Windows == nil && !input.endless { // a terminal ends only when it is lost, which the job must outlive
			close(chunks)
		}
	}()
	f := &feeder{chunks: chunks, windows: input.Windows}
	if input.Typed {
		f.typist = rand.Text()
	}
	return f
}

// add takes a chunk, or the nil that ends the input.
func (f *feeder) add(chunk []byte) {
	f.pending, f.ended = append(f.pending, chunk...), chunk == nil
	f.remember(chunk)
}

func (f *feeder) remember(chunk []byte) {
	f.tooLong = f.tooLong || len(f.all)+len(chunk) > maxReplay
	if f.replays && !f.tooLong {
		f.all = append(f.all, chunk...)
	} else {
		f.all = nil
	}
}

// rewind prepares the input for a new attempt.
func (f *feeder) rewind() error {
	switch {
	case !f.replays:
	case f.tooLong:
		return fmt.Errorf("%w: it runs again, and its last attempt had read over %s, which is not kept; have it read a file instead", errInput, units.FormatSize(maxReplay))
	default:
		f.pending = slices.Clip(f.all)
	}
	return nil
}

// start feeds an attempt's rank 0 until stop is called.
func (f *feeder) start(ctx context.Context, c *Client, request api.Input) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		_ = f.feed(ctx, c, request) // the job's status shows what went wrong
	}()
	return func() {
		cancel()
		<-stopped
	}
}

// feed sends input to one process, until that takes no more or ctx ends.
func (f *feeder) feed(ctx context.Context, c *Client, request api.Input) error {
	request.Typist = f.typist
	for due := f.window != (Window{}); ; due = false {
		if !due && len(f.pending) == 0 && !f.ended {
			select {
			case <-ctx.Done():
				return ctx.Err()
			case f.window = <-f.windows:
			case chunk := <-f.chunks:
				f.add(chunk)
			}
		}
		select {
		case f.window = <-f.windows: // keys must not overtake it
		default:
		}
		for len(f.chunks) > 0 && len(f.pending) < inputChunk {
			f.add(<-f.chunks)
		}
		request.Data = f.pending[:min(len(f.pending), inputChunk)]
		request.End, request.Window = f.ended && len(request.Data) == len(f.pending), api.Window(f.window)
		taken, err := api.SendInput.Call(ctx, c.caller, watchOutageTimeout, &request)
		switch {
		case err != nil:
			return err
		case len(f.pending) > 0:
			count := taken.Offset - request.Offset
			if count < 0 || count > int64(len(request.Data)) {
				return errors.New("another client is feeding the same process")
			}
			f.pending, request.Offset = f.pending[count:], taken.Offset
		}
		if taken.Closed {
			return nil
		}
	}
}
