package node

import (
	"os"

	"github.com/muster-gpu/muster/cmd/internal/doctor"
	"github.com/muster-gpu/muster/cmd/internal/supervise"
	"github.com/muster-gpu/muster/cmd/internal/worker"
)

// RunIfChild does not return if a node started this process as a supervisor, a device worker,
// a benchmark's rank, a probe or the doctor. Every program that can be a node calls it first.
func RunIfChild() {
	switch {
	case supervise.IsChild():
		os.Exit(supervise.Main())
	case worker.IsChild():
		os.Exit(worker.Main())
	case doctor.IsChild():
		os.Exit(doctor.Main())
	case len(os.Args) == 3 && os.Args[0] == benchProcess:
		os.Exit(benchMain())
	case os.Args[0] == probeProcess:
		os.Exit(probeMain())
	}
}
