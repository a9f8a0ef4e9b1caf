// Package execute runs one rank of a kernel job on its share of a device.
//
// Kernels and collectives all go to one stream, so a job means the same however it is
// scheduled. Other streams only move the chunks of shards that do not fit.
package execute

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"io"

	"github.com/muster-gpu/muster/collective"
	"github.com/muster-gpu/muster/cuda"
	"github.com/muster-gpu/muster/internal/arrayfile"
	"github.com/muster-gpu/muster/internal/blob"
	"github.com/muster-gpu/muster/internal/plan"
	"github.com/muster-gpu/muster/job"
)

// Config is what a rank needs.
type Config struct {
	Program    *plan.Program
	Comm       *collective.Comm // whose device owns all that the rank allocates
	Store      blob.Store
	Dir        string // for shards that fit no memory
	HostMemory int64  // that the rank may pin

	Resume       blob.Digest // a checkpoint, if any
	Checkpointed func(blob.Digest)
	Log          io.Writer
}

type runner struct {
	Config
	rank   int
	device *cuda.Device
	layout *plan.Layout
	files  map[string]*arrayfile.Reader // of the arrays that lie on the nodes
	arrays map[*plan.Array]*array
	closer []io.Closer

	main, up, down *cuda.Stream
	onMain         *collective.Comm
	meter          meter
	transfer       *account
	path           []plan.Pass // the loops being run
}

// Run runs the rank, and returns the Snapshot of its outputs, if it has any.
func Run(ctx context.Context, config Config) (result blob.Digest, timings []job.Timing, err error) {
	r := &runner{Config: config, rank: config.Comm.Rank(), arrays: map[*plan.Array]*array{}}
	defer func() {
		for _, closer := range r.closer {
			closer.Close()
		}
	}()
	result, err = r.run(ctx)
	return result, r.meter.timings(), err
}

func (r *runner) run(ctx context.Context) (_ blob.Digest, err error) {
	if r.device, err = r.Comm.Device(); err != nil {
		return "", err
	}
	if r.main, err = r.device.Stream(ctx); err != nil {
		return "", err
	}
	r.up, r.down, r.onMain, r.meter.stream = r.main, r.main, r.Comm.On(r.main), r.main
	if err := r.resolve(ctx); err != nil {
		return "", err
	}
	var kernels *library
	compile := r.meter.account(phaseCompile, "")
	r.transfer = r.meter.account(phaseTransfer, "")
	err = r.meter.onHost(ctx, compile, func() (err error) {
		kernels, err = loadKernels(ctx, r.device, r.Program.Sources, r.layout)
		return err
	})
	if err != nil {
		return "", err
	}
	steps, err := r.bind(kernels, r.layout.Steps)
	if err != nil {
		return "", err
	}
	checkpoint, err := r.findCheckpoint(ctx)
	if err != nil {
		return "", err
	}
	if err := r.meter.onHost(ctx, r.transfer, func() error { return r.load(ctx, checkpoint) }); err != nil {
		return "", err
	}
	if err := r.runSteps(ctx, steps, 0, checkpoint.Resume); err != nil {
		return "", err
	}
	var result blob.Digest
	err = r.meter.onHost(ctx, r.transfer, func() (err error) {
		result, err = r.save(ctx, func(a *array) bool { return a.Output })
		return err
	})
	return result, err
}

// resolve opens the files that lie on the nodes, and with their shapes lays the job out.
func (r *runner) resolve(ctx context.Context) (err error) {
	r.files = map[string]*arrayfile.Reader{}
	headers, fingerprint := map[string]arrayfile.Header{}, fnv.New32a()
	for i, declared := range r.Program.Job.Arrays {
		if !declared.OnNodes {
			continue
		}
		file, err := plan.OpenFile(&r.Program.Job.Arrays[i])
		if err != nil {
			return fmt.Errorf("array %q, which has on_nodes: %w", declared.Name, err)
		}
		r.files[declared.Name], headers[declared.Name], r.closer = file, file.Header, append(r.closer, file)
		fmt.Fprintln(fingerprint, file.Header)
	}
	if len(headers) > 0 {
		first := []uint32{fingerprint.Sum32()}
		if err := r.Comm.Broadcast(ctx, collective.Host(first), 0); err != nil {
			return err
		}
		if first[0] != fingerprint.Sum32() {
			return errors.New("the files with on_nodes have other shapes or types here than on rank 0; every node needs the same files")
		}
	}
	if r.layout, err = r.Program.Layout(r.Comm.Size(), headers); err != nil {
		return err
	}
	for _, declared := range r.layout.Arrays {
		r.arrays[declared] = &array{Array: declared, held: r.layout.Held(declared, r.rank)}
	}
	return nil
}
