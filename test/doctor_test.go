package test

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/muster-gpu/muster/internal/dl"
	"github.com/muster-gpu/muster/internal/testrig/standin"
	"github.com/muster-gpu/muster/job"
)

// diagnosis is what one run of `muster doctor --json` found.
type diagnosis struct {
	Scope    string
	OK       bool
	Findings []job.Finding

	run *process
}

func diagnose(run *process, code int) *diagnosis {
	run.rig.t.Helper()
	d := &diagnosis{run: run.expect(code)}
	if err := json.Unmarshal([]byte(run.stdout.String()), d); err != nil || d.OK != (code == 0) {
		run.rig.t.Fatalf("%v: %s", err, run)
	}
	return d
}

func (r *rig) doctor(code int, args ...string) *diagnosis {
	r.t.Helper()
	return diagnose(r.start("muster", append([]string{"doctor", "--json"}, args...)...), code)
}

// expect looks for a finding that has all the words in its detail or its advice. The node "*" is any.
func (d *diagnosis) expect(node, check string, level job.Level, words ...string) {
	d.run.rig.t.Helper()
	ofCheck := slices.DeleteFunc(slices.Clone(d.Findings), func(f job.Finding) bool { return f.Check != check })
	if !slices.ContainsFunc(ofCheck, func(f job.Finding) bool {
		lacks := func(word string) bool { return !strings.Contains(f.Detail+"\n"+f.Advice, word) }
		return (node == "*" || f.Node == node) && f.Level == level && !slices.ContainsFunc(words, lacks)
	}) {
		d.run.rig.t.Errorf("no %s of %s on %q with %q in %+v", level, check, node, words, ofCheck)
	}
}

// expectFailures takes "node check" for each.
func (d *diagnosis) expectFailures(want ...string) {
	d.run.rig.t.Helper()
	var got []string
	for _, f := range d.Findings {
		if f.Level == job.LevelFail {
			got = append(got, f.Node+" "+f.Check)
		}
	}
	if !slices.Equal(got, want) {
		d.run.rig.t.Errorf("the failures are %q, want %q: %+v", got, want, d.Findings[len(d.Findings)-len(got):])
	}
}

// withoutCompiler keeps only the tests' own programs on PATH. It also spares a node the time to compile.
func (r *rig) withoutCompiler() *rig { return r.with("PATH="+binDir, "CXX=") }

func TestDoctorChecksThisHostWithoutACluster(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	found := r.doctor(0)
	found.expect("*", "compiler", job.LevelOK, "builds kernels")
	found.expect("*", "driver", job.LevelSkip)
	found.expect("", "allreduce", job.LevelOK, "on CPUs: right on 2 ranks of 2 nodes")
	if left, _ := os.ReadDir(r.path("tmp")); found.Scope != "host" || len(left) > 0 {
		t.Errorf("it checked the %s, and left %v", found.Scope, left)
	}

	table := r.withoutCompiler().start("muster", "doctor", "--no-allreduce").expect(1, "no cluster is known").stdout.String()
	if !strings.Contains(table, "no C++ compiler") || !strings.Contains(table, "fix: kernel jobs on CPUs need one for C++17: install g++") || !strings.Contains(table, "\n1 failure, ") {
		t.Errorf("got\n%s", table)
	}
	r.with("CXX=false").doctor(1, "--no-allreduce").expect("*", "compiler", job.LevelFail, "false", "repair /")
}

func TestDoctorAdvisesEachNodeOfStandIns(t *testing.T) {
	t.Parallel()
	r := newCluster(t)
	r.showGPUs()
	for name, variables := range map[string][]string{
		"sound":  nil,
		"boxed":  {"MUSTER_STANDIN_BREAK=container"},
		"ailing": {"MUSTER_STANDIN_BREAK=health", "MUSTER_STANDIN_DRIVER=575.2"},
		"bare":   {dl.NCCL.Setting() + "=" + r.mkdir("empty")},
	} {
		r.withoutCompiler().with(standin.Env(t, 2, name)...).with(variables...).startNode(name)
	}
	found := r.doctor(1)
	found.expectFailures("ailing node", "ailing gpus", "bare nccl")
	found.expect("bare", "nccl", job.LevelFail, "cannot find NCCL", "pip install nvidia-nccl-cu13", "MUSTER_LIBNCCL")
	found.expect("sound", "nccl", job.LevelOK, "2.28.3, from /", "libstandin.so (by MUSTER_LIBNCCL)")
	found.expect("sound", "nvrtc", job.LevelOK, "13.0, from /")
	found.expect("sound", "driver", job.LevelOK, "580.1, for CUDA 13.0, from /")
	found.expect("sound", "gpus", job.LevelOK, "2 × "+standin.Name)
	found.expect("sound", "compiler", job.LevelWarn, "no C++ compiler", "install g++")
	found.expect("boxed", "gpus", job.LevelOK, "2 × "+standin.Name, "NVML does not tell of ECC errors")
	ill := standin.UUIDs(2, "ailing")[0]
	found.expect("ailing", "gpus", job.LevelFail, ill, "replaced")
	for _, words := range []string{"3 uncorrected memory errors", "waits for a reset", "heat", "4 of its 16 PCIe lanes"} {
		found.expect("ailing", "gpus", job.LevelWarn, ill, words)
	}
	found.expect("", "versions", job.LevelWarn, "the driver differs: 575.2 on ailing; 580.1 on bare, boxed, sound")
	found.expect("bare", "network", job.LevelOK, "3 other nodes")
	found.expect("", "allreduce", job.LevelOK, "on CPUs: right on 3 ranks of 3 nodes")
	found.expect("", "allreduce", job.LevelOK, "on GPUs: right on 4 ranks of 2 nodes, through nccl")

	// A node that is busy is checked all the same, but for the allreduce.
	r.submit("--nodelist", "sound", "--nproc-per-node", "gpu", "--", "/bin/sleep", "1000")
	r.doctor(0, "sound", "boxed").expect("", "allreduce", job.LevelOK, "on GPUs: right on 2 ranks of 1 node", "left out: sound")
	r.doctor(0, "sound", "--wait", "10ms").expect("", "allreduce", job.LevelSkip, "on GPUs: no node was free within 10ms")
	if jobs := decode[[]job.Status](r, "jobs"); len(jobs) != 1 {
		t.Errorf("the doctor left a job behind: %+v", jobs)
	}
	r.fails(1, "", "doctor", "sound", "--no-allreduce", "--strict")
	r.fails(2, `did you mean "sound"`, "doctor", "suond")
}

func TestDoctorTriesAHostOfOneStandIn(t *testing.T) {
	t.Parallel()
	r := newRig(t).withoutCompiler()
	r.showGPUs()
	r = r.with(standin.Env(t, 1, "a")...)
	r.with("MUSTER_STANDIN_BREAK=container").doctor(0).expect("", "allreduce", job.LevelOK, "on GPUs: right on 2 ranks of 2 nodes, through nccl")
	r.with("MUSTER_STANDIN_BREAK=driver").doctor(1).expect("*", "driver", job.LevelFail, "version mismatch", "reboot the host")
}

func TestDoctorNamesWhatDoesNotAnswer(t *testing.T) {
	t.Parallel()
	r := newCluster(t).withoutCompiler()
	r.doctor(1, "--no-allreduce").expect("", "cluster", job.LevelFail, "has no node", "muster node --join")
	r.startNode("a")
	r.startNode("b")
	r.nodes["b"].kill()
	found := r.doctor(1)
	found.expect("b", "node", job.LevelFail, "that its host is up", "`muster node`")
	found.expect("", "allreduce", job.LevelOK, "on CPUs: right on 2 ranks of 1 node")

	r.coordinator.kill()
	found = r.doctor(1, "--no-allreduce")
	found.expect("", "cluster", job.LevelFail, r.addr, "`muster coordinator` runs at that address")
	found.expect("*", "compiler", job.LevelFail)
}

func TestDoctorDoesNotPassANodeThatHasLeft(t *testing.T) {
	t.Parallel()
	r := newCluster(t, "b")
	r.nodes["b"].signal(syscall.SIGTERM)
	r.nodes["b"].expect(0)
	r.eventually(func() error {
		if node := decode[[]job.Node](r, "nodes")[0]; node.State != job.NodeLeft {
			return fmt.Errorf("node b is %s", node.State)
		}
		return nil
	})
	r.start("muster", "doctor", "--strict", "b").expect(1).await("The test is incomplete")
	r.start("muster", "doctor", "--strict", "--full", "--report", "doctor.html", "b").expect(1).await("The test is incomplete")
	if page := r.read("doctor.html"); !strings.Contains(page, "Not tested") {
		t.Errorf("the page is\n%s", page)
	}
}

func TestDoctorNamesANodeThatOthersCannotReach(t *testing.T) {
	t.Parallel()
	l := newLAN(newRig(t))
	l.serve(1)
	l.env = append(l.env, "CXX=false") // which is quick
	a, b, c := l.addNode("a", 1), l.addNode("b", 1), l.addNode("c", 1)
	a.ip("route add unreachable " + b.addr)
	c.ip("route add unreachable " + b.addr)
	b.ip("route add unreachable "+a.addr, "route add unreachable "+c.addr)
	found := diagnose(l.head.start("muster", "doctor", "--json"), 1)
	found.expectFailures("a compiler", "b compiler", "c compiler", "b network")
	found.expect("b", "network", job.LevelFail, "cannot be reached at "+b.addr+":", "from a, c (no route to host)", "firewalls", "--data-interface")
	found.expect("", "allreduce", job.LevelOK, "on CPUs: right on 2 ranks of 2 nodes")
}

// The host may be a container with no InfiniBand, a small memlock limit and an NVML that tells little. None of that is a failure.
func TestDoctorPassesOnTheGPU(t *testing.T) {
	r, gpu := newGPURig(t)
	expectHealthy := func(found *diagnosis) {
		t.Helper()
		for _, finding := range found.Findings {
			t.Log(finding)
		}
		for _, check := range []string{"driver", "nccl", "nvrtc"} {
			found.expect("*", check, job.LevelOK, "from /")
		}
		found.expect("*", "compiler", job.LevelOK)
		found.expect("", "allreduce", job.LevelOK, "on GPUs: right on", "through nccl")
	}
	expectHealthy(r.doctor(0))

	r.startCoordinator()
	for _, name := range []string{"a", "b"} {
		r.startNode(name, "--gpus", gpu.UUID, "--gpu-memory", "4G")
	}
	expectHealthy(r.doctor(0, "--wait", "30s"))
}
