package test

import (
	"encoding/json"
	"errors"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	"github.com/muster-gpu/muster/internal/testrig/standin"
	"github.com/muster-gpu/muster/job"
)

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

	text := scraper.await(200, "/metrics", `muster_device_busy_ratio{device="cpu",kind="cpu",node="a"}`,
		`muster_device_busy_ratio{device="gpu1",kind="gpu",node="a"} 0.25`+"\n", `muster_device_power_watts{device="gpu1",kind="gpu",node="a"} 125`+"\n",
		`muster_device_temperature_celsius{device="gpu0",kind="gpu",node="a"} 30`+"\n", `muster_nodes{state="ready"} 1`+"\n",
		`muster_jobs{state="queued"} 5`+"\n", `muster_jobs_ended_total{state="failed"} 1`+"\n", "muster_coordinator_leader 1\n")
	if problems, err := promlint.New(strings.NewReader(text)).Lint(); err != nil || len(problems) > 0 {
		t.Errorf("promlint finds %v, %v", problems, err)
	}
	manual := readPage(t, checkout+"/docs/monitoring.md")
	for line := range strings.Lines(text) {
		if rest, ours := strings.CutPrefix(line, "# TYPE muster_"); ours && !strings.Contains(manual, "`"+strings.Fields(rest)[0]+"`") {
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

// A sandbox or a cheaper GPU may keep a figure from NVML, and then nvidia-smi has none either.
func TestARealGPUReportsItsLoad(t *testing.T) {
	r, gpu := newGPURig(t)
	r.startCoordinator()
	r.startNode("a", "--gpus", gpu.UUID)
	var devices []job.Device
	r.eventually(func() error { // the host is measured together with its GPUs
		if devices = decode[[]job.Node](r, "nodes")[0].Devices; devices[1].Load == nil {
			return errors.New("the node has measured nothing")
		}
		return nil
	})
	load := devices[0].Load
	shown, _ := json.Marshal(load)
	t.Logf("the load is %s", shown)
	if load == nil || load.MemoryTotal != gpu.Memory || load.MemoryUsed > load.MemoryTotal {
		t.Fatalf("that does not suit %+v", gpu)
	}
	for query, figure := range map[string]struct {
		value       *int
		least, most int
	}{"utilization.gpu": {load.Busy, 0, 100}, "temperature.gpu": {load.Temperature, 1, 120}, "power.draw": {load.Power, 1, 3000}} {
		theirs := strings.TrimSpace(r.shell("nvidia-smi --format=csv,noheader,nounits --id=" + gpu.UUID + " --query-gpu=" + query))
		_, unknown := strconv.ParseFloat(theirs, 64)
		if ours := figure.value; ours == nil && unknown == nil || ours != nil && (*ours < figure.least || *ours > figure.most) {
			t.Errorf("%s is missing or implausible; nvidia-smi says %s", query, theirs)
		}
	}
}
