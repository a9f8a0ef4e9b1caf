package test

import (
	"encoding/json"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/muster-gpu/muster/internal/testrig/standin"
	"github.com/muster-gpu/muster/job"
)

// smallFullTest keeps the messages small, so that the test is quick.
var smallFullTest = []string{"--full", "--maxbytes", "64K"}

// warnings returns the details of the warnings of some checks.
func (d *diagnosis) warnings(checks ...string) (details []string) {
	for _, f := range d.Findings {
		if f.Level == job.LevelWarn && slices.Contains(checks, f.Check) {
			details = append(details, f.Detail)
		}
	}
	return details
}

// expectOnlyJobs checks what the doctor has left, in the queue and in the history.
func (r *rig) expectOnlyJobs(want ...string) {
	r.t.Helper()
	var ids []string
	for _, status := range decode[[]job.Status](r, "jobs", "--all") {
		ids = append(ids, status.ID)
	}
	if !slices.Equal(ids, want) {
		r.t.Errorf("the jobs are %q, want %q:\n%s", ids, want, r.muster("jobs", "--all"))
	}
}

func TestTheFullDoctorOnCPUsSaysWhatItCouldNotTest(t *testing.T) {
	t.Parallel()
	r := newCluster(t, "a", "b").with("PASSWORD=hunter2")
	r.withoutCompiler().startNode("busy")
	r.withoutCompiler().startNode("drained")
	r.muster("drain", "drained", "--reason", "<script>alert(1)</script> "+r.token().Secret())
	holder := r.submit("--nodelist", "busy", "--nproc-per-node", "2", "--", "/bin/sleep", "1000")

	found := r.doctor(1, append(smallFullTest, "--wait", "5s", "--report", "doctor.html")...)
	found.expectFailures("busy compiler", "drained compiler")
	found.expect("b", "collectives", job.LevelOK, "on CPUs: all are right up to 64 KiB, on 2 ranks within the node, through shm")
	found.expect("", "collectives", job.LevelOK, "on 4 ranks of 2 nodes, through shm+tcp")
	found.expect("", "kernel", job.LevelOK, "exact on 1 rank and on 4 ranks")
	found.expect("", "restart", job.LevelOK, "rank 3 on node b: killed by SIGKILL")
	found.expect("busy", "collectives", job.LevelSkip, "no test ran here", "--wait")
	found.expect("drained", "collectives", job.LevelSkip, "no test ran here", "draining")
	r.expectOnlyJobs(holder)

	page := r.read("doctor.html")
	for text, wanted := range map[string]bool{
		"The test is incomplete: 2 checks could not be made.": true, "&lt;script&gt;alert(1)&lt;/script&gt; [redacted]": true, "<svg": true,
		"<script": false, r.token().Secret(): false, "hunter2": false, "/bin/sleep": false, "href": false, "src=": false,
	} {
		if strings.Contains(page, text) != wanted {
			t.Errorf("the page should have %q: %t\n%s", text, wanted, page)
		}
	}
}

func TestTheFullDoctorSettlesForTheNodesThatItCanHave(t *testing.T) {
	t.Parallel()
	r := newCluster(t).withoutCompiler()
	for _, name := range []string{"a", "b", "c"} {
		r.startNode(name, "--shared-account", "--cpus", "1")
	}
	token := strings.TrimSpace(r.muster("user", "add", "ada", "--max-cpus", "2"))
	found := r.with("MUSTER_TOKEN="+token).doctor(1, smallFullTest...)
	found.expectFailures("a compiler", "b compiler", "c compiler")
	found.expect("", "collectives", job.LevelOK, "on 2 ranks of 2 nodes")
	found.expect("", "restart", job.LevelOK, "on 2 ranks")
	for _, check := range []string{"collectives", "kernel", "links", "restart"} {
		found.expect("*", check, job.LevelSkip, "left out")
	}
	r.expectOnlyJobs()
}

func TestTheFullDoctorLeavesNoJobWhenInterrupted(t *testing.T) {
	t.Parallel()
	r := newCluster(t).withoutCompiler()
	r.startNode("a")
	r.startNode("busy")
	holder := r.submit("--nodelist", "busy", "--nproc-per-node", "2", "--", "/bin/sleep", "1000")
	doctor := r.start("muster", "doctor", "--full", "--wait", "1h")
	r.awaitStatus(holder, func(job.Status) bool { return len(decode[[]job.Status](r, "jobs", "--all")) == 3 })
	doctor.signal(syscall.SIGINT)
	doctor.expect(job.ExitOther, "interrupted")
	r.expectOnlyJobs(holder)

	r.fails(2, "--no-allreduce", "doctor", "--full", "--no-allreduce")
	r.fails(2, "at least 64 KiB", "doctor", "--full", "--maxbytes", "1K")
	r.fails(2, "cannot write", "doctor", "--full", "--report", "nowhere/doctor.html")
}

func TestTheFullDoctorNamesASlowGPUAndASlowRail(t *testing.T) {
	if testing.Short() {
		t.Skip("it mostly waits for the slow rail")
	}
	t.Parallel()
	r := newCluster(t)
	r.timeout *= 3
	r.showGPUs()
	slowGPU, slowRail := standin.UUIDs(2, "a")[1], standin.UUIDs(3, "c")[2]
	paced := r.with("MUSTER_STANDIN_PACE=1", "MUSTER_STANDIN_SLOW_GPU="+slowGPU, "MUSTER_STANDIN_SLOW_RAIL="+slowRail)
	paced.with(standin.Env(t, 2, "a")...).startNode("a", "--gpus", "1")
	paced.with(standin.Env(t, 1, "b")...).startNode("b")
	paced.with(standin.Env(t, 3, "c")...).with("NCCL_P2P_DISABLE=1").startNode("c", "--cpus", "3")

	found := r.doctor(0, append(smallFullTest, "--report", "doctor.html")...)
	found.expect("c", "collectives", job.LevelOK, "on GPUs: all are right", "3 ranks within the node, through nccl")
	found.expect("", "collectives", job.LevelOK, "on GPUs: all are right", "5 ranks of 3 nodes, through nccl")
	found.expect("", "kernel", job.LevelOK, "on GPUs: the result is exact on 1 rank and on 5 ranks")
	found.expect("", "restart", job.LevelOK, "on GPUs: the first attempt on 5 ranks", "on node c")
	found.expect("a", "speed", job.LevelWarn, "GPU 1 of a ("+slowGPU+") is slow in its arithmetic", "nvidia-smi")
	found.expect("c", "rails", job.LevelWarn, "GPU 2 of c ("+slowRail+") is slow in its links to other nodes")
	found.expect("", "peers", job.LevelOK, "none of 3 GPUs stands out")
	found.expect("a", "transports", job.LevelOK, "NCCL uses NET/Socket")
	found.expect("c", "transports", job.LevelWarn, "goes through the host although NVLink", "NCCL_P2P_DISABLE")
	if named := found.warnings("speed", "rails"); len(named) != 3 { // The GPU's memory is slow too.
		t.Errorf("it named %q", named)
	}
	if page := r.read("doctor.html"); strings.Count(page, `class="slow"`) != 3 || !strings.Contains(page, `class="slow" title="`+slowRail) {
		t.Errorf("the page marks the wrong GPUs:\n%s", page)
	}
	r.expectOnlyJobs()
}

func TestTheFullDoctorNamesASlowedNode(t *testing.T) {
	t.Parallel()
	l := newLAN(newRig(t))
	l.needShaping()
	l.serve(1)
	l.env = append(l.env, "CXX=false") // which is quick
	for name, rate := range map[string]string{"a": soundRate, "b": slowRate, "c": soundRate} {
		l.addNode(name, 1).narrow(rate)
	}
	found := diagnose(l.head.start("muster", "doctor", "--json", "--full", "--maxbytes", "256K"), 1)
	found.expect("b", "links", job.LevelWarn, "node b is slow: its bandwidth is")
	if named := found.warnings("links"); len(named) != 1 {
		t.Errorf("it named %q", named)
	}
}

// With one GPU, two nodes of a private cluster share it. With several, one node has them all.
func TestTheFullDoctorPassesOnTheGPU(t *testing.T) {
	r, _ := newGPURig(t)
	r.timeout *= 2
	found := r.doctor(0, "--full", "--report", "doctor.html")
	for _, finding := range found.Findings {
		t.Log(finding)
	}
	for _, check := range []string{"collectives", "kernel", "speed", "transports", "restart"} {
		found.expect("*", check, job.LevelOK, "on GPUs: ")
	}
	var report struct {
		Full struct{ GPUs []job.BenchReport }
	}
	if err := json.Unmarshal([]byte(found.run.stdout.String()), &report); err != nil || len(report.Full.GPUs) != 1 || len(report.Full.GPUs[0].GPUs) < 2 {
		t.Errorf("it measured %+v: %v", report, err)
	}
	if page := r.read("doctor.html"); strings.Contains(page, "Not tested") || !strings.Contains(page, "Arithmetic (GFLOP/s)") {
		t.Errorf("the page is\n%s", page)
	}
}
