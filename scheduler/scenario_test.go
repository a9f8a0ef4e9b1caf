package scheduler

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/muster-gpu/muster/internal/bytesize"
	"github.com/muster-gpu/muster/job"
)

// A scenario in testdata is a list of these lines:
//
//	reset                           start over with no nodes and no jobs
//	node NAME [KEY=VALUE]...        cpus, memory, gpus, gpu_memory, state, paused, unhealthy
//	submit JOB KIND [KEY=VALUE]...  a command, kernel or bench, with a job file's keys, rank_memory or alone
//	end JOB
//	plan
//	> what the line before must print
func TestScenarios(t *testing.T) {
	paths, _ := filepath.Glob("testdata/*.txt")
	if len(paths) == 0 {
		t.Fatal("no scenarios")
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			text, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			runScenario(t, path, string(text))
		})
	}
}

func runScenario(t *testing.T, path, text string) {
	var w world
	var printed []string
	for number, line := range strings.Split(text+"\nreset", "\n") {
		where := fmt.Sprintf("%s:%d", path, number+1)
		if want, expected := strings.CutPrefix(line, "> "); expected {
			if len(printed) == 0 || printed[0] != want {
				t.Fatalf("%s: got %q", where, printed)
			}
			printed = printed[1:]
			continue
		}
		if len(printed) > 0 {
			t.Fatalf("%s: unexpected %q", where, printed)
		}
		if words := strings.Fields(line); len(words) > 0 && words[0] != "#" {
			printed = w.step(t, words)
		}
	}
}

// world is a cluster that does whatever the scheduler decides.
type world struct {
	nodes   []Node
	queue   []Request
	running map[string][]job.Grant
}

func (w *world) step(t *testing.T, words []string) (printed []string) {
	switch words[0] {
	case "reset":
		*w = world{}
	case "node":
		w.nodes = append(w.nodes, nodeWith(words[1], words[2:]...))
	case "submit":
		request := requestWith(t, words[1], words[2], words[3:]...)
		if err := Admit(w.nodes, request); err != nil && !request.Spec.WaitForNodes {
			return []string{"refused: " + err.Error()}
		}
		w.queue = append(w.queue, request)
	case "end":
		delete(w.running, words[1])
	case "plan":
		for _, decision := range w.plan() {
			printed = append(printed, decision.Job+": "+cmp.Or(decision.Reason, describeGrants(decision.Grants)))
		}
	default:
		t.Fatalf("unknown line %q", words)
	}
	return printed
}

func (w *world) snapshot() Snapshot {
	snapshot := Snapshot{Nodes: slices.Clone(w.nodes), Queue: w.queue}
	for _, grants := range w.running {
		for _, grant := range grants {
			node := &snapshot.Nodes[slices.IndexFunc(w.nodes, func(n Node) bool { return n.Name == grant.Node })]
			node.Held = append(node.Held, grant)
		}
	}
	return snapshot
}

func (w *world) plan() []Decision {
	decisions := Plan(w.snapshot())
	if w.running == nil {
		w.running = map[string][]job.Grant{}
	}
	for _, decision := range decisions {
		if decision.Grants != nil {
			w.running[decision.Job] = decision.Grants
		}
	}
	w.queue = slices.DeleteFunc(w.queue, func(r Request) bool { return w.running[r.Job] != nil })
	return decisions
}

func nodeWith(name string, settings ...string) Node {
	values := map[string]string{"cpus": "8", "memory": "64G", "gpus": "0", "gpu_memory": "80G", "state": "ready"}
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		values[key] = value
	}
	number := func(key string) int64 {
		n, _ := bytesize.Parse(values[key])
		return n
	}
	node := Node{Node: job.Node{Name: name, State: job.NodeState(values["state"]), CPUs: int(number("cpus"))}, Paused: values["paused"] != ""}
	for i := range int(number("gpus")) {
		gpu := job.Device{Kind: job.GPU, UUID: name + strconv.Itoa(i), MemoryBudget: number("gpu_memory"), Streams: 8, SMs: 120, SMGranularity: 8}
		if values["unhealthy"] == strconv.Itoa(i) {
			gpu.Unhealthy = "fell off the bus"
		}
		node.Devices = append(node.Devices, gpu)
	}
	node.Devices = append(node.Devices, job.Device{Kind: job.CPU, MemoryBudget: number("memory")})
	return node
}

type failer interface {
	Fatalf(format string, args ...any)
}

func requestWith(t failer, id, kind string, settings ...string) Request {
	request := Request{Job: id, Spec: map[string]*job.Spec{
		"command": {Command: []string{"true"}}, "kernel": {Kernel: &job.Kernel{}}, "bench": {Bench: new(job.DefaultBench("allreduce"))},
	}[kind]}
	for _, setting := range settings {
		var err error
		switch key, value, _ := strings.Cut(setting, "="); key {
		case "rank_memory":
			request.RankMemory, err = bytesize.Parse(value)
		case "alone":
			request.Alone = true
		default:
			err = request.Spec.Set(key, value)
		}
		if err != nil {
			t.Fatalf("%s: %v", setting, err)
		}
	}
	return request
}

func describeGrants(grants []job.Grant) string {
	var parts []string
	for _, grant := range grants {
		part := fmt.Sprintf("%s ranks=%d cpus=%d %s", grant.Node, grant.Ranks, grant.CPUs, bytesize.Format(grant.Memory))
		for _, gpu := range grant.GPUs {
			if part += " " + gpu.UUID; !gpu.Whole {
				part += fmt.Sprintf("(%s, %d streams, %d SMs)", bytesize.Format(gpu.Memory), gpu.Streams, gpu.SMs)
			}
		}
		parts = append(parts, part)
	}
	return strings.Join(parts, " | ")
}
