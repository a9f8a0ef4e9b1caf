package supervise

import (
	"cmp"
	"errors"
	"io"
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// Descriptors travel in packets of at most the kernel's limit, whose one byte says whether more follow.
const filesPerPacket = 253

func sendFiles(socket *os.File, files []*os.File) error {
	defer runtime.KeepAlive(files)
	raw, err := socket.SyscallConn()
	if err = cmp.Or(err, socket.SetWriteDeadline(time.Now().Add(launchTimeout))); err != nil {
		return err
	}
	for len(files) > 0 {
		fds := make([]int, min(len(files), filesPerPacket))
		for i := range fds {
			fds[i] = int(files[i].Fd()) // which also makes a pipe block, as programs expect
		}
		files = files[len(fds):]
		var sendErr error
		err := raw.Write(func(fd uintptr) bool {
			sendErr = unix.Sendmsg(int(fd), []byte{byte(min(len(files), 1))}, unix.UnixRights(fds...), nil, unix.MSG_NOSIGNAL)
			return !errors.Is(sendErr, unix.EAGAIN)
		})
		if err = cmp.Or(err, sendErr); err != nil {
			return err
		}
	}
	return nil
}

// receiveFiles waits on a blocking socket. It returns io.EOF once the node has closed it.
func receiveFiles(socket int) (fds []int, err error) {
	more, control := []byte{1}, make([]byte, unix.CmsgSpace(4*filesPerPacket))
	for more[0] != 0 {
		size, controlSize, flags, _, err := unix.Recvmsg(socket, more, control, unix.MSG_CMSG_CLOEXEC)
		switch {
		case errors.Is(err, unix.EINTR):
			continue
		case err != nil:
			return nil, err
		case size == 0:
			return nil, io.EOF
		case flags&unix.MSG_CTRUNC != 0:
			return nil, unix.EMFILE
		}
		messages, err := unix.ParseSocketControlMessage(control[:controlSize])
		if err != nil || len(messages) != 1 {
			return nil, cmp.Or(err, errors.New("a packet holds no descriptors"))
		}
		received, err := unix.ParseUnixRights(&messages[0])
		if err != nil {
			return nil, err
		}
		fds = append(fds, received...)
	}
	return fds, nil
}
