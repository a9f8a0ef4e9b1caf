package doctor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"time"

	"golang.org/x/sys/unix"

	"github.com/muster-gpu/muster/cmd/internal/inventory"
	"github.com/muster-gpu/muster/internal/codec"
	"github.com/muster-gpu/muster/internal/wire"
	"github.com/muster-gpu/muster/job"
)

const (
	processName = "muster-doctor"
	// The child sends its findings on findingsFD and not on standard output, to which NCCL may write.
	findingsFD = 3
	// examineTimeout ends a check that hangs while the node still has time to report that.
	examineTimeout = wire.CheckupTime - 5*time.Second
)

// Host says what to examine.
type Host struct {
	DataDir string
	// Env is that of the node's workers, which decides what they find.
	Env []string `json:"-"`
	// If IsNode is set, GPUs lists the UUIDs to check. Otherwise the child finds the GPUs that a new node would take.
	IsNode bool
	GPUs   []string
	// LeftOut has a finding for each GPU that the node wanted, and could not take.
	LeftOut []job.Finding
	// Isolation is nil unless IsNode is set.
	Isolation *Isolation
}

// examination is the child's state.
type examination struct {
	Host
	root fs.FS
	// What the check of the driver learns.
	driver inventory.Driver
	health []inventory.Health
}

// hostChecks run in this order. The driver comes late since it may hang, and those after it need to know of the GPUs.
var hostChecks = []struct {
	name string
	run  func(*examination) []job.Finding
}{
	{checkDisk, (*examination).checkDisk},
	{checkShared, (*examination).checkSharedMemory},
	{checkMemlock, (*examination).checkMemlock},
	{checkAccounts, (*examination).checkAccounts},
	{checkCgroups, (*examination).checkCgroups},
	{checkDriver, (*examination).checkDriver},
	{checkGPUs, (*examination).checkGPUs},
	{checkNCCL, (*examination).checkNCCL},
	{checkNVRTC, (*examination).checkNVRTC},
	{checkInfiniBand, (*examination).checkInfiniBand},
	{checkCompiler, (*examination).checkCompiler},
}

// IsChild reports whether Examine started this process. If so, main must call Main and nothing else.
func IsChild() bool { return len(os.Args) == 2 && os.Args[0] == processName }

// Main sends the findings of each check as soon as it has them, and returns an exit code.
func Main() int {
	time.AfterFunc(2*examineTimeout, func() { os.Exit(1) }) // in case its parent is killed while a check hangs
	unix.CloseOnExec(findingsFD)
	parent, e := os.NewFile(findingsFD, "findings"), &examination{root: os.DirFS("/")}
	if json.Unmarshal([]byte(os.Args[1]), &e.Host) != nil {
		return 1
	}
	for _, check := range hostChecks {
		if codec.WriteFrame(parent, &wire.Findings{Findings: attribute("", check.name, check.run(e)...)}) != nil {
			return 1
		}
	}
	return 0
}

// Examine checks this host. Its findings name no node.
func Examine(ctx context.Context, host Host) (findings []job.Finding) {
	ctx, cancel := context.WithTimeout(ctx, examineTimeout)
	defer cancel()
	pipe, err := startChild(ctx, host)
	if err != nil {
		return attribute("", checkNode, fail("cannot start a process: "+err.Error(), "look at the host's free memory, and its limits on processes and open files"))
	}
	defer pipe.Close()
	defer context.AfterFunc(ctx, func() { _ = pipe.SetReadDeadline(time.Now()) })()
	for _, check := range hostChecks {
		next, err := codec.ReadFrame[wire.Findings](pipe)
		if err == nil {
			findings = append(findings, next.Findings...)
			continue
		}
		how := "crashed"
		if errors.Is(err, os.ErrDeadlineExceeded) || ctx.Err() != nil {
			how = "hung"
		}
		return append(findings, attribute("", check.name, fail(fmt.Sprintf("the check %s, so those after it were not made", how),
			"look at dmesg, and at whether nvidia-smi and the host's file systems answer; a driver that hangs needs a reboot"))...)
	}
	return findings
}

// startChild returns the pipe from a child that is killed when ctx ends.
func startChild(ctx context.Context, host Host) (*os.File, error) {
	argument, err := json.Marshal(host)
	if err != nil {
		return nil, err
	}
	ours, theirs, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	child := exec.CommandContext(ctx, "/proc/self/exe")
	child.Args, child.Env, child.ExtraFiles = []string{processName, string(argument)}, host.Env, []*os.File{theirs}
	if err := child.Start(); err != nil {
		return nil, errors.Join(err, ours.Close())
	}
	// Nobody waits for this, since a process that is stuck in a driver outlives even SIGKILL.
	go func() { _ = child.Wait() }()
	return ours, nil
}
