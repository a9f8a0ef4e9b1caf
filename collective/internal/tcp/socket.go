package tcp

import (
	"errors"
	"net"
	"unsafe"

	"golang.org/x/sys/unix"
)

var errHungUp = errors.New("it closed its connection")

// Socket is a connection that never blocks. It is kept from Go's poller,
// which would wake another thread for each packet.
type Socket struct {
	fd      int
	vectors [2]unix.Iovec
	message unix.Msghdr
	joined  [1024]byte // a small message in one piece, which spares the kernel reading a list of pieces
}

// Detach turns conn into a Socket, and closes conn.
func Detach(conn *net.TCPConn) (*Socket, error) {
	defer conn.Close()
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	s := new(Socket)
	s.message.Iov = &s.vectors[0]
	s.message.SetIovlen(len(s.vectors))
	var dupErr error
	err = raw.Control(func(fd uintptr) { s.fd, dupErr = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) })
	if err = errors.Join(err, dupErr); err != nil {
		return nil, err
	}
	return s, nil
}

// FD returns the descriptor to poll.
func (s *Socket) FD() int { return s.fd }

// Write writes as much of head and then body as there is room for.
func (s *Socket) Write(head, body []byte) (int, error) {
	size := len(head) + len(body)
	if size > len(s.joined) {
		return s.movePieces(unix.SYS_SENDMSG, head, body)
	}
	copy(s.joined[copy(s.joined[:], head):], body)
	return s.moveJoined(unix.SYS_SENDTO, size)
}

// Read fills as much of head and then body as has arrived.
func (s *Socket) Read(head, body []byte) (int, error) {
	size := len(head) + len(body)
	if size > len(s.joined) {
		return s.movePieces(unix.SYS_RECVMSG, head, body)
	}
	moved, err := s.moveJoined(unix.SYS_RECVFROM, size)
	copy(body, s.joined[copy(head, s.joined[:moved]):moved])
	return moved, err
}

func (s *Socket) moveJoined(trap uintptr, size int) (int, error) {
	moved, _, errno := unix.RawSyscall6(trap, uintptr(s.fd), uintptr(unsafe.Pointer(&s.joined)), uintptr(size), unix.MSG_NOSIGNAL, 0, 0)
	return outcome(moved, errno)
}

// maxMove keeps a call short, since the runtime cannot preempt it.
const maxMove = 4 << 20

func (s *Socket) movePieces(trap uintptr, head, body []byte) (int, error) {
	for i, data := range [2][]byte{head, body} {
		s.vectors[i].Base = unsafe.SliceData(data)
		s.vectors[i].SetLen(min(len(data), maxMove))
	}
	moved, _, errno := unix.RawSyscall(trap, uintptr(s.fd), uintptr(unsafe.Pointer(&s.message)), unix.MSG_NOSIGNAL)
	s.vectors[1].Base = nil
	return outcome(moved, errno)
}

func outcome(moved uintptr, errno unix.Errno) (int, error) {
	switch {
	case errno == unix.EAGAIN || errno == unix.EINTR:
		return 0, nil
	case errno != 0:
		return 0, errno
	case moved == 0:
		return 0, errHungUp
	}
	return int(moved), nil
}

// Close closes the connection. What was written is still delivered.
func (s *Socket) Close() error { return unix.Close(s.fd) }
