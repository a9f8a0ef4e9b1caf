package client

import (
	"context"
	"errors"
	"io"

	"github.com/muster-gpu/muster/internal/wire"
	"github.com/muster-gpu/muster/job"
)

const inputChunk = 256 << 10

// Input is what a remote process reads.
type Input struct {
	// Reader is read by a goroutine of its own, which may outlast the call by one Read. Nil is empty.
	Reader io.Reader
	// Windows carries the size of the user's terminal, at first and after each change. It may be nil.
	Windows <-chan Window
}

// Window is a terminal's size, in characters.
type Window struct{ Rows, Columns uint16 }

// Feed sends input to rank 0 of a job whose spec has Stdin or PTY, and returns when the job has ended.
// A new attempt gets what the last one was not yet given.
func (c *Client) Feed(ctx context.Context, id string, input Input) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	f := newFeeder(ctx, input)
	var fed wire.AttemptID
	stop := func() {}
	defer func() { stop() }()
	for status, err := range c.Watch(ctx, id) {
		if err != nil {
			return err
		}
		if status.State != job.Running || fed.Job != "" && status.Attempt == fed.Number {
			continue
		}
		detail, err := c.detail(ctx, id, watchPatience)
		if err != nil {
			return err
		}
		if len(detail.Gang) > 0 {
			stop()
			fed, stop = detail.Attempt, f.start(ctx, c, detail)
		}
	}
	return nil
}

// feeder holds the input that has been read and not yet taken.
type feeder struct {
	chunks  <-chan []byte // closed at the end of the input
	windows <-chan Window
	window  Window
	pending []byte
	ended   bool
}

func newFeeder(ctx context.Context, input Input) *feeder {
	chunks := make(chan []byte)
	go func() {
		defer close(chunks)
		for err := error(nil); input.Reader != nil && err == nil; {
			var n int
			chunk := make([]byte, inputChunk)
			if n, err = input.Reader.Read(chunk); n > 0 {
				select {
				case chunks <- chunk[:n]:
				case <-ctx.Done():
					return
				}
			}
		}
	}()
	return &feeder{chunks: chunks, windows: input.Windows}
}

// start feeds an attempt's rank 0 until stop is called.
func (f *feeder) start(ctx context.Context, c *Client, detail *wire.JobDetail) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		_ = f.feed(ctx, c, &detail.Gang[0], wire.Input{Attempt: detail.Attempt}) // the job's status shows what went wrong
	}()
	return func() {
		cancel()
		<-stopped
	}
}

// feed sends input to one process, until that takes no more or ctx ends.
func (f *feeder) feed(ctx context.Context, c *Client, member *wire.Member, request wire.Input) error {
	for due := f.window != (Window{}); ; due = false {
		if !due && len(f.pending) == 0 && !f.ended {
			select {
			case <-ctx.Done():
				return ctx.Err()
			case f.window = <-f.windows:
			case f.pending = <-f.chunks:
				f.ended = f.pending == nil
			}
		}
		request.Data, request.End, request.Window = f.pending, f.ended, wire.Window(f.window)
		taken, err := call(ctx, c, watchPatience, wire.InputOn(member.Boot), &request)
		switch {
		case err != nil:
			return err
		case len(f.pending) > 0:
			count := taken.Offset - request.Offset
			if count < 0 || count > int64(len(f.pending)) {
				return errors.New("another client is feeding the same process")
			}
			f.pending, request.Offset = f.pending[count:], taken.Offset
		}
		if taken.Closed {
			return nil
		}
	}
}
