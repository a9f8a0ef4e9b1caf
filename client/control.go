package client

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/muster-gpu/muster/internal/api"
	"github.com/muster-gpu/muster/internal/lazy"
	"github.com/muster-gpu/muster/internal/resolved"
	"github.com/muster-gpu/muster/job"
)

// Update changes a job that has not ended, or all such elements of an array.
func (c *Client) Update(ctx context.Context, id string, changes job.Changes) (*job.Status, error) {
	if err := api.CheckID(id); err != nil {
		return nil, err
	}
	if err := changes.Validate(); err != nil { // here too, since JSON would alter a name that is not UTF-8
		return nil, err
	}
	return c.jobOf(call(ctx, c, api.Update, &api.Updating{JobRef: api.JobRef{ID: id}, Changes: changes}))
}

// Hold keeps a queued job, or the queued elements of an array, from starting until [Client.Release].
func (c *Client) Hold(ctx context.Context, id string) (*job.Status, error) {
	if err := api.CheckID(id); err != nil {
		return nil, err
	}
	return c.jobOf(call(ctx, c, api.Hold, &api.JobRef{ID: id}))
}

// Release lets a held job start. One that is not held stays as it is.
func (c *Client) Release(ctx context.Context, id string) (*job.Status, error) {
	if err := api.CheckID(id); err != nil {
		return nil, err
	}
	return c.jobOf(call(ctx, c, api.Release, &api.JobRef{ID: id}))
}

// RerunOptions change what Rerun does.
type RerunOptions struct {
	// Failed and Cancelled pick the elements that ended so. With neither, all run again.
	Failed, Cancelled bool
	Changes           job.Changes
	// Env is as in a [job.Spec]. EnvFiles, if it has any, replaces the job's env files.
	Env, EnvFiles []string
	// After and AfterAny replace the job's dependencies if either is set, or NoAfter is.
	After, AfterAny []string
	NoAfter         bool
	// Force lets an administrator run another user's job as their own.
	Force bool
	// Notify, if set, is told of each way in which the new job's variables may differ from those that the old one was given.
	Notify func(text string)
}

// descriptorPath matches the paths that stand for an open file of the process, and so mean another file in each command.
var descriptorPath = lazy.Regexp(`^/dev/stdin$|^/(dev|proc/[^/]+)/fd/[0-9]+$`)

// Rerun submits a job that has ended again, and returns the new one. The old job's variables were erased, so the new one
// takes this process's as Submit would, with the same env files. Each variable of the old job's Env must have a value here.
func (c *Client) Rerun(ctx context.Context, id string, options RerunOptions) (*job.Status, error) {
	old, err := c.Status(ctx, id)
	if err != nil {
		return nil, err
	}
	sources, err := call(ctx, c, api.GetEnvSources, &api.JobRef{ID: id})
	if err != nil {
		return nil, err
	}
	request := &api.Rerunning{
		JobRef: api.JobRef{ID: id}, Nonce: rand.Text(), Force: options.Force, Failed: options.Failed, Cancelled: options.Cancelled, Changes: options.Changes,
		After: options.After, AfterAny: options.AfterAny, NoAfter: options.NoAfter, EnvNames: resolved.VariableNames(options.Env), EnvFiles: sources.Files,
	}
	if len(options.EnvFiles) > 0 {
		if request.EnvFiles, err = absolutePaths(options.EnvFiles); err != nil {
			return nil, err
		}
	} else if at := slices.IndexFunc(sources.Files, descriptorPath().MatchString); at >= 0 {
		return nil, job.CodeInvalid.Errorf("job %s read its variables from %s, which was open only to the command that submitted it; give them again with --env-file", id, sources.Files[at])
	}
	passedOn := slices.DeleteFunc(sources.Names, func(name string) bool {
		_, isSet := os.LookupEnv(name)
		return !isSet || slices.Contains(request.EnvNames, name) // the coordinator names one that is missing
	})
	env, err := environmentOf(&job.Spec{Command: old.Command, ExportNone: sources.ExportNone, Env: slices.Concat(passedOn, options.Env), EnvFiles: request.EnvFiles})
	if err != nil {
		return nil, fmt.Errorf("gather the variables of job %s again: %w", id, err)
	}
	request.Env = api.Texts(env)
	status, err := c.jobOf(call(ctx, c, api.Rerun, request))
	switch {
	case err != nil || options.Notify == nil:
	case !sources.Recorded:
		options.Notify(fmt.Sprintf("job %s is from an earlier release, which did not record its --env and --env-file, so the new job has only those that you give now", id))
	case len(passedOn) > 0:
		options.Notify(fmt.Sprintf("the values that job %s had from --env or its job file were erased, so these are taken from your environment: %s", id, strings.Join(passedOn, ", ")))
	}
	return status, err
}
