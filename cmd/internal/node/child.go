package node

import (
	"fmt"
	"os"

	"github.com/muster-gpu/muster/cmd/internal/doctor"
	"github.com/muster-gpu/muster/cmd/internal/node/checkpoint"
	"github.com/muster-gpu/muster/cmd/internal/node/mpi/pmix"
	"github.com/muster-gpu/muster/cmd/internal/node/reaper"
	"github.com/muster-gpu/muster/cmd/internal/node/runner"
	"github.com/muster-gpu/muster/cmd/internal/node/sshd"
	"github.com/muster-gpu/muster/cmd/internal/node/supervisor"
	"github.com/muster-gpu/muster/cmd/internal/node/userfiles"
	"github.com/muster-gpu/muster/cmd/internal/node/worker"
)

// RunIfChild does not return if a node started this process as a supervisor, a reaper, a device worker,
// MPI's or CUDA's helper, a user's file helper, an SSH server, a benchmark's rank, a probe, a GPU's test or the doctor. Every program that can be a node calls it first.
func RunIfChild() {
	switch {
	case supervisor.IsChild():
		exit(supervisor.Main())
	case reaper.IsChild():
		exit(reaper.Main())
	case pmix.IsChild():
		exit(pmix.Main())
	case userfiles.IsChild():
		exit(userfiles.Main())
	case sshd.IsChild():
		exit(sshd.Main())
	case worker.IsChild():
		os.Exit(worker.Main())
	case checkpoint.IsChild():
		exit(checkpoint.Main())
	case doctor.IsChild():
		os.Exit(doctor.Main())
	case runner.IsBenchRank():
		exit(runner.BenchMain())
	case os.Args[0] == numberingProcess:
		exit(numberingMain())
	case os.Args[0] == askCUDAProcess:
		exit(askCUDAMain())
	case os.Args[0] == selfTestProcess && len(os.Args) == 2:
		exit(worker.SelfTest(os.Args[1]))
	}
}

func exit(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}
