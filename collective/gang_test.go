package collective

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/muster-gpu/muster/cuda"
	"github.com/muster-gpu/muster/internal/rendezvous"
	"github.com/muster-gpu/muster/internal/testrig/gputest"
	"github.com/muster-gpu/muster/nccl"
)

const (
	envProgram  = "COLLECTIVE_TEST_PROGRAM"
	envWorker   = "COLLECTIVE_TEST_WORKER"
	envStarting = "COLLECTIVE_TEST_STARTING"
	withIPC     = "MUSTER_CUDA_IPC="
	testTimeout = 2 * time.Minute
)

type program func(context.Context, *Comm) error

// programs are what the test binary runs when it is started as ranks.
var programs = map[string]program{}

func TestMain(m *testing.M) {
	name := os.Getenv(envProgram)
	if name == "" {
		goleak.VerifyTestMain(m)
	}
	ctx, cancel := context.WithTimeout(context.Background(), testTimeout)
	join := Join
	var process Process
	if os.Getenv(envWorker) == "true" {
		join = process.Join
	}
	awaitOtherProcesses(ctx)
	var ranks sync.WaitGroup
	for address := range strings.FieldsSeq(os.Getenv(rendezvous.EnvAddress)) {
		ranks.Go(func() {
			for name := range strings.FieldsSeq(name) {
				comm, err := join(rendezvous.WithAddress(ctx, address))
				if err == nil {
					err = errors.Join(programs[name](ctx, comm), comm.Close())
				}
				if err != nil {
					fmt.Println(err)
					os.Exit(1)
				}
			}
		})
	}
	ranks.Wait()
	cancel()
	if err := process.Close(); err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}

// awaitOtherProcesses keeps a short stall timeout from counting a slow start. Each process removes its own file from a folder.
func awaitOtherProcesses(ctx context.Context) {
	own := os.Getenv(envStarting)
	_ = os.Remove(own)
	for ; ctx.Err() == nil; time.Sleep(time.Millisecond) {
		if starting, _ := os.ReadDir(filepath.Dir(own)); len(starting) == 0 {
			return
		}
	}
}

// gangOf places a rank for each letter of layout, on the node of that name.
func gangOf(layout, device string) rendezvous.Gang {
	var gang rendezvous.Gang
	for _, node := range layout {
		gang.Ranks = append(gang.Ranks, rendezvous.Place{Node: string(node), Device: device})
	}
	return gang
}

// runLayout runs CPU ranks as goroutines.
func runLayout(t *testing.T, layout string, run program) error {
	ctx, cancel := context.WithTimeout(t.Context(), testTimeout)
	defer cancel()
	return runGang(ctx, gangOf(layout, rendezvous.CPU), run)
}

// outcome is how a job of processes ended.
type outcome struct {
	failures []string // the output of each process that failed
	faults   []string
	balance  uint64
}

func (o outcome) requireSuccess(t *testing.T) {
	t.Helper()
	if len(o.failures) > 0 || len(o.faults) > 0 || o.balance != 0 {
		t.Fatalf("failures: %s\nfaults: %q\nbalance: %d", strings.Join(o.failures, ""), o.faults, o.balance)
	}
}

// runProcesses runs the named programs, each with a communicator of its own. It starts a process
// for each rank, or for each node if the gang has a process for each device. NCCL takes each for a separate host.
// Processes on one GPU use NCCL too, unless the environment has withIPC.
func runProcesses(t *testing.T, gang rendezvous.Gang, names string, environment ...string) (o outcome) {
	t.Helper()
	var mu sync.Mutex
	nodes, err := rendezvous.ListenLocal(gang, func(_ int, message string) {
		mu.Lock()
		defer mu.Unlock()
		o.faults = append(o.faults, message)
	})
	if err != nil {
		t.Fatal(err)
	}
	defer nodes.Close()
	ranksOf := map[string][]int{}
	for rank, place := range gang.Ranks {
		if !gang.ProcessPerDevice {
			place.Node += fmt.Sprint(rank)
		}
		ranksOf[place.Node] = append(ranksOf[place.Node], rank)
	}

	ctx, cancel := context.WithTimeout(t.Context(), testTimeout+10*time.Second)
	defer cancel()
	starting := t.TempDir()
	for host := range ranksOf {
		if err := os.WriteFile(filepath.Join(starting, host), nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	var processes sync.WaitGroup
	for host, ranks := range ranksOf {
		addresses := ""
		for _, rank := range ranks {
			addresses += nodes.Address(rank) + " "
		}
		command := exec.CommandContext(ctx, os.Args[0])
		command.Env = append(os.Environ(), envProgram+"="+names, rendezvous.EnvAddress+"="+addresses,
			"NCCL_HOSTID="+host, "NCCL_SOCKET_IFNAME==lo", "NCCL_IB_DISABLE=1", "MUSTER_CUDA_IPC=0", "GORACE=atexit_sleep_ms=0")
		command.Env = append(append(command.Env, fmt.Sprint(envWorker, "=", gang.ProcessPerDevice), envStarting+"="+filepath.Join(starting, host)), environment...)
		processes.Go(func() {
			cause := ""
			output, err := command.CombinedOutput()
			if err != nil {
				cause = err.Error()
				mu.Lock()
				o.failures = append(o.failures, fmt.Sprintf("ranks %v: %v: %s\n", ranks, err, output))
				mu.Unlock()
			} else if len(output) > 0 {
				t.Logf("ranks %v: %s", ranks, output)
			}
			for _, rank := range ranks {
				nodes.RankEnded(rank, cause)
			}
		})
	}
	processes.Wait()
	mu.Lock()
	defer mu.Unlock()
	o.balance = nodes.Balance()
	return o
}

func needGPU(t *testing.T) (uuid string) {
	t.Helper()
	gpus, err := cuda.GPUs()
	gputest.Need(t, err)
	return gpus[0].UUID
}

// gpuGang places every rank on the first GPU.
func gpuGang(t *testing.T, layout string, inWorker bool) rendezvous.Gang {
	t.Helper()
	gang := gangOf(layout, needGPU(t))
	_, err := nccl.Version()
	gputest.Need(t, err)
	gang.ProcessPerDevice = inWorker
	return gang
}
