package scheduler

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"testing"

	"pgregory.net/rapid"

	"github.com/muster-gpu/muster/job"
)

var someSettings = []string{
	"nnodes=2", "nnodes=3", "nproc_per_node=3", "nproc_per_node=gpu", "gpus_per_node=1", "gpus_per_node=2", "device=cpu",
	"gpu_memory=7G", "gpu_memory=50G", "sms=8", "sms=70", "streams=5", "cpus_per_rank=2", "memory=30G", "rank_memory=3G", "alone",
}

func TestNothingIsOvercommittedAndEveryAdmittedJobRuns(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var w world
		for i := range rapid.IntRange(1, 4).Draw(t, "nodes") {
			w.nodes = append(w.nodes, nodeWith(string(rune('a'+i)),
				fmt.Sprint("gpus=", rapid.IntRange(0, 4).Draw(t, "gpus")), fmt.Sprint("cpus=", rapid.IntRange(1, 9).Draw(t, "cpus"))))
		}
		sizes := map[string]int{}
		for i := range 30 {
			request := requestWith(t, strconv.Itoa(i), rapid.SampledFrom([]string{"command", "kernel", "bench"}).Draw(t, "kind"),
				rapid.SliceOfN(rapid.SampledFrom(someSettings), 0, 3).Draw(t, "settings")...)
			if request.Spec.Validate() == nil && Admit(w.nodes, request) == nil {
				w.queue, sizes[request.Job] = append(w.queue, request), max(request.Spec.Nodes, 1)
			}
		}
		for len(w.queue) > 0 {
			for _, decision := range w.plan() {
				if n := len(decision.Grants); n != sizes[decision.Job] && (n > 0 || decision.Reason == "") {
					t.Fatalf("job %s of %d nodes got %+v", decision.Job, sizes[decision.Job], decision)
				}
			}
			for _, node := range w.snapshot().Nodes {
				audit(t, node)
			}
			if len(w.running) == 0 {
				t.Fatalf("job %s does not start on an idle cluster", w.queue[0].Job)
			}
			delete(w.running, rapid.SampledFrom(slices.Sorted(maps.Keys(w.running))).Draw(t, "ends"))
		}
	})
}

// audit adds up a node's grants without the ledger, and checks that the node's own ledger would take them.
func audit(t *rapid.T, node Node) {
	ledger := NewLedger(node.Node)
	var total job.Grant
	parts := map[string][]job.GPUGrant{}
	for _, grant := range node.Held {
		if err := ledger.Reserve(grant); err != nil {
			t.Fatalf("node %s refuses %+v: %v", node.Name, grant, err)
		}
		total.CPUs, total.Memory = total.CPUs+grant.CPUs, total.Memory+grant.Memory
		for _, part := range grant.GPUs {
			parts[part.UUID] = append(parts[part.UUID], part)
		}
	}
	if total.CPUs > node.CPUs || total.Memory > node.Devices[len(node.Devices)-1].MemoryBudget {
		t.Fatalf("node %s is overcommitted: %+v", node.Name, node.Held)
	}
	for _, gpu := range node.Devices {
		var sum job.GPUGrant
		for i, part := range parts[gpu.UUID] {
			if i > 0 && (part.Whole || sum.Whole || part.Communicator && sum.Communicator || (part.SMs > 0) != (sum.SMs > 0)) {
				t.Fatalf("GPU %s is shared by %+v", gpu.UUID, parts[gpu.UUID])
			}
			sum = job.GPUGrant{
				Whole: part.Whole, Communicator: sum.Communicator || part.Communicator,
				Memory: sum.Memory + part.Memory, Streams: sum.Streams + part.Streams, SMs: sum.SMs + part.SMs,
			}
		}
		if sum.Memory > gpu.MemoryBudget || sum.Streams > gpu.Streams || sum.SMs > gpu.SMs {
			t.Fatalf("GPU %s is overcommitted: %+v", gpu.UUID, parts[gpu.UUID])
		}
	}
}

func TestARefusedGrantReservesNothing(t *testing.T) {
	ledger := NewLedger(nodeWith("a", "gpus=2").Node, job.Grant{GPUs: []job.GPUGrant{{UUID: "a1", Whole: true}}})
	if err := ledger.Reserve(job.Grant{CPUs: 1, GPUs: []job.GPUGrant{{UUID: "a0", Memory: 1}, {UUID: "a1", Memory: 1}}}); err == nil {
		t.Fatal("a GPU that is held whole was shared")
	}
	if node := ledger.Node(); node.CPUsReserved != 0 || node.Devices[0].MemoryReserved != 0 {
		t.Errorf("the refusal left %+v", node)
	}
}
