package main

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/muster-gpu/muster/cluster"
	"github.com/muster-gpu/muster/job"
)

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
	r.addr = strings.Join(p.addrs, ",")
	r.env = append(r.env, "MUSTER_TOKEN="+cluster.NewToken().Secret(), "MUSTER_ADDR="+r.addr)
	for i := range p.processes {
		p.startPeer(i)
	}
	return p
}

func (p *peers) startPeer(i int) {
	p.processes[i] = p.start("coordinator", "--listen", p.addrs[i], "--peers", p.addr, "--data-dir", fmt.Sprint("peer", i)).await("is ready")
}

// leader returns the live peer that began the latest term.
func (p *peers) leader() (leader int) {
	p.eventually(func() error {
		latest := ""
		for i, process := range p.processes {
			log := process.stderr.String()
			if at := strings.LastIndex(log, `leads" term=`); at >= 0 && !process.hasEnded() && log[at:] > latest {
				leader, latest = i, log[at:]
			}
		}
		if latest == "" {
			return fmt.Errorf("nobody leads: %s", p.processes[0])
		}
		return nil
	})
	return leader
}

const untilGo = `echo before; until [ -e go ]; do sleep 0.05; done; echo after $MUSTER_ATTEMPT`

func TestThreeCoordinatorsOutliveOne(t *testing.T) {
	t.Parallel()
	p := startPeers(newRig(t))
	p.startNode("a")
	p.startNode("b")
	attached := p.start("muster", "run", "-N", "2", "--", "sh", "-c", untilGo).await("[1] before")

	// The leader is killed, and comes back.
	first := p.leader()
	p.processes[first].kill()
	p.write("project/name", "uploaded\n")
	p.expectLines(p.muster("run", "--upload", "project", "cat", "name"), "uploaded")
	p.startPeer(first)
	p.muster("run", "true")

	// The next leader freezes, and wakes to find itself deposed.
	frozen := p.processes[p.leader()]
	frozen.signal(syscall.SIGSTOP)
	p.eventually(func() error {
		if p.processes[p.leader()] == frozen {
			return fmt.Errorf("nobody has taken over from %s", frozen)
		}
		return nil
	})
	frozen.signal(syscall.SIGCONT)
	frozen.await("another coordinator has taken over")

	p.write("go", "")
	p.expectLines(attached.expect(0).stdout.String(), "[0] after 0", "[0] before", "[1] after 0", "[1] before")
	if jobs := decode[[]job.Status](p.rig, "jobs", "-a"); len(jobs) != 3 {
		t.Errorf("got %+v", jobs)
	}
}

// BenchmarkTakeover kills the leading one of three coordinators, and times the next submission. A gang runs through it all.
func BenchmarkTakeover(b *testing.B) {
	p := startPeers(newRig(b))
	p.startNode("a")
	p.startNode("b")
	attached := p.start("muster", "run", "-N", "2", "--no-requeue", "--", "sh", "-c", untilGo).await("[1] before")
	var times []float64
	for b.Loop() {
		p.muster("run", "true")
		leader := p.leader()
		start := time.Now()
		p.processes[leader].kill()
		p.submit("true")
		times = append(times, time.Since(start).Seconds())
		p.startPeer(leader)
		time.Sleep(3 * time.Second) // for it to catch up, so that each round starts from three
	}
	p.write("go", "")
	p.expectLines(attached.expect(0).stdout.String(), "[0] after 0", "[0] before", "[1] after 0", "[1] before")
	slices.Sort(times)
	b.ReportMetric(times[len(times)/2], "median-s")
	b.ReportMetric(times[len(times)-1], "longest-s")
	b.ReportMetric(0, "ns/op")
}

func TestABackupTakesOneCoordinatorToThree(t *testing.T) {
	t.Parallel()
	old := newCluster(t, "a")
	old.muster("run", "--", "sh", "-c", "echo logged; echo kept >$MUSTER_OUTPUT_DIR/file")
	old.with("KEY=value").submit("-N", "2", "--wait-for-nodes", "printenv", "KEY")
	old.muster("backup", "saved")
	old.coordinator.kill()
	old.fails(job.ExitOther, `"coordinator 1 standalone"`, "coordinator", "--listen", old.addr, "--peers", "127.0.0.1:1,127.0.0.1:5", "--data-dir", "coordinator")

	p := startPeers(newRig(t))
	p.muster("restore", old.path("saved"))
	p.expectLines(p.muster("logs", "1"), "logged")
	p.muster("fetch", "1")
	p.expectLines(p.awaitFile("rank-0/file"), "kept")
	p.startNode("b")
	p.startNode("c")
	p.expectLines(p.muster("logs", "-f", "2"), "[0] value", "[1] value")
	if id := p.submit("true"); id != "3" {
		t.Errorf("the next job is %s", id)
	}
	p.fails(job.ExitOther, "already has jobs", "restore", old.path("saved"))
}

// natsServer is a NATS server that Muster did not start. Its argument is its configuration file.
func natsServer() int {
	options, err := server.ProcessConfigFile(os.Args[1])
	var natsServer *server.Server
	if err == nil {
		natsServer, err = server.NewServer(options)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	natsServer.ConfigureLogger()
	natsServer.Start()
	natsServer.WaitForShutdown()
	return 0
}

func TestAnExistingNATSServer(t *testing.T) {
	t.Parallel()
	r, addr := newRig(t), freeLoopbackAddr()
	r.write("nats.conf", fmt.Sprintf("listen: %q\njetstream {store_dir: nats, max_file_store: 1GB}\nauthorization {user: muster, password: swordfish}\n", addr))
	r.start("nats-server", "nats.conf").await("Server is ready")
	refused := r.fails(job.ExitOther, "Authorization Violation", "coordinator", "--listen", "127.0.0.1:0", "--nats", "nats://muster:mistaken@"+addr)

	r.env = append(r.env, "MUSTER_NATS_URL=nats://muster:swordfish@"+addr)
	r.startCoordinator()
	r.env = append(r.env, "MUSTER_NATS_URL=")
	r.startNode("a")
	r.startNode("b")
	r.expectKMeans("-N", "2")
	for _, p := range []*process{refused, r.coordinator, r.nodes["a"]} {
		if text := p.stdout.String() + p.stderr.String(); strings.Contains(text, "swordfish") || strings.Contains(text, "mistaken") {
			t.Errorf("a password is shown: %s", p)
		}
	}
}
