package cli

import (
	"context"

	"github.com/muster-gpu/muster/client"
	"github.com/muster-gpu/muster/cmd/internal/worker"
	"github.com/muster-gpu/muster/job"
)

// checkJob is `run --check`. It needs no cluster.
func (l *launch) checkJob(ctx context.Context, spec *job.Spec) error {
	if err := l.finish(spec); err != nil {
		return err
	}
	if err := client.Check(spec); err != nil {
		return err
	}
	if spec.Kernel == nil {
		say("the job is valid")
		return nil
	}
	ctx, erase := showProgress(ctx, "read")
	device, err := worker.Check(ctx, spec)
	if erase(); err == nil {
		say("the job is valid, and its kernels compile for %s", device)
	}
	return err
}
