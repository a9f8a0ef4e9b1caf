package worker

import (
	"context"
	"fmt"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/muster-gpu/muster/cuda"
)

// IsChild reports whether this process was started by a Keeper. If so, main must call Main and nothing else.
func IsChild() bool { return len(os.Args) > 0 && os.Args[0] == processName }

// server is the worker process.
type server struct {
	hello
	link  *link
	store *remoteStore

	ready    chan struct{} // closed once device has passed its self-test
	device   *cuda.Device
	poisoned sync.Once

	mu    sync.Mutex
	tasks map[int]*task
}

// Main is the worker. It returns an exit code once its Keeper has gone.
func Main() int {
	_ = os.WriteFile("/proc/self/comm", []byte(processName), 0) // Only what ps and top show depends on it.
	unix.CloseOnExec(linkFD)
	_ = unix.SetNonblock(linkFD, true) // The receive below fails if there is no link.
	s := &server{link: newLink(os.NewFile(linkFD, "keeper")), ready: make(chan struct{}), tasks: map[int]*task{}}
	s.store = &remoteStore{link: s.link, waiting: map[int]chan *message{}}
	first, err := s.link.receive()
	if err != nil || first.Hello == nil {
		fmt.Fprintln(os.Stderr, processName+": only a node can start this")
		return exitFailed
	}
	s.hello = *first.Hello
	go s.open()
	s.serve()
	if unix.Getpgrp() == os.Getpid() {
		_ = unix.Kill(0, unix.SIGKILL) // Any compiler that it has started goes too.
	}
	return exitFailed
}

// serve waits for nothing but the link, so that the worker ends with its node whatever the device is doing.
func (s *server) serve() {
	for {
		m, err := s.link.receive()
		if err != nil {
			return
		}
		s.mu.Lock()
		switch t := s.tasks[m.ID]; {
		case m.Kind == kindReply:
			s.store.answer(m)
		case m.Kind == kindStart:
			ctx, cancel := context.WithCancel(context.Background())
			t = &task{Task: *m.Task, id: m.ID, server: s, cancel: cancel}
			s.tasks[m.ID] = t
			go t.run(ctx)
		case m.Kind == kindCancel && t != nil:
			t.cancel()
		}
		s.mu.Unlock()
	}
}

func (s *server) open() {
	var err error
	if s.device, err = openDevice(s.hello); err == nil {
		err = selfTest(s.device)
	}
	if s.link.send(message{Kind: kindReady, Error: errorText(err)}); err == nil {
		close(s.ready)
	}
}
