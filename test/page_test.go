package test

import (
	"flag"
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/muster-gpu/muster/job"
)

var pageFailover = flag.Bool("page-failover", false, "also wait for the web page to outlive its leader, which takes JetStream's elections")

func TestThePagesRoutes(t *testing.T) {
	t.Parallel()
	r := newCluster(t, "a", "b")
	link := r.muster("dashboard")
	if !strings.HasPrefix(link, r.stranger(r.addr).origin+"/#") {
		t.Fatalf("the link is %s", link)
	}
	v := r.logIn(link)
	v.expect(200, "GET", "/api/v1/jobs", "", `"jobs":[]`, `"queued":0`)

	id := r.submit("-N", "2", "--max-restarts", "1", "--", "sh", "-c", `echo from $RANK in $MUSTER_ATTEMPT; [ $MUSTER_ATTEMPT$RANK != 01 ]`)
	log := v.expect(200, "GET", "/api/v1/jobs/"+id+"/logs?rank=1&attempt=0", "")
	if want := `{"output":{"job":"1","attempt":0,"rank":1,"stderr":false,"text":"from 1 in 0\n"}}` + "\n" + `{"end":true}` + "\n"; strings.ReplaceAll(log, "{}\n", "") != want {
		t.Errorf("the log is %s", log)
	}
	status := answer[struct{ Job job.Status }](v, "GET", "jobs/"+id, "").Job
	if status.State != job.Succeeded || len(status.History) != 1 || !strings.Contains(status.History[0].Reason, "rank 1 on node b") {
		t.Errorf("got %+v", status)
	}
	v.expect(404, "GET", "/api/v1/jobs/99", "", "there is no job", `"code":"not_found"`)
	v.expect(404, "GET", "/api/v1/jobs/1/report", "", "not a benchmark")
	v.expect(400, "GET", "/api/v1/jobs?state=asleep", "", "asleep", `"code":"invalid"`)
	v.expect(404, "POST", "/api/v1/nodes/z/drain", "", "there is no node", `"code":"not_found"`)
	v.expect(404, "POST", "/api/v1/jobs/99/cancel", "", "there is no job", `"code":"not_found"`)

	// A workstation serves the same from its own process, with sessions of its own.
	served := r.start("muster", "dashboard", "--serve")
	own := r.logIn(served.await("ticket=").stdout.String())
	own.holding(v.bearer).expect(401, "GET", "/api/v1/nodes", "")
	own.expect(200, "GET", "/api/v1/nodes", "", `"name":"b","state":"ready"`)
	own.expect(200, "POST", "/api/v1/nodes/b/drain", `{"reason": "new fan"}`, `"state":"draining"`)
	own.expect(200, "GET", "/api/v1/nodes", "", "new fan")
	served.signal(syscall.SIGINT)
	served.expect(0)

	r.coordinator.kill()
	r.startCoordinator()
	v.expect(200, "POST", "/api/v1/nodes/b/undrain", "", `"state":"ready"`)
}

func TestACoordinatorWithoutAPage(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.fails(2, "is not HOST:PORT", "coordinator", "--http", "7402")
	r.startCoordinator("--http", "off")
	r.fails(125, "--http: listen", "coordinator", "--listen", freeLoopbackAddr(), "--http", r.addr)
	served := r.start("muster", "dashboard").await("until Ctrl-C").await("ticket=")
	r.logIn(served.stdout.String()).expect(200, "GET", "/api/v1/nodes", "", `{"nodes":[]}`)
}

func TestEachOfThreeCoordinatorsServesThePage(t *testing.T) {
	t.Parallel()
	p := startPeers(newRig(t))
	p.startNode("a")
	leader, session, token := p.leader(), p.logIn(p.muster("dashboard")).bearer, p.muster("metrics-token")
	for i, addr := range p.addrs {
		v := p.stranger(addr)
		v.await(200, "/healthz", "ok")
		v.holding(session).await(200, "/api/v1/nodes", `"name":"a"`)
		p.eventually(func() error { // on a busy host another may take over
			leader = p.leader()
			if text := v.holding(token).await(200, "/metrics"); strings.Contains(text, "muster_nodes") != (i == leader) {
				return fmt.Errorf("coordinator %d has these metrics while %d leads: %s", i, leader, text)
			}
			return nil
		})
	}
	if !*pageFailover {
		return
	}
	survivor := p.stranger(p.addrs[(leader+1)%3]).holding(session)
	p.processes[leader].kill()
	survivor.await(200, "/api/v1/nodes", `"name":"a"`)
	p.processes[(leader+2)%3].kill()
	survivor.await(503, "/healthz", "unavailable")
}
