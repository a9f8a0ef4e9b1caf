package main

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/muster-gpu/muster/cuda"
	"github.com/muster-gpu/muster/internal/standin"
	"github.com/muster-gpu/muster/job"
)

// shell runs a script that must succeed, and returns its standard output.
func (r *rig) shell(script string) string {
	r.t.Helper()
	return r.start("sh", "-ec", script).expect(0).stdout.String()
}

func TestArgumentsArriveByteForByte(t *testing.T) {
	t.Parallel()
	r := newCluster(t, "a")
	r.write("tools/show", "#!/bin/sh\nprintf '<%s>' \"$@\"\n")
	r.shell("chmod +x tools/show")
	user := r.with("PATH=" + r.path("tools"))
	if got := user.muster("run", "--export", "none", "--standalone", "show", "", "a b", "$HOME", "*", "-N", "\xff\n"); got != "<><a b><$HOME><*><-N><\xff\n>" {
		t.Errorf("got %q", got)
	}
}

func TestStdinGoesToRankZero(t *testing.T) {
	t.Parallel()
	r := newCluster(t, "a", "b")
	r.expectLines(r.shell(`seq 300000 | muster run -N 2 -- sh -c 'sleep 0.1; cksum'`), "[0] "+strings.TrimSpace(r.shell("seq 300000 | cksum")), "[1] 4294967295 0")
	r.expectLines(r.shell(`yes | muster run -- head -1`), "y")
}

func TestRankZeroCanHaveATerminal(t *testing.T) {
	t.Parallel()
	got := newCluster(t, "a").shell(`echo typed | muster run --pty --nproc-per-node 2 -- sh -c '[ -t 0 ] || exec echo none; read word </dev/tty; echo "read $word" $(stty size) >&2; cat'`)
	if !strings.Contains(got, "read typed 24 80\r\n") || !strings.Contains(got, "[1] none\n") {
		t.Errorf("got %q", got)
	}
}

func TestExecRunsBesideARank(t *testing.T) {
	t.Parallel()
	r := newCluster(t, "a", "b")
	id := r.submit("-N", "2", "--chdir", r.mkdir("work"), "-e", "KEY=value", "--", "sleep", "1000")
	r.expectLines(r.shell(`echo input | muster exec `+id+` --rank 1 -- sh -c 'echo $RANK $MUSTER_NODE $KEY ${PWD##*/} $(cat)'`), "1 b value work input")
	if got, want := r.shell(`muster exec `+id+` -- seq 500000 | cksum`), r.shell("seq 500000 | cksum"); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	r.expectLines(r.muster("exec", id, "--pty", "--", "sh", "-c", "[ -t 1 ] && echo terminal"), "terminal\r")
	r.fails(3, "oops", "exec", id, "--", "sh", "-c", "echo oops >&2; exit 3")
	r.fails(127, "not found", "exec", id, "no-such-program")
	r.fails(2, "no rank 2", "exec", id, "--rank", "2", "true")

	interrupted := r.start("muster", "exec", id, "--", "sh", "-c", "echo $$ >pid; exec sleep 1000")
	pid, _ := strconv.Atoi(r.awaitFile("work/pid"))
	interrupted.signal(syscall.SIGINT)
	r.eventually(func() error {
		if syscall.Kill(pid, 0) == nil {
			return fmt.Errorf("process %d is left", pid)
		}
		return nil
	})
	lingering := r.start("muster", "exec", id, "--", "sh", "-c", "echo ready; exec sleep 1000").await("ready")
	r.muster("cancel", id)
	if lingering.wait() == 0 {
		t.Errorf("it succeeded: %s", lingering)
	}
}

func TestASignalReachesEveryRank(t *testing.T) {
	t.Parallel()
	r := newCluster(t, "a", "b")
	run := r.start("muster", "run", "-N", "2", "--", "sh", "-c", `trap 'echo caught; exit' USR1; echo ready; while :; do sleep 0.02; done`).await("[0] ready").await("[1] ready")
	r.fails(2, "not a signal", "signal", "1", "NOPE")
	r.muster("signal", "1", "usr1")
	r.expectLines(run.expect(0).stdout.String(), "[0] caught", "[0] ready", "[1] caught", "[1] ready")
	r.fails(job.ExitOther, "not running", "signal", "1", "TERM")
}

func TestUploadAndFetch(t *testing.T) {
	t.Parallel()
	r := newCluster(t, "a", "b")
	r.write("project/run.sh", "#!/bin/sh\nls >$MUSTER_OUTPUT_DIR/listing; echo $MUSTER_ATTEMPT >$MUSTER_OUTPUT_DIR/attempt; touch litter; mkdir -p locked/in; chmod 500 locked\n")
	r.write("project/.gitignore", "*.bin\n")
	r.write("project/data.bin", "")
	r.shell("chmod +x project/run.sh; ln -s run.sh project/link")
	id := r.submit("-N", "2", "--upload", "project", "--", "./link")
	r.muster("wait", id)
	r.muster("fetch", id, "--out", "results")
	if got := r.awaitFile("results/rank-1/listing"); got != "link\nrun.sh" {
		t.Errorf("the copy held %q", got)
	}
	r.expectLines(r.shell("ls project; find home -name litter -o -name locked"), "data.bin", "link", "run.sh")

	// A local cluster hands over even a failed job's outputs, since nobody could fetch them later.
	r.fails(1, "wrote rank-0", "run", "--local", "1", "--max-restarts", "1", "--upload", "project", "--", "sh", "-c", "./run.sh; exit 1")
	if got := r.awaitFile("rank-0/attempt"); got != "1" {
		t.Errorf("got the output of attempt %s", got)
	}

	r.write("job.yaml", "command: [./run.sh]\nchdir: /no/such/dir\n")
	r.muster("run", "-f", "job.yaml", "--upload", "project")

	r.write("blocked/rank-0", "")
	r.fails(job.ExitOther, "instead", "run", "--local", "1", "--out", "blocked", "--upload", "project", "./run.sh")
	r.expectLines(r.shell("cat tmp/muster-outputs-*/rank-0/attempt"), "0")

	r.shell("ln -s /etc project/outside")
	r.fails(2, "outside leads out of the folder", "run", "--upload", "project", "true")
	r.shell("rm project/outside; mkdir project/weights; truncate -s 2G project/weights/big")
	r.fails(2, "weights (2 GiB)", "run", "--upload", "project", "true")
}

func TestOutputThatCannotBeStoredStaysOnTheNode(t *testing.T) {
	t.Parallel()
	r := newCluster(t, "a")
	r.fails(job.ExitOther, "kept on the node", "run", "--", "sh", "-c", "truncate -s 5G $MUSTER_OUTPUT_DIR/huge")
	if r.shell("find home -name huge") == "" {
		t.Error("the file is gone")
	}
}

func TestAJobThatStaysOverItsMemoryIsEnded(t *testing.T) {
	t.Parallel()
	r := newCluster(t, "a")
	// dd holds its buffer while it waits for a reader.
	const hog = "dd if=/dev/zero bs=64M count=1 | (until [ -e go ]; do sleep 0.05; done)"
	within := r.submit("--memory", "200M", "--", "sh", "-c", hog)
	r.fails(job.ExitOther, "its share is 32 MiB; raise --memory", "run", "--memory", "32M", "--", "sh", "-c", hog)
	r.write("go", "")
	r.muster("wait", within)
}

func TestEnvFiles(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.write("a.env", "\ufeff# keys\r\nexport A=1 # one\r\nB = \"two # \\\"words\"\r\n\r\nC=$HOME#x\r\nD=lost\r\nTEST_RIG\r\n")
	r.expectLines(r.muster("run", "--local", "1", "-e", "D=won", "--env-file", "a.env", "printenv", "A", "B", "C", "D"), "$HOME#x", "1", `two # "words`, "won")
	r.write("b.env", "A=1\nB='secret\n")
	if refusal := r.fails(2, "b.env:2", "run", "--local", "1", "--env-file", "b.env", "true"); strings.Contains(refusal.stderr.String(), "secret") {
		t.Errorf("a value is shown: %s", refusal)
	}
}

func TestWhatACommandIsToldOfItsStandIns(t *testing.T) {
	t.Parallel()
	r := newCluster(t)
	r.showGPUs()
	r.with(standin.Env(t, 2, "a")...).startNode("a")
	gpus := standin.UUIDs(2, "a")
	show := func(flags, variables string) string {
		return r.muster(append(strings.Fields("run "+flags), "--", "sh", "-c", "echo "+variables)...)
	}
	r.start("muster", "run", "true").expect(0, "asks for no GPU")
	r.expectLines(show("--nproc-per-node gpu --virtual_local_rank", "$LOCAL_RANK $MUSTER_DEVICE $CUDA_VISIBLE_DEVICES"),
		"[0] 0 cuda:0 "+gpus[0], "[1] 0 cuda:0 "+gpus[1])
	r.expectLines(show("--gpus-per-node 2 --jax", "$SLURM_PROCID/$SLURM_NTASKS $JAX_LOCAL_DEVICE_IDS ${JAX_COORDINATOR_ADDRESS%:$MASTER_PORT}"),
		"[0] 0/2 0 127.0.0.1", "[1] 1/2 1 127.0.0.1")
	r.expectLines(show("--gpus-per-node 2 --nproc-per-node 1 --jax", "$JAX_LOCAL_DEVICE_IDS ${XLA_CLIENT_MEM_FRACTION-unset}"), "0,1 unset")
	r.expectLines(show("--gpu-memory 5G -e PYTORCH_CUDA_ALLOC_CONF=a:b", "$PYTORCH_CUDA_ALLOC_CONF $XLA_CLIENT_MEM_FRACTION ${SLURM_PROCID-unset}"),
		"a:b,per_process_memory_fraction:0.250000 0.250000 unset")
}

func TestSharesOfAStandInAreEnforcedAndOutsidersAreCounted(t *testing.T) {
	t.Parallel()
	r := newCluster(t)
	r.showGPUs()
	holdings, gpu := standin.NewHoldings(t), standin.UUIDs(1, "a")[0]
	holdings.Set(gpu, os.Getpid(), 10<<30)
	r.with(standin.Env(t, 1, "a")...).with(holdings.Env()).startNode("a")
	if device := decode[[]job.Node](r, "nodes")[0].Devices[0]; device.MemoryOutside != 10<<30 || device.MemoryBudget != standin.Memory-cuda.Overhead {
		t.Fatalf("got %+v", device)
	}
	const wait = "until [ -e go ]; do sleep 0.05; done"
	modest, greedy := r.submit("--gpu-memory", "4G", "sh", "-c", wait), r.submit("--gpu-memory", "4G", "sh", "-c", wait)
	holdings.Set(gpu, r.awaitStatus(modest, allStarted).Ranks[0].PID, 4<<30)
	if status := r.status(greedy); status.State != job.Queued {
		t.Fatalf("memory that an outsider holds was granted: %+v", status)
	}

	holdings.Set(gpu, os.Getpid(), 0)
	holdings.Set(gpu, r.awaitStatus(greedy, allStarted).Ranks[0].PID, 6<<30)
	r.fails(job.ExitOther, "held 6 GiB of GPU "+gpu+", and its share is 4 GiB", "wait", greedy)
	r.write("go", "")
	r.muster("wait", modest)
}
