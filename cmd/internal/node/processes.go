package node

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/muster-gpu/muster/cmd/internal/rank"
	"github.com/muster-gpu/muster/cmd/internal/supervise"
	"github.com/muster-gpu/muster/internal/wire"
	"github.com/muster-gpu/muster/job"
)

// processes is an attempt whose ranks have been started as processes.
type processes struct {
	supervisor *supervise.Supervisor
	input      *input // of rank 0, if it is here and has one

	mu        sync.Mutex
	signalled []string // the latest nonces
	sessions  map[string]*session
	over      bool
}

// runCommand runs a process for each local rank, and returns once no descendant is left and their outputs are stored.
func (a *attempt) runCommand() {
	if err := a.prepareFiles(); err != nil {
		a.failAll(err)
		return
	}
	spec := a.spec()
	if a.ranksShareGPUs() && a.index == 0 {
		a.advise("ranks share a GPU, so NCCL will treat each as a host of its own and use sockets, which is slow")
	}
	a.adviseOnOverrides()
	a.supervise(supervise.Process{Args: spec.Command, Dir: a.workDir()}, a.rankEnvironment)
	a.storeOutputs()
}

// supervise runs a copy of the process for each local rank.
func (a *attempt) supervise(model supervise.Process, environmentOf func(local int) environment) {
	p, err := a.startProcesses(model, environmentOf)
	if err != nil {
		a.failAll(err)
		return
	}
	a.running = p
	close(a.launched)
	defer context.AfterFunc(a.goals[wire.Stop], p.supervisor.Stop)()
	defer context.AfterFunc(a.goals[wire.Kill], p.supervisor.Kill)()
	defer a.watchProcesses(p.supervisor)()
	if err := p.supervisor.Wait(); err != nil {
		a.node.config.Log.Warn("a job's supervisor failed", "job", a.id.Job, "error", err)
	}
	p.close()
	a.endRanks()
}

func (a *attempt) startProcesses(model supervise.Process, environmentOf func(local int) environment) (_ *processes, err error) {
	list := slices.Repeat([]supervise.Process{model}, a.member.Grant.Ranks)
	for local := range list {
		list[local].Rank, list[local].Env = a.member.FirstRank+local, environmentOf(local).list()
	}
	p := &processes{sessions: map[string]*session{}}
	if spec := a.spec(); a.index == 0 && (spec.Stdin || spec.PTY) {
		if p.input, err = newInput(spec.PTY); err != nil {
			return nil, err
		}
		p.input.attach(&list[0])
		defer p.input.started()
	}
	if p.supervisor, err = a.node.supervisors.Start(list, a.spec().GracePeriod(), a); err != nil {
		p.close()
		return nil, err
	}
	return p, nil
}

// close ends what was started beside the ranks.
func (p *processes) close() {
	p.mu.Lock()
	p.over = true
	sessions := slices.Collect(maps.Values(p.sessions))
	p.mu.Unlock()
	for _, s := range sessions {
		s.abandon()
		<-s.ended
	}
	if p.input != nil {
		p.input.close()
	}
}

// failAll ends ranks that could not be started.
func (a *attempt) failAll(cause error) {
	for number := a.member.FirstRank; a.member.Holds(number); number++ {
		a.Exited(number, rank.Exit{Code: job.ExitOther, Message: cause.Error()})
	}
}
