package test

import (
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/muster-gpu/muster/cluster"
)

// newCluster returns a rig with a coordinator and nodes of 2 CPU slots.
func newCluster(t testing.TB, names ...string) *rig { return newRig(t).serveNodes(names) }

// newImpatientCluster is for tests that wait for a node to be lost, or a lease to run out. On a busy host that
// may also happen unasked, so all other tests keep the node timeout that users get.
func newImpatientCluster(t testing.TB, names ...string) *rig {
	r := newRig(t)
	r.nodeTimeout = []string{"--node-timeout", "3s"}
	return r.serveNodes(names)
}

func (r *rig) serveNodes(names []string, coordinatorArgs ...string) *rig {
	r.startCoordinator(coordinatorArgs...)
	for _, name := range names {
		r.startNode(name)
	}
	return r
}

// takenPorts holds what freeLoopbackAddr has given out.
var takenPorts sync.Map

// freeLoopbackAddr returns the first of four free ports. They are below the kernel's own choice, so they stay free across a restart.
func freeLoopbackAddr() string {
	for {
		first := 10000 + 4*rand.IntN(2500)
		_, taken := takenPorts.LoadOrStore(first, true)
		for port := first; port < first+4 && !taken; port++ {
			listener, err := net.Listen("tcp", "127.0.0.1:"+strconv.Itoa(port))
			if taken = err != nil; !taken {
				listener.Close()
			}
		}
		if !taken {
			return "127.0.0.1:" + strconv.Itoa(first)
		}
	}
}

// token returns the one that the rig's commands get.
func (r *rig) token() (token cluster.Token) {
	for _, variable := range r.env {
		if secret, found := strings.CutPrefix(variable, "MUSTER_TOKEN="); found {
			token, _ = cluster.ParseToken(secret)
		}
	}
	return token
}

// foundCluster gives the rig's commands a new token, and the address at which coordinators are about to listen.
func (r *rig) foundCluster(addr string) {
	r.addr = addr
	r.env = append(r.env, "MUSTER_TOKEN="+cluster.NewToken().Secret(), "MUSTER_ADDR="+addr)
}

// startCoordinator starts the rig's coordinator, or starts it again with its address and data.
func (r *rig) startCoordinator(args ...string) {
	r.t.Helper()
	if r.addr == "" {
		r.foundCluster(freeLoopbackAddr())
	}
	r.coordinator = r.start("coordinator", slices.Concat([]string{"--listen", r.addr, "--data-dir", r.path("coordinator")}, r.nodeTimeout, args)...).await("is ready")
}

func (r *rig) startNode(name string, args ...string) {
	r.t.Helper()
	r.nodes[name] = r.start("node", append([]string{"--join", r.addr, "--name", name, "--cpus", "2", "--memory", "1G"}, args...)...).await("is ready")
}

// peers are three coordinators of one rig.
type peers struct {
	*rig
	addrs     []string
	processes [3]*process
}

func startPeers(r *rig) *peers {
	p := &peers{rig: r}
	for range p.processes {
		p.addrs = append(p.addrs, freeLoopbackAddr())
	}
	r.foundCluster(strings.Join(p.addrs, ","))
	for i := range p.processes {
		p.startPeer(i)
	}
	return p
}

func (p *peers) startPeer(i int) {
	p.processes[i] = p.start("coordinator", "--listen", p.addrs[i], "--peers", p.addr, "--data-dir", fmt.Sprint("peer", i)).await("is ready")
}

// latestLeader returns the coordinator that began the latest term, or nil.
func latestLeader(coordinators []*process) (leader *process) {
	latest := ""
	for _, coordinator := range coordinators {
		log := coordinator.stderr.String()
		// A term is a time in milliseconds, so terms sort as text.
		if at := strings.LastIndex(log, `coordinator leads" term=`); at >= 0 && log[at:] > latest {
			leader, latest = coordinator, log[at:]
		}
	}
	return leader
}

// leader returns the live peer that began the latest term.
func (p *peers) leader() (leader int) {
	p.eventually(func() error {
		live := slices.DeleteFunc(slices.Clone(p.processes[:]), (*process).hasEnded)
		if leader = slices.Index(p.processes[:], latestLeader(live)); leader < 0 {
			return fmt.Errorf("nobody leads: %s", p.processes[0])
		}
		return nil
	})
	return leader
}
