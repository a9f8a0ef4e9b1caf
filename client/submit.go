package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/muster-gpu/muster/internal/plan"
	"github.com/muster-gpu/muster/internal/wire"
	"github.com/muster-gpu/muster/job"
)

// Submit queues a job, and returns once it is on the coordinator's disk. For a kernel job
// it first checks and uploads the files. However often the request is retried, it makes one job.
func (c *Client) Submit(ctx context.Context, spec *job.Spec) (*job.Status, error) {
	if err := spec.Validate(); err != nil {
		return nil, err
	}
	submission := wire.Submission{Nonce: rand.Text(), User: currentUser(), Work: wire.Work{Spec: *spec}}
	work := &submission.Work
	work.Spec.Kernel, work.Spec.Env = nil, nil
	var err error
	if submission.Env, err = environmentOf(spec); err != nil {
		return nil, err
	}
	switch {
	case spec.Kernel != nil:
		work.Spec.Name = cmp.Or(spec.Name, "kernel")
		err = c.upload(ctx, spec, work)
	case spec.Bench != nil:
		work.Spec.Name = cmp.Or(spec.Name, spec.Bench.Collective)
	default:
		work.Spec.Name = cmp.Or(spec.Name, nameOf(spec.Command[0]))
		work.Spec.Chdir, err = filepath.Abs(spec.Chdir)
	}
	if err == nil {
		err = submission.Validate() // before it is sent: it may be too large to send
	}
	if err != nil {
		return nil, err
	}
	return call(ctx, c, patience, wire.Submit, &submission)
}

func (c *Client) upload(ctx context.Context, spec *job.Spec, work *wire.Work) error {
	files, err := c.files(ctx)
	if err != nil {
		return err
	}
	program, digest, err := plan.Prepare(ctx, spec.Kernel, files)
	if err != nil {
		return err
	}
	work.Program = digest
	work.RankMemory, err = program.RankMemory(spec)
	return err
}

// nameOf names a job after its command.
func nameOf(command string) string {
	quoted := strconv.QuoteToGraphic(filepath.Base(command))
	return wire.Clip(quoted[1:len(quoted)-1], 60)
}

// environmentOf returns the variables that a job's ranks take from this process and from Env.
func environmentOf(spec *job.Spec) ([]string, error) {
	var env []string
	if !spec.ExportNone {
		env = slices.DeleteFunc(os.Environ(), func(variable string) bool {
			name, _, _ := strings.Cut(variable, "=")
			// Ranks that are not the user's processes have no use for the rest, which may hold secrets.
			return !wire.Inheritable(name) || len(spec.Command) == 0 && !strings.HasPrefix(name, "NCCL_")
		})
	}
	for _, variable := range spec.Env {
		name, _, hasValue := strings.Cut(variable, "=")
		value, isSet := os.LookupEnv(name)
		switch {
		case name == wire.TokenVariable:
			return nil, &job.InvalidError{Err: fmt.Errorf("--env %s: ranks never hold the cluster's token", name)}
		case hasValue:
			env = append(env, variable)
		case isSet:
			env = append(env, name+"="+value)
		default:
			return nil, &job.InvalidError{Err: fmt.Errorf("--env %s: it is not set here; give it a value with %s=VALUE", name, name)}
		}
	}
	return env, nil
}

func currentUser() string {
	if account, err := user.Current(); err == nil && wire.ValidUser(account.Username) {
		return account.Username
	}
	return "uid-" + strconv.Itoa(os.Getuid())
}
