package supervise

import (
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/muster-gpu/muster/cmd/internal/rank"
)

// output carries one rank's stdout and stderr to the observer. The pipes end in the node,
// so the bytes are not copied through the supervisor, nor lost with it.
type output struct {
	rank     int
	observer rank.Observer
	pipes    []*os.File    // stdout, then stderr
	drain    time.Duration // how long the pipes get to reach their end
	starting sync.Once
	copying  sync.WaitGroup
}

func newOutput(number int, observer rank.Observer) (_ *output, writers [2]*os.File, err error) {
	o := &output{rank: number, observer: observer, pipes: make([]*os.File, len(writers))}
	for i := range o.pipes {
		if o.pipes[i], writers[i], err = os.Pipe(); err != nil {
			o.close()
			writers[0].Close()
			return nil, writers, err
		}
	}
	return o, writers, nil
}

// terminalOutput reads a terminal's master. Unlike a pipe, it cannot say how much is still on its way.
func terminalOutput(number int, observer rank.Observer, master *os.File) *output {
	return &output{rank: number, observer: observer, pipes: []*os.File{master}, drain: linger}
}

func (o *output) start() {
	o.starting.Do(func() {
		for i, pipe := range o.pipes {
			o.copying.Go(func() { o.copy(pipe, rank.Stdout+rank.Stream(i)) })
		}
	})
}

// finish delivers what is in the pipes. It cannot wait for their end: a rank may have
// handed one to a process outside the job, as ssh does to its control master.
func (o *output) finish() {
	o.start()
	for _, pipe := range o.pipes {
		_ = pipe.SetReadDeadline(time.Now().Add(o.drain))
	}
	o.copying.Wait()
	o.close()
}

func (o *output) close() {
	for _, pipe := range o.pipes {
		pipe.Close()
	}
}

func (o *output) copy(pipe *os.File, stream rank.Stream) {
	buffer := make([]byte, 32<<10)
	deliver := func(from io.Reader) error {
		for {
			size, err := from.Read(buffer)
			if err != nil {
				return err
			}
			o.observer.Output(o.rank, stream, buffer[:size])
		}
	}
	if errors.Is(deliver(pipe), os.ErrDeadlineExceeded) {
		_ = pipe.SetReadDeadline(time.Time{})
		_ = deliver(io.LimitReader(pipe, unread(pipe)))
	}
}

func unread(pipe *os.File) int64 {
	size, _ := unix.IoctlGetUint32(int(pipe.Fd()), unix.TIOCINQ)
	return int64(size)
}
