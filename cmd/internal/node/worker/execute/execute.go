// Package execute runs one rank of a kernel job on its share of a device.
//
// Run compiles the kernels (library.go), connects the GPUs (connect.go), allocates and fills the arrays (load.go), runs the steps (steps.go, loop.go,
// launch.go, move.go) and stores the outputs (save.go). All kernels and collectives go to one stream, so their order is always
// the job file's. Two more streams only copy the chunks of shards that do not fit on the device (streamed.go), and one
// carries halos while kernels run (halo.go). A whole array is not used as a result unless the ranks agree on it (agree.go).
// A loop can store the state (checkpoint.go) for a later attempt (resume.go).
package execute

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"slices"

	"github.com/muster-gpu/muster/collective"
	"github.com/muster-gpu/muster/cuda"
	"github.com/muster-gpu/muster/internal/blob"
	"github.com/muster-gpu/muster/internal/kernel/arrayfile"
	"github.com/muster-gpu/muster/internal/kernel/plan"
	"github.com/muster-gpu/muster/job"
)

// Config is what a rank needs.
type Config struct {
	Program    *plan.Program
	Comm       *collective.Comm // its device owns all that the rank allocates
	Store      blob.Store
	Overflow   blob.Store // takes the whole result if Store has no room for it
	Dir        string     // takes the shards that fit in neither device nor host memory
	HostMemory int64      // bytes that the rank may pin

	Resume       blob.Digest // a checkpoint, if any
	Checkpointed func(blob.Digest)
	Vouch        func(context.Context) error // fails if the device has had a fault, so that no checkpoint holds its results
	Log          io.Writer
	ReleaseNCCL  func() error // frees a communicator that an earlier job left, if this one has no use for it; may be nil

	trial *trial // set by Verify
}

// Report is what a rank has to tell once it has ended, even if it failed.
type Report struct {
	Result  blob.Digest // the Snapshot of its outputs, if it has any
	Timings []job.Timing
	Notes   []job.Note // of rank 0
}

type runner struct {
	Config
	rank      int
	device    *cuda.Device
	layout    *plan.Layout
	files     map[string]*arrayfile.Reader // of the arrays that lie on the nodes
	arrays    map[*plan.Array]*array
	closers   []io.Closer
	variables []*variable // if the job takes checkpoints
	notes     []job.Note

	partialSymbols map[string]string // the variables that were set from an array with a partial origin

	main, up, down *cuda.Stream     // up and down carry chunks, and are main if no more streams are free
	side           *cuda.Stream     // carries halos, and is main if no more streams are free
	exchanging     *step            // whose halos are on their way
	onMain         *collective.Comm // Comm, with its collectives on the main stream
	meter          meter
	transfer       *timer
	path           []plan.Pass // the loops being run
}

// Run runs the rank.
func Run(ctx context.Context, config Config) (Report, error) {
	r := &runner{Config: config, rank: config.Comm.Rank(), arrays: map[*plan.Array]*array{}, partialSymbols: map[string]string{}}
	defer func() {
		for _, closer := range r.closers {
			closer.Close()
		}
	}()
	result, err := r.run(ctx)
	return Report{Result: result, Timings: r.meter.timings(), Notes: r.notes}, err
}

// These bound what a job adds to its status.
const (
	maxNotes     = 16
	maxNoteRunes = 400
)

// note adds to the job's status, and reports whether it did: only rank 0 does, and only once for each message.
func (r *runner) note(code job.NoteCode, message string) bool {
	note := job.Note{Code: code, Message: fmt.Sprintf("%.*s", maxNoteRunes, message)}
	if r.rank != 0 || len(r.notes) == maxNotes || slices.Contains(r.notes, note) {
		return false
	}
	r.notes = append(r.notes, note)
	return true
}

// announce makes a note, and writes it to the log too.
func (r *runner) announce(code job.NoteCode, message string) {
	if r.note(code, message) {
		fmt.Fprintln(r.Log, message)
	}
}

func (r *runner) run(ctx context.Context) (_ blob.Digest, err error) {
	if r.device, err = r.Comm.Device(); err != nil {
		return "", err
	}
	if r.main, err = r.device.Stream(ctx); err != nil {
		return "", err
	}
	r.up, r.down, r.side = r.main, r.main, r.main
	r.onMain, r.meter.stream = r.Comm.On(r.main), r.main
	if err := r.resolve(ctx); err != nil {
		return "", err
	}
	var kernels *library
	compile := r.meter.timer(phaseCompile, "")
	r.transfer = r.meter.timer(phaseTransfer, "")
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
	if err := cmp.Or(checkExchanged(kernels, r.layout), r.findVariables(ctx, kernels)); err != nil {
		return "", err
	}
	checkpoint, err := r.findCheckpoint(ctx, steps)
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
		result, err = r.saveOutputs(ctx)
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
		r.files[declared.Name], headers[declared.Name] = file, file.Header
		r.closers = append(r.closers, file)
		fmt.Fprintln(fingerprint, file.Describe())
	}
	if len(headers) > 0 {
		first := []uint32{fingerprint.Sum32()}
		if err := r.Comm.Broadcast(ctx, collective.Host(first), 0); err != nil {
			return err
		}
		if first[0] != fingerprint.Sum32() {
			return errors.New("the files with on_nodes have other names, shapes or types here than on rank 0; every node needs the same files")
		}
	}
	if r.layout, err = r.Program.Layout(r.Comm.Size(), headers); err != nil {
		return err
	}
	for _, declared := range r.layout.Arrays {
		r.arrays[declared] = &array{Array: declared, local: r.layout.LocalRows(declared, r.rank)}
		r.arrays[declared].rankBound = declared.Fill.ByRank()
	}
	return nil
}
