package test

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

// waitTimeout bounds every wait. It is only ever spent by a test that fails.
const waitTimeout = 2 * time.Minute

// rig is a user's shell with a home of its own. At the test's end it stops what it
// started, and fails the test if any process is left. It sees no GPU unless told to.
type rig struct {
	t   testing.TB
	dir string   // where commands run
	env []string // later entries win

	timeout time.Duration // of every wait

	team, account string // see newTeam: the folder of its accounts, and the one that commands run as

	addr        string
	nodeTimeout []string // the coordinator's flag
	coordinator *process
	nodes       map[string]*process
}

func newRig(t testing.TB) *rig {
	listSources()
	r := &rig{t: t, timeout: waitTimeout, dir: t.TempDir(), nodes: map[string]*process{}}
	r.env = append(slices.DeleteFunc(os.Environ(), func(v string) bool {
		return strings.HasPrefix(v, "XDG_") || strings.HasPrefix(v, "MUSTER_") && !strings.HasPrefix(v, "MUSTER_LIB")
	}),
		"HOME="+r.mkdir("home"), "TMPDIR="+r.mkdir("tmp"), "PATH="+binDir+":"+os.Getenv("PATH"),
		"MUSTER_CACHE_DIR="+cacheDir, "CUDA_VISIBLE_DEVICES=", "GORACE=atexit_sleep_ms=0 halt_on_error=1", r.marker())
	t.Cleanup(r.expectNoProcess)
	t.Cleanup(r.killSupervisors) // since the rig kills its nodes, and their jobs would wait for the next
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

func (r *rig) read(name string) string {
	r.t.Helper()
	data, err := os.ReadFile(r.path(name))
	if err != nil {
		r.t.Fatal(err)
	}
	return string(data)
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
	deadline := time.Now().Add(r.timeout)
	for pause := time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			r.t.Fatalf("after %s: %v", r.timeout, err)
		}
		time.Sleep(pause)
	}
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

func (r *rig) expectFile(name, want string) {
	r.t.Helper()
	if got := r.read(name); got != want {
		r.t.Fatalf("%s holds %q, want %q", name, got, want)
	}
}
