package worker

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/muster-gpu/muster/cmd/internal/node/rank"
	"github.com/muster-gpu/muster/cuda"
	"github.com/muster-gpu/muster/internal/blob"
	"github.com/muster-gpu/muster/internal/kernel/plan"
	"github.com/muster-gpu/muster/internal/rendezvous"
	"github.com/muster-gpu/muster/internal/testrig/blobtest"
	"github.com/muster-gpu/muster/internal/testrig/gputest"
	"github.com/muster-gpu/muster/job"
)

const testTimeout = 2 * time.Minute

func TestMain(m *testing.M) {
	if IsChild() {
		os.Exit(Main())
	}
	cache, err := os.MkdirTemp("", "muster-test-")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(cache)
	os.Setenv("MUSTER_CACHE_DIR", cache)
	m.Run()
}

// rig is nodes with one device each, and no coordinator.
type rig struct {
	*testing.T
	device  string
	store   *blobtest.Store
	keepers []*Keeper
}

// onEachDevice runs a test on CPUs and on a GPU.
func onEachDevice(t *testing.T, nodes int, test func(*rig)) {
	t.Run("CPU", func(t *testing.T) { test(newRig(t, rendezvous.CPU, nodes)) })
	t.Run("GPU", func(t *testing.T) { test(newGPURig(t, nodes)) })
}

func newGPURig(t *testing.T, nodes int) *rig {
	gpus, err := cuda.GPUs()
	gputest.Need(t, err)
	return newRig(t, gpus[0].UUID, nodes)
}

func newRig(t *testing.T, device string, nodes int) *rig {
	r := &rig{T: t, device: device, store: &blobtest.Store{}}
	for node := range nodes {
		cache, err := blob.OpenCache(t.TempDir(), 1<<30, r.store)
		r.must(err)
		keeper := NewKeeper(Config{
			Device: device, Budget: 2 << 30, Blobs: cache,
			Env: append(os.Environ(), fmt.Sprint("NCCL_HOSTID=node", node), "NCCL_SOCKET_IFNAME=lo"),
		})
		t.Cleanup(keeper.Close)
		r.keepers = append(r.keepers, keeper)
	}
	return r
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) eventually(what string, condition func() bool) {
	r.Helper()
	for deadline := time.Now().Add(testTimeout); !condition(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.Fatalf("gave up waiting until %s", what)
		}
	}
}

// write makes a job whose kernels are testdata's, with other files beside it, and returns its path.
func (r *rig) write(text string, files ...string) string {
	kernels, err := filepath.Abs("testdata/kernels.cu")
	r.must(err)
	if !strings.HasPrefix(text, "kernels:") {
		text = "kernels: " + kernels + "\n" + text
	}
	dir := r.TempDir()
	for file := range slices.Chunk(append(files, "job.yaml", text), 2) {
		r.must(os.WriteFile(filepath.Join(dir, file[0]), []byte(file[1]), 0o600))
	}
	return filepath.Join(dir, "job.yaml")
}

// shape is how an attempt runs. The zero shape is one rank with the whole device.
type shape struct {
	ranks, nodes, streams, sms int
	memory, hostMemory         int64
	checkpoint                 blob.Digest
	env                        []string
	graceless                  bool // for a job that will not stop when it is asked
}

// attempt is a running job. It observes its own ranks, and as a coordinator would, stops them when one fails.
type attempt struct {
	*rig
	program *plan.Program
	nodes   *rendezvous.Local
	stop    func()
	running sync.WaitGroup

	mu          sync.Mutex
	pid         int
	log         strings.Builder
	exits       []rank.Exit
	failure     rank.Exit // the first
	checkpoints []blob.Digest
}

func (r *rig) start(path string, s shape) *attempt {
	r.Helper()
	spec, err := job.Load(path)
	r.must(err)
	program, digest, err := plan.Prepare(r.Context(), spec.Kernel, r.store)
	r.must(err)
	s.ranks, s.nodes = max(s.ranks, 1), max(s.nodes, 1)
	gang := rendezvous.Gang{ProcessPerDevice: true, Share: rendezvous.Share{Memory: s.memory, Streams: s.streams, SMs: s.sms, CPUs: 2}}
	for number := range s.ranks {
		gang.Ranks = append(gang.Ranks, rendezvous.Place{Node: fmt.Sprint("node", number*s.nodes/s.ranks), Device: r.device})
	}
	ctx, stop := context.WithTimeout(r.Context(), testTimeout)
	a := &attempt{rig: r, program: program, stop: stop, exits: make([]rank.Exit, s.ranks)}
	a.nodes, err = rendezvous.ListenLocal(gang, nil)
	r.must(err)
	r.Cleanup(func() { a.wait() })
	for node, keeper := range r.keepers[:s.nodes] {
		task := Task{
			JobID: "1", Program: digest, Size: s.ranks, Ranks: map[int]string{}, HostMemory: s.hostMemory, Env: s.env,
			Checkpoint: s.checkpoint, Checkpointed: func(d blob.Digest) { a.locked(func() { a.checkpoints = append(a.checkpoints, d) }) },
		}
		if !s.graceless {
			task.Grace = testTimeout
		}
		for number := range s.ranks {
			if number*s.nodes/s.ranks == node {
				task.Ranks[number] = a.nodes.Address(number)
			}
		}
		a.running.Go(func() { keeper.Run(ctx, task, a) })
	}
	return a
}

func (a *attempt) locked(f func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	f()
}

func (a *attempt) Started(_, pid int) { a.locked(func() { a.pid = pid }) }

func (a *attempt) Output(_ int, _ rank.Stream, data []byte) { a.locked(func() { a.log.Write(data) }) }

func (a *attempt) Exited(number int, exit rank.Exit) {
	a.locked(func() {
		if a.exits[number] = exit; exit.Code != 0 && a.failure.Code == 0 {
			a.failure = exit
			a.stop()
		}
	})
	a.nodes.RankEnded(number, exit.Message)
}

func (a *attempt) output() (text string) {
	a.locked(func() { text = a.log.String() })
	return text
}

func (a *attempt) awaitPrint() *attempt {
	a.Helper()
	a.eventually("the job prints", func() bool { return strings.Contains(a.output(), " = ") })
	return a
}

// wait returns how the first rank to fail ended, if any did.
func (a *attempt) wait() rank.Exit {
	a.running.Wait()
	a.stop()
	a.nodes.Close()
	return a.failure
}

// succeed returns the job's output files, by name.
func (a *attempt) succeed() map[string]string {
	a.Helper()
	if failure := a.wait(); failure.Code != 0 {
		a.Fatalf("the job failed: %+v\n%s", failure, a.output())
	}
	var results []blob.Digest
	for _, exit := range a.exits {
		results = append(results, exit.Result)
	}
	paths, err := a.program.WriteOutputs(a.Context(), a.store, results, a.TempDir())
	files := map[string]string{}
	for _, path := range paths {
		text, readErr := os.ReadFile(path)
		files[filepath.Base(path)], err = string(text), errors.Join(err, readErr)
	}
	a.must(err)
	return files
}

// fail checks that the job failed through its own fault.
func (a *attempt) fail(want string) rank.Exit {
	a.Helper()
	failure := a.wait()
	if failure.Code == 0 || failure.Blameless || !strings.Contains(failure.Message, want) {
		a.Fatalf("got %+v, want a failure with %q\n%s", failure, want, a.output())
	}
	return failure
}

func (a *attempt) calls(name string) int64 {
	for _, timing := range a.exits[0].Timings {
		if timing.Name == name {
			return timing.Calls
		}
	}
	return 0
}
