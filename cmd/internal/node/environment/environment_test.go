package environment

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/muster-gpu/muster/cmd/internal/inventory"
	"github.com/muster-gpu/muster/cmd/internal/node/rank"
	"github.com/muster-gpu/muster/internal/wire"
	"github.com/muster-gpu/muster/job"
)

var node = Node{
	ID: "id", Name: "b", Interface: "eth1",
	GPUs:    []inventory.GPU{{UUID: "A", Memory: 80 << 30}, {UUID: "B", Memory: 80 << 30}, {UUID: "C", Memory: 80 << 30}},
	Environ: []string{"HOME=/node", "PATH=/node/bin", "PRIVATE=x", "MUSTER_TOKEN=secret"},
}

// group returns two ranks on the second node of a gang, whose first has three.
func group(env []string, gpus ...string) *rank.Group {
	gang := []wire.Member{{Address: "192.0.2.1", Grant: job.Grant{Ranks: 3}}, {FirstRank: 3, Grant: job.Grant{Ranks: 2}}}
	for _, uuid := range gpus {
		gang[1].Grant.GPUs = append(gang[1].Grant.GPUs, job.GPUGrant{UUID: uuid, Memory: 80 << 30})
	}
	return &rank.Group{
		Attempt: wire.AttemptID{Job: "7.4", Number: 2}, Assignment: &wire.Assignment{Env: env, Gang: gang, Restarts: 1},
		Member: &gang[1], Index: 1, Dir: "/d", MasterPort: 20001, Rendezvous: []string{"three", "four"},
	}
}

// want checks NAME=value entries, and that each bare NAME is not set.
func want(t *testing.T, env []string, entries ...string) {
	t.Helper()
	for _, entry := range entries {
		name, _, set := strings.Cut(entry, "=")
		at := slices.IndexFunc(env, func(e string) bool { return strings.HasPrefix(e, name+"=") })
		if set != (at >= 0) || set && env[at] != entry {
			t.Errorf("want %s in %q", entry, env)
		}
	}
}

func TestARankKnowsItsPlace(t *testing.T) {
	want(t, node.Rank(group(nil), 1).List(),
		"RANK=4", "WORLD_SIZE=5", "LOCAL_RANK=1", "LOCAL_WORLD_SIZE=2", "GROUP_RANK=1", "GROUP_WORLD_SIZE=2",
		"MASTER_ADDR=192.0.2.1", "MASTER_PORT=20001", "TORCHELASTIC_RESTART_COUNT=1", "TORCHELASTIC_ERROR_FILE=/d/error-4.json",
		"MUSTER_JOB_ID=7.4", "MUSTER_ARRAY_INDEX=4", "MUSTER_ATTEMPT=2", "MUSTER_NODE=b", "MUSTER_RENDEZVOUS=four",
		"MUSTER_OUTPUT_DIR=/d/rank-4", "PWD=/d", "MUSTER_DEVICE=cpu", "CUDA_VISIBLE_DEVICES=", "SLURM_PROCID")
}

func TestTheJobOverridesTheNodeAndMusterTheJob(t *testing.T) {
	g := group([]string{"PATH=/job/bin", "RANK=9", "OMP_NUM_THREADS=8", "GLOO_SOCKET_IFNAME=ib0", "MUSTER_TOKEN=other"})
	want(t, node.Rank(g, 0).List(), "HOME=/node", "PATH=/job/bin", "RANK=3", "OMP_NUM_THREADS=8",
		"GLOO_SOCKET_IFNAME=ib0", "NCCL_SOCKET_IFNAME==eth1", "PRIVATE", "MUSTER_TOKEN")
}

func TestARankSeesOnlyItsJobsGPUs(t *testing.T) {
	g := group(nil, "B", "C")
	want(t, node.Rank(g, 1).List(), "CUDA_VISIBLE_DEVICES=B,C", "MUSTER_DEVICE=cuda:1", "NCCL_HOSTID=id",
		"PYTORCH_ALLOC_CONF", "MUSTER_GPU_FRACTION")
	g.Work.Command.JAX = true
	want(t, node.Rank(g, 1).List(), "JAX_COORDINATOR_ADDRESS=192.0.2.1:20001", "SLURM_JOB_ID=7", "SLURM_PROCID=4", "JAX_LOCAL_DEVICE_IDS=1")
	g.Work.Command.VirtualLocalRank = true
	want(t, node.Rank(g, 1).List(), "CUDA_VISIBLE_DEVICES=C", "MUSTER_DEVICE=cuda:0", "LOCAL_RANK=0", "JAX_LOCAL_DEVICE_IDS=0")
	want(t, node.Rank(group(nil, "B"), 1).List(), "CUDA_VISIBLE_DEVICES=B", "MUSTER_DEVICE=cuda:0", "NCCL_HOSTID=id-1")
}

// sharing returns a job of one node, with a rank and that share on each of its GPUs. NVLink joins those of its node if it is linked.
func sharing(gpus int, linked bool, share int64, env ...string) (Node, *rank.Group) {
	n, g := Node{}, group(env)
	g.Gang, g.Index, g.FirstRank, g.Rendezvous = g.Gang[1:], 0, 0, make([]string, gpus)
	g.Grant.Ranks, g.Work.GPUMemory = gpus, share
	links := map[string]int{}
	for i := range gpus {
		uuid := string(rune('A' + i))
		if linked && i > 0 {
			links[uuid] = inventory.NVLink
		}
		n.GPUs = append(n.GPUs, inventory.GPU{UUID: uuid, Memory: 80 << 30, Links: links})
		g.Grant.GPUs = append(g.Grant.GPUs, job.GPUGrant{UUID: uuid, Memory: share})
	}
	return n, g
}

func TestAllocatorsAreCappedWithNoVariableThatAFrameworkRefuses(t *testing.T) {
	for own, capped := range map[string]string{
		"OTHER=":                 "per_process_memory_fraction:0.250000",
		"PYTORCH_ALLOC_CONF=a:1": "a:1,per_process_memory_fraction:0.250000",
		"PYTORCH_ALLOC_CONF=per_process_memory_fraction:0.1": "per_process_memory_fraction:0.1",
	} {
		n, g := sharing(1, false, 21<<30, own)
		want(t, n.Rank(g, 0).List(), "PYTORCH_ALLOC_CONF="+capped, "MUSTER_GPU_FRACTION=0.250000", "MUSTER_GPU_SHARE=0.262500",
			"XLA_PYTHON_CLIENT_PREALLOCATE=false", "PYTORCH_CUDA_ALLOC_CONF", "XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION")
	}
}

func TestAFullAllocatorLeavesRoomInTheShareForNCCL(t *testing.T) {
	const share, context = 20.0, 0.52 // in GiB
	for _, c := range []struct {
		gpus   int
		linked bool
		buffer string
		nccl   float64
	}{{1, false, "", 0}, {2, false, "", 0.6}, {2, true, "", 1.53}, {8, true, "", 4.3}, {8, true, "33554432", 6}} {
		n, g := sharing(c.gpus, c.linked, share<<30, "NCCL_BUFFSIZE="+c.buffer)
		fraction, _ := strconv.ParseFloat(n.Rank(g, 0)["MUSTER_GPU_FRACTION"], 64)
		if spare := share - 80*fraction - context - c.nccl; spare < 0 || spare > 1 || n.Advice(g) != nil {
			t.Errorf("%+v: %.2f GiB of the share is spare, and the advice is %q", c, spare, n.Advice(g))
		}
	}
	if n, g := sharing(8, true, 4<<30); !strings.Contains(strings.Join(n.Advice(g), ""), "raise --gpu-memory") {
		t.Errorf("of a share that NCCL alone may fill, the advice is %q", n.Advice(g))
	}
}

func TestOnlyTheFirstNodeAdvises(t *testing.T) {
	g := group([]string{"RANK=9", "TMPDIR=/kept"}, "A")
	if advice := node.Advice(g); advice != nil {
		t.Errorf("the second node says %q", advice)
	}
	g.Index = 0
	if advice := node.Advice(g); len(advice) != 2 || !strings.Contains(advice[0], `backend "muster"`) || !strings.Contains(advice[1], "RANK is ignored") {
		t.Errorf("the first node says %q", advice)
	}
}

func TestAWorkerHasItsNodesVariablesAndAJobsNCCLSettings(t *testing.T) {
	want(t, node.Worker(), "PRIVATE=x", "CUDA_VISIBLE_DEVICES=A,B,C", "NCCL_HOSTID=id", "MUSTER_NODE=b", "MUSTER_TOKEN")
	want(t, node.NCCLSettings(group([]string{"NCCL_DEBUG=INFO", "NCCL_HOSTID=x", "PATH=/"})), "NCCL_DEBUG=INFO", "NCCL_HOSTID", "PATH")
}

func TestThreadsFollowTheCPUsOfARank(t *testing.T) {
	g := group(nil)
	want(t, node.Rank(g, 0).List(), "OMP_NUM_THREADS=1")
	g.Grant.Ranks = 1
	want(t, node.Rank(g, 0).List(), "OMP_NUM_THREADS")
	for _, g.Grant.Ranks = range []int{1, 2} {
		g.Work.CPUsPerRank, g.Env = 4, nil
		want(t, node.Rank(g, 0).List(), "OMP_NUM_THREADS=4")
		g.Env = []string{"OMP_NUM_THREADS=3"}
		want(t, node.Rank(g, 0).List(), "OMP_NUM_THREADS=3")
	}
}

func TestARankCanRunMusterAsItsJob(t *testing.T) {
	n := node
	n.Client = Client{Addrs: []string{"a:1", "b:1"}, Token: "of-the-job", Program: "/opt/bin/muster", LinkDir: "/links"}
	want(t, n.Rank(group([]string{"MUSTER_TOKEN=other"}), 0).List(), "MUSTER_ADDR=a:1,b:1", "MUSTER_TOKEN=of-the-job", "PATH=/node/bin:/links")
	want(t, n.Rank(group([]string{"MUSTER_ADDR=other", "PATH=/opt/bin/"}), 0).List(), "MUSTER_ADDR=other", "MUSTER_TOKEN", "PATH=/opt/bin/")
}

func TestARankGetsNumbersOnlyWhereCUDAAndNVMLAgree(t *testing.T) {
	all := []string{"A", "B", "C"}
	for visible, numbering := range map[string]Numbering{
		"1,2": {NVML: all, CUDA: all},
		"0,1": {NVML: []string{"", "B", "C"}, CUDA: all[1:], Filtered: true},
		"B,C": {NVML: []string{"", "B", "C"}, CUDA: all[1:]}, // CUDA passes over a GPU that is lost
	} {
		n, g := node, group(nil, "B", "C")
		n.Numbering = numbering
		want(t, n.Rank(g, 1).List(), "CUDA_VISIBLE_DEVICES="+visible, "MUSTER_GPU_UUIDS=B,C", "MUSTER_DEVICE=cuda:1")
		g.Work.Command.VirtualLocalRank = true
		want(t, n.Rank(g, 1).List(), "CUDA_VISIBLE_DEVICES="+visible[2:], "MUSTER_GPU_UUIDS=C")
	}
	n := node
	n.Numbering = Numbering{NVML: all, CUDA: []string{"A", "C", "B"}}
	want(t, n.Rank(group(nil, "A"), 0).List(), "CUDA_VISIBLE_DEVICES=0", "CUDA_DEVICE_ORDER=PCI_BUS_ID")
	want(t, n.Rank(group(nil, "A", "B"), 0).List(), "CUDA_VISIBLE_DEVICES=A,B", "CUDA_DEVICE_ORDER")
	want(t, n.Rank(group([]string{"CUDA_DEVICE_ORDER=FASTEST_FIRST"}, "A"), 0).List(), "CUDA_VISIBLE_DEVICES=A", "CUDA_DEVICE_ORDER=FASTEST_FIRST")
}

func TestNCCLDefaultsYieldToTheJobAndTheNode(t *testing.T) {
	n, g := node, group([]string{"NCCL_BUFFSIZE=1", "NCCL_MAX_NCHANNELS=2"}, "A", "B")
	n.Environ = []string{"NCCL_SOCKET_NTHREADS=3"}
	g.Tuned = []string{"NCCL_BUFFSIZE=9", "NCCL_MIN_NCHANNELS=9", "NCCL_SOCKET_NTHREADS=9", "NCCL_ALGO=Ring", "NCCL_PROTO=Simple"}
	for _, env := range [][]string{n.Rank(g, 0).List(), n.NCCLSettings(g)} {
		want(t, env, "NCCL_BUFFSIZE=1", "NCCL_MIN_NCHANNELS", "NCCL_SOCKET_NTHREADS=3", "NCCL_ALGO=Ring", "NCCL_PROTO=Simple",
			"MUSTER_NCCL_DEFAULTS=NCCL_ALGO,NCCL_PROTO,NCCL_SOCKET_IFNAME")
	}
	want(t, n.Worker(), "MUSTER_NCCL_DEFAULTS=NCCL_SOCKET_IFNAME")
	want(t, n.NCCLSettings(group([]string{"NCCL_SOCKET_IFNAME=ib0"})), "MUSTER_NCCL_DEFAULTS=")
	if settings := n.NCCLSettings(group(nil)); settings != nil {
		t.Errorf("a job with no settings would need a worker with %q", settings)
	}
}

func TestNodesOfOneHostAreOneToNCCLUnlessRanksShareAGPU(t *testing.T) {
	n := node
	n.SharedHost = "host"
	want(t, n.Worker(), "NCCL_HOSTID=host")
	want(t, n.Rank(group(nil, "A", "B"), 1).List(), "NCCL_HOSTID=host")
	want(t, n.Rank(group(nil, "A"), 1).List(), "NCCL_HOSTID=id-1")
}
