package supervise

import (
	"syscall"
	"time"

	"github.com/muster-gpu/muster/cmd/internal/rank"
)

// A node and its supervisors are one binary, so these messages need no version.

// childName is a supervisor's argv[0].
const childName = "muster-supervisor"

// A supervisor inherits one socket. For each launch it receives on it a control socket, and then stdin, stdout and
// stderr for each rank in turn. With a control socket of its own, no late order of one launch can reach the next.
const (
	hostFD       = 3
	filesPerRank = 3
)

// launch is the first message on a control socket. The rest are orders, and a closed socket means kill.
type launch struct {
	Commands []command
	Grace    time.Duration
}

type command struct {
	Args, Env []string
	Dir, Path string
	Terminal  bool
}

type order struct {
	Stop, Kill bool
	Signal     syscall.Signal
}

// report tells of one command's start or end, or that no descendant is left.
type report struct {
	Index int // in launch.Commands
	Pid   int
	Exit  rank.Exit // if there is no Pid
	Done  bool
}
