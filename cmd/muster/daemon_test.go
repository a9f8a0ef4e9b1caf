package main

import (
	"net"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/muster-gpu/muster/cluster"
	"github.com/muster-gpu/muster/job"
)

func TestBesideADefaultCoordinatorNothingIsNeeded(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.fails(job.ExitOther, "no cluster is known", "jobs")
	banner := r.start("muster", "coordinator", "--listen", "127.0.0.1:0").await("--token-file").stdout.String()
	join := strings.Fields(regexp.MustCompile(`muster (node .*)`).FindStringSubmatch(banner)[1])
	addr, tokenFile := join[2], join[4]
	token, _ := os.ReadFile(tokenFile)
	if info, err := os.Stat(tokenFile); err != nil || info.Mode().Perm() != 0o600 || strings.Contains(banner, strings.TrimSpace(string(token))) {
		t.Errorf("the token is exposed: %v, %v, %s", info, err, banner)
	}
	r.start("muster", join...).await("is ready")
	r.expectLines(r.muster("run", "echo", "-n", "hello"), "hello")

	colleague := r.with("HOME=" + r.mkdir("colleague"))
	colleague.fails(job.ExitOther, "no token", "jobs", "--addr", addr)
	colleague.muster("login", addr, "--token-file", tokenFile)
	colleague.muster("wait", "1")
}

func TestAWrongTokenIsRefused(t *testing.T) {
	t.Parallel()
	r := newCluster(t)
	stranger := r.with("MUSTER_TOKEN=" + cluster.NewToken().Secret())
	stranger.fails(job.ExitOther, "wrong token", "nodes")
	stranger.fails(job.ExitOther, "wrong token", "node", "--join", r.addr)
	r.with("MUSTER_TOKEN=short").fails(2, "at least 32", "nodes")
	if nodes := decode[[]job.Node](r, "nodes"); len(nodes) != 0 {
		t.Errorf("got %+v", nodes)
	}
}

func TestATakenPortIsNamed(t *testing.T) {
	t.Parallel()
	r := newCluster(t)
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	port := taken.Addr().(*net.TCPAddr).Port
	for _, args := range [][]string{
		{"coordinator", "--listen", "127.0.0.1:" + strconv.Itoa(port-1)}, // NATS
		{"node", "--join", r.addr, "--listen", taken.Addr().String()},
	} {
		r.start("muster", args...).expect(job.ExitOther, strconv.Itoa(port), "in use")
	}
	r.fails(job.ExitOther, "in use", "coordinator", "--listen", r.addr)
}

func TestADataDirectoryServesOneDaemon(t *testing.T) {
	t.Parallel()
	r := newCluster(t)
	second := []string{"coordinator", "--listen", "127.0.0.1:0", "--data-dir", "coordinator"}
	r.fails(job.ExitOther, "another muster is using it", second...)
	r.coordinator.kill()
	r.fails(job.ExitOther, `its format is "coordinator 1 standalone"`, "node", "--join", r.addr, "--data-dir", "coordinator")
	r.write("mine/scratch/results", "precious\n")
	r.fails(job.ExitOther, `"scratch" that is not Muster's`, "node", "--join", r.addr, "--data-dir", "mine")
	r.expectLines(r.shell("find mine -type f"), "mine/scratch/results")
	r.with("MUSTER_TOKEN=").fails(job.ExitOther, "a token of your own", second...)
}

func TestASecondNodeWithOneNameIsSentAway(t *testing.T) {
	t.Parallel()
	r := newCluster(t, "a")
	id := r.submit("--", "sh", "-c", "until [ -e go ]; do sleep 0.02; done")
	r.fails(job.ExitOther, "a node named a is already running", "node", "--join", r.addr, "--name", "a", "--data-dir", "twin")
	r.write("go", "")
	if status := decode[job.Status](r, "wait", id); status.Attempt != 0 {
		t.Errorf("the original was disturbed: %+v", status)
	}
}

func TestANodeWaitsForItsCoordinator(t *testing.T) {
	t.Parallel()
	r := newCluster(t)
	r.coordinator.kill()
	early := r.start("node", "--join", r.addr, "--name", "early").await("waiting for a coordinator")
	r.startCoordinator()
	early.await("is ready")
}

func TestPortsComeFromTheRange(t *testing.T) {
	t.Parallel()
	r := newCluster(t)
	r.startNode("a", "--port-range", "9000-9099")
	if port := r.muster("run", "--", "printenv", "MASTER_PORT"); len(port) != 5 || !strings.HasPrefix(port, "90") {
		t.Errorf("MASTER_PORT is %s", port)
	}
}

func TestBadInputIsExplained(t *testing.T) {
	t.Parallel()
	r := newCluster(t, "a")
	r.write("typo.yaml", "command: [true]\n\nnnode: 2\n")
	r.write("notes.txt", "")
	r.write("broken/job.yaml", "kernels: k.cu\narrays:\n  x: {shape: [1], dtype: int32}\nsteps:\n  - {kernel: k, threads: 1, args: [x]}\n")
	r.write("broken/k.cu", "__global__ void k(int *x) {\n  *x = undeclared_name;\n}\n")
	for line, c := range map[string]struct {
		code  int
		words []string
	}{
		"rnu":                              {2, []string{"unknown command", "run"}},
		"run":                              {2, []string{"nothing to run"}},
		"run --nnodes 0 true":              {2, []string{"--nnodes", "1 or more"}},
		"run --grace 5 true":               {2, []string{"--grace", "unit"}},
		"run --local 2 -d true":            {2, []string{"cannot be detached"}},
		"run --gpus-per-node 1 true":       {2, []string{"1 GPU", "node a has 0"}},
		"run -e NOT_SET_HERE true":         {2, []string{"NOT_SET_HERE"}},
		"run -f missing.yaml":              {2, []string{"missing.yaml"}},
		"run -f typo.yaml":                 {2, []string{"typo.yaml:3", `"nnode"`, "nnodes"}},
		"run -f broken/job.yaml":           {1, []string{"k.cu:2", "undeclared_name"}},
		"run --out typo.yaml true":         {2, []string{"--out", "not a folder"}},
		"run notes.txt":                    {127, []string{"write ./notes.txt"}},
		"run typo.yaml":                    {2, []string{"muster run -f typo.yaml"}},
		"run -e RANK=7 true":               {0, []string{"RANK is ignored"}},
		"run --on rack=a --on rack=b true": {2, []string{"both a and b"}},
		"coordinator --listen ADDR --peers ADDR,127.0.0.1:1":                    {job.ExitOther, []string{"makes 2 coordinators"}},
		"coordinator --listen ADDR --peers 127.0.0.1:1,127.0.0.1:5,127.0.0.1:9": {job.ExitOther, []string{"makes 4 coordinators"}},
		"run --exclude zz true":             {0, []string{"no node zz"}},
		"run no-such-program":               {127, []string{"rank 0 on node a", "no-such-program"}},
		"run --chdir /no/such/dir true":     {job.ExitOther, []string{"node a", "/no/such/dir"}},
		"bench allreduce --device gpu":      {2, []string{"1 GPU"}},
		"bench allredcue":                   {2, []string{"allreduce"}},
		"bench broadcast --device cpu -r 1": {2, []string{"root"}},
		"status 99":                         {2, []string{"no job"}},
		"logs >":                            {2, []string{"not a job's id"}},
		"node":                              {2, []string{"--join"}},
		"node --join ADDR --name a/b":       {2, []string{"cannot be a node's name"}},
		"node --join ADDR --memory 99P":     {job.ExitOther, []string{"--memory", "this host has"}},
	} {
		r.start("muster", strings.Fields(strings.ReplaceAll(line, "ADDR", r.addr))...).expect(c.code, c.words...)
	}
}

func TestNodesOfOneHostNeverPromiseTheSameMasterPort(t *testing.T) {
	t.Parallel()
	r := newCluster(t)
	var ports []string
	for _, name := range []string{"a", "b"} {
		r.startNode(name, "--port-range", "9100-9105")
	}
	for i, name := range []string{"a", "a", "b", "b"} {
		r.submit("--nodelist", name, "sh", "-c", "echo $MASTER_PORT >port$MUSTER_JOB_ID; exec sleep 1000")
		ports = append(ports, r.awaitFile("port"+strconv.Itoa(i+1)))
	}
	if slices.Sort(ports); len(slices.Compact(slices.Clone(ports))) != 4 {
		t.Errorf("got %v", ports)
	}
}
