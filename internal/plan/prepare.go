package plan

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/muster-gpu/muster/dtype"
	"github.com/muster-gpu/muster/internal/arrayfile"
	"github.com/muster-gpu/muster/internal/blob"
	"github.com/muster-gpu/muster/internal/bytesize"
	"github.com/muster-gpu/muster/job"
)

// uploadLimit bounds what one job sends through the coordinator.
const uploadLimit = 4 << 30

// Prepare checks all that can be checked without a compiler, uploads the job's inputs, and stores
// the Program. A fault of the job is a *job.InvalidError.
func Prepare(ctx context.Context, kernel *job.Kernel, store blob.Store) (*Program, blob.Digest, error) {
	d := draft{Program: &Program{Job: *kernel}}
	return d.send(ctx, store)
}

func (d *draft) send(ctx context.Context, store blob.Store) (*Program, blob.Digest, error) {
	defer d.close()
	if err := d.open(); err != nil {
		return nil, "", invalid(err)
	}
	sent := progress{total: d.total}
	for i, file := range d.files {
		source := readerFunc(func(block []byte, offset int64) error {
			if _, err := file.ReadAt(block, offset); err != nil {
				return invalid(fmt.Errorf("array %q: %w", d.Inputs[i].Array, err))
			}
			return nil
		})
		var err error
		if d.Inputs[i].Content, err = Upload(ctx, store, sent.watch(ctx, source), file.Header); err != nil {
			return nil, "", err
		}
	}
	digest, err := d.Store(ctx, store)
	if err != nil {
		return nil, "", err
	}
	return d.Program, digest, nil
}

// Check is Prepare with nothing sent: it reads every input through. Of the files on the nodes, it reads the
// headers of those that this host also has. The Program is not fit to run.
func Check(ctx context.Context, kernel *job.Kernel) (*Program, error) {
	d := draft{Program: &Program{Job: *kernel}}
	if _, _, err := d.send(ctx, nowhere{}); err != nil {
		return nil, err
	}
	for _, array := range d.Job.Arrays {
		if _, err := os.Stat(array.File); !array.OnNodes || err != nil {
			continue
		}
		file, err := OpenFile(&array)
		if err != nil {
			return nil, invalid(d.arrayError(&array, err))
		}
		d.Inputs = append(d.Inputs, Input{Array: array.Name, Header: file.Header})
		file.Close()
	}
	if _, err := d.Layout(0, nil); err != nil {
		return nil, invalid(err)
	}
	return d.Program, nil
}

type nowhere struct{}

func (nowhere) Put(context.Context, []byte) (blob.Digest, error) { return "", nil }
func (nowhere) Get(context.Context, blob.Digest) ([]byte, error) { return nil, errors.ErrUnsupported }

// draft is a Program whose inputs are open, but not yet sent.
type draft struct {
	*Program
	files []*arrayfile.Reader // one for each of Inputs
	total int64
}

func (d *draft) close() {
	for _, file := range d.files {
		file.Close()
	}
}

func (d *draft) open() error {
	for _, name := range d.Job.Sources {
		source, err := readSource(d.locate(name))
		if err != nil {
			return fmt.Errorf("%s: kernels: %w", d.position(0), err)
		}
		d.Sources = append(d.Sources, source)
	}
	// With no file open yet, this finds the job's own mistakes before a long table is read.
	if _, err := d.Layout(0, nil); err != nil {
		return err
	}
	d.Job.Arrays = slices.Clone(d.Job.Arrays)
	for i := range d.Job.Arrays {
		if err := d.openInput(&d.Job.Arrays[i]); err != nil {
			return d.arrayError(&d.Job.Arrays[i], err)
		}
	}
	_, err := d.Layout(0, nil)
	return err
}

func (d *draft) openInput(array *job.KernelArray) (err error) {
	if array.File == "" {
		return nil
	}
	if array.File = d.locate(array.File); array.OnNodes {
		array.File, err = filepath.Abs(array.File)
		return err
	}
	// A table's size is known only once it has been read, so it is judged by that of its text.
	if info, err := os.Stat(array.File); err == nil && !arrayfile.HasHeader(array.File) && info.Size() > uploadLimit {
		return overLimit(info.Size())
	}
	file, err := OpenFile(array)
	if err != nil {
		return err
	}
	d.files, d.Inputs = append(d.files, file), append(d.Inputs, Input{Array: array.Name, Header: file.Header})
	if d.total += file.Bytes(); d.total > uploadLimit {
		return overLimit(d.total)
	}
	return nil
}

func overLimit(size int64) error {
	return fmt.Errorf("the job would upload %s, over the limit of %s; put the file where the nodes can read it and set on_nodes: true",
		bytesize.Format(size), bytesize.Format(uploadLimit))
}

// locate resolves a path of the job file, which may have been written on Windows.
func (d *draft) locate(path string) string {
	resolve := func(path string) string {
		if filepath.IsAbs(path) {
			return path
		}
		return filepath.Join(filepath.Dir(d.Job.File), path)
	}
	if _, err := os.Lstat(resolve(path)); err != nil {
		path = strings.ReplaceAll(path, `\`, "/")
	}
	return resolve(path)
}

// OpenFile opens an array's file as its declaration says.
func OpenFile(array *job.KernelArray) (*arrayfile.Reader, error) {
	t, err := declaredType(array)
	if err != nil {
		return nil, err
	}
	return arrayfile.Open(array.File, arrayfile.Options{
		Type: t, Tensor: array.Tensor, Columns: array.Columns, Header: array.Header, Delimiter: array.Delimiter, Decimal: array.Decimal,
	})
}

func declaredType(array *job.KernelArray) (dtype.Type, error) {
	if array.Type == "" {
		return 0, nil
	}
	return dtype.Parse(array.Type)
}
