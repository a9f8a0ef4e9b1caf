package reaper

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/muster-gpu/muster/cmd/internal/node/pty"
	"github.com/muster-gpu/muster/cmd/internal/node/rank"
)

// python is the interpreter itself, where python3 may be a slow wrapper. It is empty if there is none.
var python = sync.OnceValue(func() string {
	path, _ := exec.Command("python3", "-c", "import sys; print(sys.executable)").Output() //nolint:noctx // it outlasts any one test
	return strings.TrimSpace(string(path))
})

// withPython returns a rank that runs a script of bash's, in which RUN runs the program.
func withPython(t *testing.T, script, program string) Process {
	if _, err := exec.LookPath("bash"); err != nil || python() == "" {
		t.Skip("bash or python3 is not installed")
	}
	p := shell(0, strings.ReplaceAll(script, "RUN", `"$PYTHON" -Suc "$PROGRAM"`))
	p.Args[0], p.Env = "bash", append(p.Env, "PYTHON="+python(), "PROGRAM="+program)
	return p
}

// trainer takes a moment to save, for which it needs a fork that dies of SIGTERM, a helper, and a new process named as a DataLoader's worker.
const trainer = `
import os, signal, subprocess, sys, time
asked = []
for number in signal.SIGTERM, signal.SIGUSR1:
    signal.signal(number, lambda *_: asked.append(1))
if os.fork() == 0:
    os.close(0)
    signal.signal(signal.SIGTERM, lambda *_: os._exit(1))
    time.sleep(60)
    os._exit(0)
helper = subprocess.Popen(["sleep", "60"])
loader = subprocess.Popen([sys.executable, "-Suc", """import signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: sys.exit(1)); open("/proc/self/comm", "w").write("pt_data_worker"); print(); time.sleep(60)"""], stdout=subprocess.PIPE)
loader.stdout.readline()
print("ready")
for _ in range(6000):
    if asked: break
    time.sleep(0.01)
time.sleep(0.3)
print("saved" if os.waitpid(-1, os.WNOHANG) == (0, 0) and len(asked) == 1 else "lost")
os.system("kill %d %d" % (helper.pid, loader.pid))
`

func TestAHandlerGetsToSave(t *testing.T) {
	t.Parallel()
	stop, signal := (*attempt).Stop, func(a *attempt) { a.Signal(syscall.SIGUSR1) }
	const launcher = `exec "$PYTHON" -Sc 'import subprocess, sys; subprocess.run(sys.argv[1:])' `
	const reader = `exec "$PYTHON" -Suc 'import subprocess, sys
for line in subprocess.Popen(sys.argv[1:], stdout=subprocess.PIPE, text=True).stdout: print(line, end="")
print("went on")' `
	const filter = `import signal, sys
signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
for line in sys.stdin: print(line, end="")`
	afterStart := func(a *attempt) { // for a pipeline that holds back the program's "ready"
		eventually(a.t, "the program's loader runs", func() bool {
			return slices.ContainsFunc(a.Pids(), func(pid int) bool {
				p, _ := readProcess(pid)
				return p.name == "pt_data_worker"
			})
		})
		a.Stop()
	}
	for name, c := range map[string]struct {
		script string
		ask    func(*attempt)
		after  string
	}{
		"a stop":                                  {"exec RUN", stop, ""},
		"a stop, under a shell":                   {"RUN; echo went on", stop, ""},
		"a stop, in a pipeline":                   {"RUN 2>&1 | tee /dev/null | cat; echo went on", stop, ""},
		"a stop, behind a filter":                 {"exec > >(cat); RUN; echo went on", stop, ""},
		"a stop, under a trap":                    {"trap : TERM; RUN; echo went on", stop, "went on\n"},
		"a stop, under a launcher":                {launcher + "RUN", stop, ""},
		"a stop, through gzip and sort":           {"RUN | (echo ready; gzip | gzip -d | sort | tail -n 1); echo went on", afterStart, ""},
		"a stop, through a filter with a handler": {`RUN | "$PYTHON" -Suc "$FILTER"; echo went on`, stop, ""},
		"a stop, with pipes both ways":            {`mkfifo $DIR/p; RUN <$DIR/p | "$PYTHON" -Suc "${FILTER/sys.exit(1)/0}; "'"saved" in line and sys.exit()' 3>$DIR/p`, stop, ""},
		"a stop, fed by gzip":                     {`sleep 60 | gzip | RUN; echo went on`, stop, ""},
		"a stop, through a named pipe":            {`mkfifo $DIR/p; cat $DIR/p & RUN >$DIR/p; echo went on`, stop, ""},
		"a stop, read by its shell":               {`exec 3>&1; out=$(RUN | while read -r line; do echo $line; echo $line >&3; done); echo went on`, stop, ""},
		"a stop, read by its launcher":            {reader + "RUN", stop, ""},
		"a stop, before a trap on EXIT":           {"trap 'echo cleaned' EXIT; RUN; echo went on", stop, "cleaned\n"},
		"a signal":                                {"exec RUN", signal, ""},
		"a signal, under a shell":                 {"trap : EXIT; RUN; echo went on", signal, "went on\n"},
		"a signal, under a launcher":              {launcher + "timeout 60 RUN", signal, ""},
		"a signal, behind a filter":               {"RUN > >(cat); true", signal, ""},
		"a signal, which a trap passes on later":  {`trap 'sleep 0.1; kill -USR1 $!' USR1; RUN & wait; wait`, signal, ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := withPython(t, c.script, trainer)
			p.Env = append(p.Env, "FILTER="+filter, "DIR="+t.TempDir())
			a := start(t, forever, p)
			a.awaitOutput(0, "ready")
			c.ask(a)
			a.finish()
			a.wantOutput(0, "ready\nsaved\n"+c.after)
		})
	}
}

func TestAWrapperKeepsItsTerminalWhileAHandlerSaves(t *testing.T) {
	t.Parallel()
	for script, after := range map[string]string{
		"RUN; echo went on": "",
		`trap 'kill $p 2>/dev/null' TERM; RUN & p=$!; wait $p`:       "",
		`trap 'echo trapped; exit 1' TERM; RUN & wait; echo went on`: "trapped\r\n",
	} {
		t.Run(script, func(t *testing.T) {
			t.Parallel()
			p := withPython(t, script, trainer)
			var err error
			if p.Terminal, p.Stdin, err = pty.Open(); err != nil {
				t.Skip("there is no terminal: ", err)
			}
			a := start(t, forever, p)
			p.Stdin.Close()
			a.awaitOutput(0, "ready")
			a.Stop()
			a.finish()
			a.wantOutput(0, "ready\r\nsaved\r\n"+after)
		})
	}
}

func TestAMountIsServedWhileAHandlerSaves(t *testing.T) {
	t.Parallel()
	if err := unix.Access("/dev/fuse", unix.R_OK); err != nil {
		t.Skip("/dev/fuse cannot be opened: ", err)
	}
	a := start(t, forever, shell(0, idle+` 3</dev/fuse & until grep -q "(sleep) S" /proc/$!/stat; do :; done
		trap 'sleep 0.2; grep -q "(sleep) S" /proc/$!/stat && echo saved; exit' TERM; echo ready; wait`))
	a.awaitOutput(0, "ready")
	a.Stop()
	a.finish()
	a.wantOutput(0, "ready\nsaved\n")
}

// In real time on one CPU, the shell's fork cannot run until the shell has finished counting.
func TestAProgramThatIsAboutToStartGetsItsSIGTERM(t *testing.T) {
	t.Parallel()
	var allowed unix.CPUSet
	if err := errors.Join(exec.CommandContext(t.Context(), "chrt", "-f", "1", "true").Run(), unix.SchedGetaffinity(0, &allowed)); err != nil || allowed.Count() < 2 {
		t.Skip("it takes two CPUs and the right to run in real time: ", err)
	}
	p := shell(0, `trap : TERM; `+idle+` & echo ready; i=0; while [ $i -lt 30000 ]; do i=$((i+1)); done; wait; wait`)
	p.Args, p.CPUs = append([]string{"chrt", "-f", "1"}, p.Args...), []int{0}
	for !allowed.IsSet(p.CPUs[0]) {
		p.CPUs[0]++
	}
	a := start(t, forever, p)
	a.awaitOutput(0, "ready")
	a.Stop()
	a.finish()
}

func TestASignalThatNothingHandlesEndsTheRank(t *testing.T) {
	t.Parallel()
	a := start(t, forever, shell(0, "echo ready; "+idle+"; echo went on"))
	a.awaitOutput(0, "ready")
	a.Signal(syscall.SIGUSR1)
	a.finish()
	a.wantExit(0, 138, "SIGUSR1")
}

func TestAFilterFinishesAfterItsRank(t *testing.T) {
	t.Parallel()
	const slow = `exec > >(while read -r line; do sleep 0.3; echo "<$line>"; done); `
	for name, c := range map[string]struct {
		script, want string
		grace        time.Duration
	}{
		"however slowly":                       {slow + "seq 5", "<1>\n<2>\n<3>\n<4>\n<5>\n", forever},
		"though a leftover has its input open": {"exec > >(sort -r | cat); trap '' TERM; " + idle + " & seq 2", "2\n1\n", forever},
		"or the log says that it was cut off":  {slow + "seq 1000", "", time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a := start(t, c.grace, withPython(t, c.script, ""))
			a.finish()
			a.wantExit(0, 0, "")
			if c.want != "" {
				a.wantOutput(0, c.want)
			}
			if said := a.text(0, rank.Stderr); strings.Contains(said, "grace period of 1s") != (c.want == "") || !strings.Contains(said, a.FilterKilled()) {
				t.Errorf("the log has %q", said)
			}
		})
	}
}

const segments = `
import mmap, os, sys, time
from multiprocessing.shared_memory import SharedMemory
prefix, kept = os.environ["PREFIX"], []
def hold(name, flags=os.O_RDWR | os.O_CREAT):
    kept.append(os.open(prefix + name, flags))
    return kept[-1]
print("started"); sys.stdin.read()
os.mkdir(prefix + "folder")
for name in "open", "folder/open", "older", "used":
    hold(name)
hold("read", os.O_RDONLY)
hold("written", os.O_WRONLY | os.O_CREAT)
with open(prefix + "result", "w") as file: file.write("x")
os.ftruncate(hold("mapped"), 1); kept.append(mmap.mmap(kept[-1], 1))
if os.environ["TRACKED"]:
    SharedMemory(os.path.basename(prefix) + "closed", create=True, size=1).close()
print("ready"); time.sleep(60)
`

func TestAKilledJobLeavesOnlyWhatIsNotItsOwnInSharedMemory(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*attempt){
		"killed": (*attempt).Kill, "stopped": (*attempt).Stop, "tracked": (*attempt).Kill,
		"killed by the kernel": func(a *attempt) {
			time.Sleep(3 * samplePause) // a sample gives no sign
			_ = syscall.Kill(a.Pids()[0], syscall.SIGKILL)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := withPython(t, "exec RUN", segments)
			older, err := os.CreateTemp(shmDir, "muster-test-*-older")
			if err != nil {
				t.Skip("there is no /dev/shm to write to: ", err)
			}
			older.Close()
			prefix := strings.TrimSuffix(older.Name(), "older")
			left := func() []string {
				paths, _ := filepath.Glob(prefix + "*")
				return paths
			}
			t.Cleanup(func() {
				for _, path := range left() {
					_ = os.RemoveAll(path)
				}
			})
			reader, writer, _ := os.Pipe()
			defer reader.Close()
			p.Env, p.Stdin = append(p.Env, "PREFIX="+prefix, "TRACKED="+map[string]string{"tracked": "1"}[name]), reader
			a := start(t, forever, p)
			a.awaitOutput(0, "started")
			used, _ := os.Create(prefix + "used")
			defer used.Close()
			want := "older read result used"
			if name == "tracked" { // Python's tracker runs only if nobody else uses the job's files
				used.Close()
				want = "older read result"
			}
			_ = os.WriteFile(prefix+"read", nil, 0o600)
			writer.Close()
			a.awaitOutput(0, "ready")
			if name == "tracked" {
				eventually(t, "the tracker ignores SIGTERM", func() bool {
					return slices.ContainsFunc(a.Pids(), func(pid int) bool {
						p, _ := readProcess(pid)
						return p.ignored.has(syscall.SIGTERM)
					})
				})
			}
			end(a)
			a.finish()
			if got := strings.ReplaceAll(strings.Join(left(), " "), prefix, ""); got != want {
				t.Errorf("left are %q, want %q; stderr: %s", got, want, a.text(0, rank.Stderr))
			}
		})
	}
}
