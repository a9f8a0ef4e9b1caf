package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	"github.com/muster-gpu/muster/internal/standin"
	"github.com/muster-gpu/muster/job"
)

var pageFailover = flag.Bool("page-failover", false, "also wait for the web page to outlive its leader, which takes JetStream's elections")

// visitor asks one HTTP server, with a bearer token or none.
type visitor struct {
	*rig
	origin, bearer string
}

// stranger returns a visitor of the coordinator that gossips at addr.
func (r *rig) stranger(addr string) visitor {
	gossip := netip.MustParseAddrPort(addr)
	return visitor{r, "http://" + netip.AddrPortFrom(gossip.Addr(), gossip.Port()+2).String(), ""}
}

func (v visitor) holding(bearer string) visitor {
	return visitor{v.rig, v.origin, strings.TrimSpace(bearer)}
}

// logIn does with a link what the page does.
func (r *rig) logIn(link string) visitor {
	r.t.Helper()
	origin, ticket, _ := strings.Cut(strings.TrimSpace(link), "/#ticket=")
	v := visitor{r, origin, ""}
	return v.holding(answer[struct{ Session string }](v, "POST", "session", `{"ticket": "`+ticket+`"}`).Session)
}

func (v visitor) ask(method, path, body string) (status int, text string) {
	v.t.Helper()
	request, err := http.NewRequestWithContext(v.t.Context(), method, v.origin+path, strings.NewReader(body))
	if err != nil {
		v.t.Fatal(err)
	}
	request.Header.Set("Authorization", "Bearer "+v.bearer)
	response, err := (&http.Client{Timeout: patience, Transport: &http.Transport{DisableKeepAlives: true}}).Do(request)
	if err != nil {
		v.t.Fatal(err)
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	if err != nil {
		v.t.Fatal(err)
	}
	return response.StatusCode, string(data)
}

func (v visitor) expect(status int, method, path, body string, words ...string) string {
	v.t.Helper()
	got, text := v.ask(method, path, body)
	if got != status || slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(text, word) }) {
		v.t.Fatalf("%s %s: got %d %s, want %d with %q", method, path, got, text, status, words)
	}
	return text
}

func (v visitor) await(status int, path, words string) {
	v.t.Helper()
	v.eventually(func() error {
		if got, text := v.ask("GET", path, ""); got != status || !strings.Contains(text, words) {
			return fmt.Errorf("%s: got %d %s, want %d with %q", path, got, text, status, words)
		}
		return nil
	})
}

func answer[T any](v visitor, method, route, body string) (value T) {
	v.t.Helper()
	if err := json.Unmarshal([]byte(v.expect(200, method, "/api/v1/"+route, body)), &value); err != nil {
		v.t.Fatal(err)
	}
	return value
}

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
	v.expect(404, "GET", "/api/v1/jobs/99", "", "there is no job")
	v.expect(404, "GET", "/api/v1/jobs/1/report", "", "not a benchmark")
	v.expect(400, "GET", "/api/v1/jobs?state=asleep", "", "asleep")
	v.expect(404, "POST", "/api/v1/nodes/z/drain", "", "there is no node")
	v.expect(404, "POST", "/api/v1/jobs/99/cancel", "", "there is no job")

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

func TestMetricsAndLogs(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.startCoordinator("--log-format", "json")
	r.showGPUs()
	holdings := standin.NewHoldings(t)
	holdings.Set(standin.UUIDs(2, "a")[1], os.Getpid(), standin.Memory/4)
	r.with(append(standin.Env(t, 2, "a"), holdings.Env())...).startNode("a", "--log-format", "json")
	r.fails(3, "", "run", "sh", "-c", "exit 3")
	r.submit("--wait-for-nodes", "-N", "2", "--array", "1-5", "true")

	stranger := r.stranger(r.addr)
	if text := stranger.expect(200, "GET", "/healthz", ""); text != "ok\n" {
		t.Errorf("health tells %q", text)
	}
	stranger.expect(401, "GET", "/metrics", "", "metrics-token")
	scraper := stranger.holding(r.muster("metrics-token"))
	scraper.expect(401, "GET", "/api/v1/jobs", "")
	r.with("MUSTER_TOKEN="+scraper.bearer).fails(125, "token", "jobs")

	scraper.await(200, "/metrics", `muster_device_busy_ratio{device="cpu",kind="cpu",node="a"}`)
	text := scraper.expect(200, "GET", "/metrics", "",
		`muster_device_busy_ratio{device="gpu1",kind="gpu",node="a"} 0.25`+"\n", `muster_device_power_watts{device="gpu1",kind="gpu",node="a"} 125`+"\n",
		`muster_device_temperature_celsius{device="gpu0",kind="gpu",node="a"} 30`+"\n", `muster_nodes{state="ready"} 1`+"\n",
		`muster_jobs{state="queued"} 5`+"\n", `muster_jobs_ended_total{state="failed"} 1`+"\n", "muster_coordinator_leader 1\n")
	if problems, err := promlint.New(strings.NewReader(text)).Lint(); err != nil || len(problems) > 0 {
		t.Errorf("promlint finds %v, %v", problems, err)
	}
	manual, _ := os.ReadFile("../../docs/monitoring.md")
	for line := range strings.Lines(text) {
		if rest, ours := strings.CutPrefix(line, "# TYPE muster_"); ours && !strings.Contains(string(manual), "`"+strings.Fields(rest)[0]+"`") {
			t.Errorf("docs/monitoring.md lacks %s", rest)
		}
	}

	for daemon, want := range map[*process]string{
		r.coordinator: `"attempt":0,"state":"failed","exit_code":3`, r.nodes["a"]: `"msg":"took on a job","node":"a","job":"1"`,
	} {
		log := daemon.await(want).stderr.String()
		for line := range strings.Lines(log[:strings.LastIndexByte(log, '\n')]) {
			if !json.Valid([]byte(line)) {
				t.Errorf("%s is not JSON", line)
			}
		}
	}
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
		if text := v.holding(token).expect(200, "GET", "/metrics", ""); strings.Contains(text, "muster_nodes") != (i == leader) {
			t.Errorf("coordinator %d has these metrics while %d leads: %s", i, leader, text)
		}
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

func TestARealGPUReportsItsLoad(t *testing.T) {
	r, gpu := newGPURig(t)
	r.startCoordinator()
	r.startNode("a", "--gpus", gpu.UUID)
	r.eventually(func() error {
		load := decode[[]job.Node](r, "nodes")[0].Devices[0].Load
		if load == nil || load.Busy == nil || *load.Busy > 100 || load.MemoryTotal != gpu.Memory || load.Temperature == nil || *load.Temperature > 120 {
			return fmt.Errorf("the load of %+v is %+v", gpu, load)
		}
		return nil
	})
}
