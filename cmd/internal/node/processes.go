package node

import (
	"context"
	"fmt"
	"net"
	"os"

	"github.com/muster-gpu/muster/cmd/internal/rank"
	"github.com/muster-gpu/muster/cmd/internal/supervise"
	"github.com/muster-gpu/muster/internal/ports"
	"github.com/muster-gpu/muster/internal/wire"
	"github.com/muster-gpu/muster/job"
)

// runProcesses runs each local rank as a process, and returns once no descendant is left.
func (a *attempt) runProcesses() {
	if a.assignment.Work.Kind() == job.BenchJob {
		a.runBenchProcesses()
		return
	}
	spec, grant := a.spec(), a.member.Grant
	if info, err := os.Stat(spec.Chdir); err != nil || !info.IsDir() {
		a.failAll(fmt.Errorf("the node has no directory %s to run in; share it with the nodes, or pick another with --chdir", spec.Chdir))
		return
	}
	if a.ranksShareGPUs() && a.index == 0 {
		a.advise("ranks share a GPU, so NCCL will treat each as a host of its own and use sockets, which is slow")
	}
	if len(grant.GPUs) == 0 && len(a.node.config.GPUs) > 0 && a.index == 0 && spec.GPUsPerNode == nil {
		a.advise("this job asked for no GPU and sees none; add --gpus-per-node N to get some")
	}
	a.supervise(a, func(int) supervise.Process { return supervise.Process{Args: spec.Command, Dir: spec.Chdir} })
}

func (a *attempt) supervise(observer rank.Observer, processOf func(rank int) supervise.Process) {
	processes := make([]supervise.Process, a.member.Grant.Ranks)
	for local := range processes {
		processes[local] = processOf(a.member.FirstRank + local)
		processes[local].Rank, processes[local].Env = a.member.FirstRank+local, a.rankEnvironment(local)
	}
	supervisor, err := supervise.Start(processes, a.spec().GracePeriod(), observer)
	if err != nil {
		a.failAll(err)
		return
	}
	defer context.AfterFunc(a.goals[wire.Stop], supervisor.Stop)()
	defer context.AfterFunc(a.goals[wire.Kill], supervisor.Kill)()
	if err := supervisor.Wait(); err != nil {
		a.node.config.Log.Warn("a job's supervisor failed", "job", a.id.Job, "error", err)
	}
}

// failAll ends ranks that could not be started.
func (a *attempt) failAll(cause error) {
	for number := a.member.FirstRank; a.member.Holds(number); number++ {
		a.Exited(number, rank.Exit{Code: job.ExitOther, Message: cause.Error()})
	}
}

// chooseMasterPort finds a port for rank 0 to listen on, that is free and promised to no other job.
func (a *attempt) chooseMasterPort() error {
	n := a.node
	n.mu.Lock()
	defer n.mu.Unlock()
	promised := map[int]bool{}
	for _, other := range n.liveAttempts() {
		promised[other.snapshot().MasterPort] = true
	}
	// Each listener stays open until the end, so that the next try gets another port.
	for range len(promised) + 1 {
		listener, err := n.config.Ports.Listen(n.network.ip.String())
		if err != nil {
			return fmt.Errorf("choose MASTER_PORT: %w", err)
		}
		defer listener.Close()
		if port := listener.Addr().(*net.TCPAddr).Port; !promised[port] {
			a.update(func(r *wire.AttemptReport) { r.MasterPort, a.masterPort = port, port })
			return nil
		}
	}
	return ports.ErrExhausted
}
