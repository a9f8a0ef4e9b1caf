package worker

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/muster-gpu/muster/cmd/internal/node/rank"
	"github.com/muster-gpu/muster/internal/blob"
	"github.com/muster-gpu/muster/internal/codec"
)

// Both ends are the same binary, so these messages need no versions.
type kind uint8

const (
	// From the keeper.
	kindHello kind = iota + 1
	kindStart
	kindCancel
	kindReply
	kindRelease // free the idle NCCL communicator

	// From the worker.
	kindReady // with Error, the self-test failed
	kindStarted
	kindOutput
	kindCheckpoint
	kindExited
	kindDone // the task's memory is back
	kindFault
	kindReleased
	kindGet
	kindPut
	kindVouch // the reply has an Error if the device has failed
)

type message struct {
	Kind kind
	ID   int // of the task, the call that awaits a reply, or the release
	Rank int

	Hello    *hello
	Task     *Task
	Exit     *rank.Exit
	Fault    *fault
	Digest   blob.Digest
	Error    string
	Full     bool // the Error is that the store has no room
	Snapshot bool // the payload of a kindPut is one

	// The payload follows the frame, so that blocks are not copied into it and out again.
	PayloadSize int
	payload     []byte
}

type hello struct {
	Device     string
	Budget     int64
	Generation int
}

// fault says that the device is poisoned.
type fault struct {
	Cause    string
	Culprit  string // as in cuda.FaultError
	Suspects []suspect
}

// suspect is a task with kernels that had not finished.
type suspect struct {
	ID      int
	Kernels []string
}

// conn is one end of the socket between a keeper and its worker.
type conn struct {
	file   *os.File
	reader *bufio.Reader
	mu     sync.Mutex
}

func newConn(file *os.File) *conn { return &conn{file: file, reader: bufio.NewReader(file)} }

// send reports nothing: it fails only when the other end has gone, which receive finds out.
func (l *conn) send(m message) {
	l.mu.Lock()
	defer l.mu.Unlock()
	m.PayloadSize = len(m.payload)
	err := codec.WriteFrame(l.file, &m)
	if err == nil && m.PayloadSize > 0 {
		_, err = l.file.Write(m.payload)
	}
	if err != nil {
		l.file.Close()
	}
}

func (l *conn) receive() (*message, error) {
	m, err := codec.ReadFrame[message](l.reader)
	if err != nil {
		return nil, err
	}
	if m.PayloadSize < 0 || m.PayloadSize > blob.MaxSize {
		return nil, fmt.Errorf("a message claims a payload of %d bytes", m.PayloadSize)
	}
	m.payload = make([]byte, m.PayloadSize)
	_, err = io.ReadFull(l.reader, m.payload)
	return m, err
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}
