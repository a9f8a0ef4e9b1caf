package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/muster-gpu/muster/cluster"
	"github.com/muster-gpu/muster/job"
)

// patience bounds every wait. It is only ever spent by a test that fails.
const patience = 2 * time.Minute

// rig is a user's shell with a home of its own. At the test's end it stops what it
// started, and fails the test if any process is left. It sees no GPU unless told to.
type rig struct {
	t   testing.TB
	dir string   // where commands run
	env []string // later entries win

	addr        string
	coordinator *process
	nodes       map[string]*process
}

func newRig(t testing.TB) *rig {
	r := &rig{t: t, dir: t.TempDir(), nodes: map[string]*process{}}
	r.env = append(slices.DeleteFunc(os.Environ(), func(v string) bool {
		return strings.HasPrefix(v, "XDG_") || strings.HasPrefix(v, "MUSTER_") && !strings.HasPrefix(v, "MUSTER_LIB")
	}),
		"HOME="+r.mkdir("home"), "TMPDIR="+r.mkdir("tmp"), "PATH="+binDir+":"+os.Getenv("PATH"),
		"MUSTER_CACHE_DIR="+cacheDir, "CUDA_VISIBLE_DEVICES=", "GORACE=atexit_sleep_ms=0 halt_on_error=1", r.marker())
	t.Cleanup(r.expectNoProcess)
	return r
}

// newCluster returns a rig with a coordinator and nodes of 2 CPU slots.
func newCluster(t testing.TB, names ...string) *rig {
	r := newRig(t)
	r.startCoordinator()
	for _, name := range names {
		r.startNode(name)
	}
	return r
}

func (r *rig) marker() string { return "TEST_RIG=" + r.dir }

func (r *rig) path(name string) string { return filepath.Join(r.dir, name) }

func (r *rig) mkdir(name string) string {
	if err := os.MkdirAll(r.path(name), 0o755); err != nil {
		r.t.Fatal(err)
	}
	return r.path(name)
}

func (r *rig) write(name, text string) {
	r.mkdir(filepath.Dir(name))
	if err := os.WriteFile(r.path(name), []byte(text), 0o644); err != nil {
		r.t.Fatal(err)
	}
}

// with returns the same rig with more variables.
func (r *rig) with(variables ...string) *rig {
	other := *r
	other.env = slices.Concat(r.env, variables)
	return &other
}

// showGPUs undoes the rig's own CUDA_VISIBLE_DEVICES.
func (r *rig) showGPUs() {
	r.env = slices.DeleteFunc(r.env, func(v string) bool { return v == "CUDA_VISIBLE_DEVICES=" })
}

// eventually waits until check returns nil.
func (r *rig) eventually(check func() error) {
	r.t.Helper()
	deadline := time.Now().Add(patience)
	for pause := time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			r.t.Fatalf("after %s: %v", patience, err)
		}
		time.Sleep(pause)
	}
}

func (r *rig) expectNoProcess() {
	r.t.Helper()
	r.eventually(func() error {
		if left := r.descendants(); len(left) > 0 {
			return fmt.Errorf("process %d is left: %q", left[0].pid, left[0].command)
		}
		return nil
	})
}

// lockedBuffer can be read while a process writes to it.
type lockedBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *lockedBuffer) Write(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(data)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

// process is a command that the rig has started.
type process struct {
	rig            *rig
	cmd            *exec.Cmd
	stdout, stderr lockedBuffer
	ended          chan struct{}
}

// start runs one of programs, or any other command, in the background.
func (r *rig) start(name string, args ...string) *process {
	r.t.Helper()
	if programs[name] != nil {
		name = filepath.Join(binDir, name)
	}
	ctx, cancel := context.WithCancel(context.Background())
	p := &process{rig: r, cmd: exec.CommandContext(ctx, name, args...), ended: make(chan struct{})}
	p.cmd.Dir, p.cmd.Env, p.cmd.Stdout, p.cmd.Stderr, p.cmd.WaitDelay = r.dir, r.env, &p.stdout, &p.stderr, time.Second
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} // a test that times out runs no cleanup
	if err := p.cmd.Start(); err != nil {
		cancel()
		r.t.Fatal(err)
	}
	go func() {
		defer close(p.ended)
		_ = p.cmd.Wait() // the exit code is read from the process's state
	}()
	r.t.Cleanup(func() {
		cancel()
		<-p.ended
		if strings.Contains(p.stderr.String(), "DATA RACE") {
			r.t.Errorf("a data race in %s", p)
		} else if r.t.Failed() && p.cmd.ProcessState.ExitCode() != 0 {
			r.t.Log(p)
		}
	})
	return p
}

func (p *process) String() string {
	return fmt.Sprintf("%s %q\nstdout: %.4000s\nstderr: %.8000s", filepath.Base(p.cmd.Path), p.cmd.Args[1:], &p.stdout, &p.stderr)
}

func (p *process) hasEnded() bool {
	select {
	case <-p.ended:
		return true
	default:
		return false
	}
}

// wait returns the exit code.
func (p *process) wait() int {
	p.rig.t.Helper()
	select {
	case <-p.ended:
	case <-time.After(patience):
		p.rig.t.Fatalf("still running: %s", p)
	}
	return p.cmd.ProcessState.ExitCode()
}

// expect waits for the exit, and checks its code and that standard error holds each of the words.
func (p *process) expect(code int, words ...string) *process {
	p.rig.t.Helper()
	if got := p.wait(); got != code {
		p.rig.t.Fatalf("exit code %d, want %d: %s", got, code, p)
	}
	for _, want := range words {
		if !strings.Contains(p.stderr.String(), want) {
			p.rig.t.Fatalf("no %q in %s", want, p)
		}
	}
	return p
}

// prints waits until the process has printed text, or has ended without.
func (p *process) prints(text string) (printed bool) {
	p.rig.t.Helper()
	p.rig.eventually(func() error {
		ended := p.hasEnded()
		if printed = strings.Contains(p.stdout.String()+p.stderr.String(), text); printed || ended {
			return nil
		}
		return fmt.Errorf("no %q in %s", text, p)
	})
	return printed
}

func (p *process) await(text string) *process {
	p.rig.t.Helper()
	if !p.prints(text) {
		p.rig.t.Fatalf("ended without %q: %s", text, p)
	}
	return p
}

func (p *process) signal(signal syscall.Signal) {
	if err := p.cmd.Process.Signal(signal); err != nil {
		p.rig.t.Fatal(err)
	}
}

func (p *process) kill() {
	p.signal(syscall.SIGKILL)
	p.wait()
}

// muster runs a command that must succeed, and returns its standard output.
func (r *rig) muster(args ...string) string {
	r.t.Helper()
	return r.start("muster", args...).expect(0).stdout.String()
}

// fails runs a command that must exit with code, and returns it.
func (r *rig) fails(code int, words string, args ...string) *process {
	r.t.Helper()
	return r.start("muster", args...).expect(code, words)
}

// takenPorts holds what freeLoopbackAddr has given out.
var takenPorts sync.Map

// freeLoopbackAddr returns the first of four free ports. They are below the kernel's own choice, so they stay free across a restart.
func freeLoopbackAddr() string {
	for {
		first := 10000 + 4*rand.IntN(2500)
		_, taken := takenPorts.LoadOrStore(first, true)
		for port := first; port < first+4 && !taken; port++ {
			listener, err := net.Listen("tcp", "127.0.0.1:"+strconv.Itoa(port))
			if taken = err != nil; !taken {
				listener.Close()
			}
		}
		if !taken {
			return "127.0.0.1:" + strconv.Itoa(first)
		}
	}
}

// startCoordinator starts the rig's coordinator, or starts it again with its address and data.
func (r *rig) startCoordinator(args ...string) {
	r.t.Helper()
	if r.addr == "" {
		r.addr = freeLoopbackAddr()
		r.env = append(r.env, "MUSTER_TOKEN="+cluster.NewToken().Secret(), "MUSTER_ADDR="+r.addr)
	}
	r.coordinator = r.start("coordinator", append([]string{"--listen", r.addr, "--data-dir", r.path("coordinator"), "--node-timeout", "2s"}, args...)...).await("is ready")
}

func (r *rig) startNode(name string, args ...string) {
	r.t.Helper()
	r.nodes[name] = r.start("node", append([]string{"--join", r.addr, "--name", name, "--cpus", "2", "--memory", "1G"}, args...)...).await("is ready")
}

// submit runs a job detached, and returns its id.
func (r *rig) submit(args ...string) string {
	r.t.Helper()
	return strings.TrimSpace(r.muster(append([]string{"run", "-d"}, args...)...))
}

func decode[T any](r *rig, args ...string) (value T) {
	r.t.Helper()
	if err := json.Unmarshal([]byte(r.muster(append(args, "--json")...)), &value); err != nil {
		r.t.Fatal(err)
	}
	return value
}

func (r *rig) status(id string) job.Status {
	r.t.Helper()
	return decode[job.Status](r, "status", id)
}

// awaitStatus returns the first status of a job that is as wanted.
func (r *rig) awaitStatus(id string, wanted func(job.Status) bool) (status job.Status) {
	r.t.Helper()
	r.eventually(func() error {
		if status = r.status(id); wanted(status) {
			return nil
		}
		if status.State.Ended() {
			r.t.Fatalf("job %s has ended: %+v", id, status)
		}
		return fmt.Errorf("job %s is %+v", id, status)
	})
	return status
}

func allStarted(status job.Status) bool {
	return len(status.Ranks) > 0 && !slices.ContainsFunc(status.Ranks, func(r job.Rank) bool { return r.PID == 0 })
}

// awaitFile returns a file's text once it ends with a newline.
func (r *rig) awaitFile(name string) (text string) {
	r.t.Helper()
	r.eventually(func() error {
		data, err := os.ReadFile(r.path(name))
		if text = string(data); err == nil && !strings.HasSuffix(text, "\n") {
			return errors.New(name + " is incomplete")
		}
		return err
	})
	return strings.TrimSpace(text)
}

func sortedLines(text string) []string {
	return slices.Sorted(strings.SplitSeq(strings.TrimSuffix(text, "\n"), "\n"))
}

func (r *rig) expectLines(text string, want ...string) {
	r.t.Helper()
	if got := sortedLines(text); !slices.Equal(got, want) {
		r.t.Fatalf("got the lines %q, want %q", got, want)
	}
}
