package checkpoint

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/muster-gpu/muster/internal/testrig/gputest"
)

// It needs no GPU, only the headers of CUDA 12.8 or later in CUDA_HOME.
func TestGPUDeclarationsMatchTheRealHeader(t *testing.T) {
	include := filepath.Join(cmp.Or(os.Getenv("CUDA_HOME"), "/usr/local/cuda"), "include")
	_, err := os.Stat(filepath.Join(include, "cuda.h"))
	gputest.Need(t, err)
	if output, err := exec.CommandContext(t.Context(), "cc", "-fsyntax-only", "-I.", "-I"+include, "testdata/check.c").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
}

func TestInspect(t *testing.T) {
	const (
		context = "200400000-200600000 rw-s 00000000 00:05 18 /dev/nvidiactl\n206400000-206600000 rw-s 206400000 00:05 20 /dev/nvidia-uvm\n" +
			"206600000-206800000 ---p 00000000 00:00 0 \n"
		nccl    = context + "7f10c0000000-7f10c0900000 rw-s 00000000 00:1a 7   /dev/shm/nccl-Ab3dEf (deleted)\n"
		managed = context + "7e0000000000-7e0040000000 rw-s 7e0000000000 00:05 20 /dev/nvidia-uvm\n"
		marked  = context + "7f10c0000000-7f10c0001000 ---s 00000000 00:01 9 /memfd:muster-cuda-ipc (deleted)\n"
		events  = context + "7f10c0000000-7f10c0200000 rw-s 00000000 00:1a 9 /dev/shm/cuda.shm.3e8.%x.1\n"
	)
	for _, c := range []struct {
		maps  []string
		peers bool
		want  string
	}{
		{[]string{context, context}, true, ""},
		{[]string{nccl}, false, ""},
		{[]string{nccl}, true, "NCCL communicator"},
		{[]string{context, nccl}, true, "NCCL communicator"},
		{[]string{context, marked}, false, "CUDA IPC"},
		{[]string{managed}, false, "managed memory"},
		{[]string{fmt.Sprintf(events, 1), fmt.Sprintf(events, 2)}, true, ""},
		{[]string{fmt.Sprintf(events, 1), fmt.Sprintf(events, 1)}, true, "CUDA IPC"},
	} {
		const noPID = 1 << 30
		processes := Processes{HavePeers: c.peers}
		for i := range c.maps {
			processes.PIDs = append(processes.PIDs, noPID+i)
		}
		err := processes.inspect(func(pid int) (mappings, error) { return parseMappings(c.maps[pid-noPID]), nil })
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q gives %v, want %q", c.maps, err, c.want)
		}
	}
}

func TestInspectRefusesAStoppedProcessAndPassesOneThatHasEnded(t *testing.T) {
	child := exec.CommandContext(t.Context(), "sleep", "100")
	if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	pid := child.Process.Pid
	processes := Processes{PIDs: []int{pid}, HavePeers: true}
	if err := processes.Inspect(); err != nil || MayUseGPU(processes.PIDs) {
		t.Errorf("a process that runs gives %v", err)
	}
	_ = child.Process.Signal(syscall.SIGSTOP)
	_, _ = syscall.Wait4(pid, nil, syscall.WUNTRACED, nil)
	if err := processes.Inspect(); err == nil || !strings.Contains(err.Error(), "is stopped") {
		t.Errorf("a stopped process gives %v", err)
	}
	_ = child.Process.Kill()
	_ = child.Wait()
	if err := processes.Inspect(); err != nil {
		t.Errorf("a process that has ended gives %v", err)
	}
}

func TestInspectRefusesAProcessThatOutlivesItsMainThread(t *testing.T) {
	program := filepath.Join(t.TempDir(), "headless")
	compiler := exec.CommandContext(t.Context(), "cc", "-pthread", "-o", program, "-xc", "-")
	compiler.Stdin = strings.NewReader(`#include <pthread.h>
		#include <unistd.h>
		void *stay(void *none) { sleep(100); return none; }
		int main(void) { pthread_t other; pthread_create(&other, 0, stay, 0); pthread_exit(0); }`)
	if output, err := compiler.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	child := exec.CommandContext(t.Context(), program)
	if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() { _, _ = child.Process.Kill(), child.Wait() }()
	processes := Processes{PIDs: []int{child.Process.Pid}}
	for deadline := time.Now().Add(10 * time.Second); stateOf(child.Process.Pid) != 'Z' && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
	if err := processes.Inspect(); err == nil || !strings.Contains(err.Error(), "main thread has ended") || !MayUseGPU(processes.PIDs) {
		t.Errorf("got %v", err)
	}
}
