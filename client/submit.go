package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strconv"

	"github.com/muster-gpu/muster/internal/blob"
	"github.com/muster-gpu/muster/internal/plan"
	"github.com/muster-gpu/muster/internal/tree"
	"github.com/muster-gpu/muster/internal/wire"
	"github.com/muster-gpu/muster/job"
)

// Submit queues a job, and returns once it is on the coordinator's disk. It first
// checks and sends the job's files. However often the request is retried, it makes one job.
func (c *Client) Submit(ctx context.Context, spec *job.Spec) (*job.Status, error) {
	if err := spec.Validate(); err != nil {
		return nil, err
	}
	submission := wire.Submission{Nonce: rand.Text(), User: c.actor(), Work: wire.Work{Spec: *spec}}
	work := &submission.Work
	work.Spec.Kernel, work.Spec.Env, work.Spec.EnvFiles = nil, nil, nil
	err := readArrayArgs(&work.Spec)
	if err != nil {
		return nil, err
	}
	if submission.Env, err = environmentOf(spec); err != nil {
		return nil, err
	}
	switch {
	case spec.Kernel != nil:
		work.Spec.Name = cmp.Or(spec.Name, kernelName(spec.Kernel))
		err = c.uploadKernel(ctx, spec, work)
	case spec.Bench != nil:
		work.Spec.Name = cmp.Or(spec.Name, spec.Bench.Collective)
		work.RankMemory = 2 * spec.Bench.MaxBytes // a pool to send from, and one to receive into
	default:
		work.Spec.Name = cmp.Or(spec.Name, nameOf(spec.Command[0]))
		if spec.Upload == "" {
			work.Spec.Chdir, err = filepath.Abs(cmp.Or(spec.Chdir, spec.CommandDir))
		} else {
			work.Upload, err = c.uploadDir(ctx, spec.Upload)
		}
	}
	if err == nil {
		err = submission.Validate() // before it is sent: it may be too large to send
	}
	if err != nil {
		return nil, err
	}
	status, err := call(ctx, c, patience, wire.Submit, &submission)
	if errors.Is(err, errSilent) {
		err = fmt.Errorf("%w; `muster jobs` will show whether the job was stored all the same", err)
	}
	return status, err
}

// Check returns the *job.InvalidError that Submit would for a spec, its env files, its array's arguments and
// the folder that it uploads. It needs no cluster, and does not read a kernel job's files.
func Check(spec *job.Spec) error {
	read := *spec
	if err := readArrayArgs(&read); err != nil {
		return err
	}
	if err := read.Validate(); err != nil {
		return err
	}
	_, err := environmentOf(spec)
	if err == nil && spec.Upload != "" {
		_, err = scanUpload(spec.Upload)
	}
	return err
}

func (c *Client) uploadKernel(ctx context.Context, spec *job.Spec, work *wire.Work) error {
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

// maxUpload keeps a data set from being sent along with the code by accident.
const maxUpload = 1 << 30

func scanUpload(dir string) (*tree.Listing, error) {
	listing, err := tree.Scan(dir, tree.Options{Ignore: true, Limit: maxUpload})
	if err == nil && len(listing.Skipped) > 0 {
		err = listing.Skipped[0]
	}
	if _, unreadable := errors.AsType[*fs.PathError](err); unreadable {
		return nil, &job.InvalidError{Err: fmt.Errorf("--upload %s: %w", dir, err)}
	} else if err != nil {
		return nil, &job.InvalidError{Err: fmt.Errorf("--upload %s: %w; list what the job does not need in .musterignore", dir, err)}
	}
	return listing, nil
}

func (c *Client) uploadDir(ctx context.Context, dir string) (blob.Digest, error) {
	listing, err := scanUpload(dir)
	if err != nil {
		return "", err
	}
	files, err := c.files(ctx)
	if err != nil {
		return "", err
	}
	report, _ := ctx.Value(progressKey{}).(func(done, total int64))
	return listing.Pack(ctx, files, report)
}

// kernelName names a kernel job after its first source.
func kernelName(kernel *job.Kernel) string {
	if len(kernel.Sources) == 0 {
		return string(job.KernelJob)
	}
	return nameOf(kernel.Sources[0])
}

// nameOf names a job after its command.
func nameOf(command string) string {
	quoted := strconv.QuoteToGraphic(filepath.Base(command))
	return wire.Clip(quoted[1:len(quoted)-1], 60)
}

// User returns the name under which this process submits jobs: its login. As a [Filter]'s User, it picks your own.
func User() string {
	if account, err := user.Current(); err == nil && wire.ValidUser(account.Username) {
		return account.Username
	}
	return "uid-" + strconv.Itoa(os.Getuid())
}
