package job

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"github.com/muster-gpu/muster/internal/naming"
)

// Kernel is the part of a job that needs no host program: every rank runs Steps on its shard of Arrays.
// It mirrors the job file. Its numbers are text, because each may be arithmetic such as "points.rows // 2".
type Kernel struct {
	// File is the job file. Relative paths start from its folder, and errors name it.
	File    string            `json:"file,omitempty"`
	Sources []string          `json:"sources,omitempty"` // .cu, .ptx or .cubin files
	Params  map[string]string `json:"params,omitempty"`
	Arrays  []KernelArray     `json:"arrays,omitempty"`
	Symbols []KernelSymbol    `json:"symbols,omitempty"` // set before the first step
	Steps   []KernelStep      `json:"steps,omitempty"`
	Outputs map[string]string `json:"outputs,omitempty"` // a file name for each array to keep
}

// KernelArray declares an array, which is read from File, or else has Shape and is filled with Fill.
type KernelArray struct {
	Name    string   `json:"name"`
	Line    int      `json:"line,omitempty"` // in the job file
	Type    string   `json:"dtype,omitempty"`
	Shape   []string `json:"shape,omitempty"` // with File, it reshapes what is read
	Fill    string   `json:"fill,omitempty"`
	Shard   bool     `json:"shard,omitempty"`
	Stream  bool     `json:"stream,omitempty"`   // a shard may pass through the device in chunks
	Halo    string   `json:"halo,omitempty"`     // rows of each neighbour that lie before and after a shard's own
	Align   string   `json:"align,omitempty"`    // shards and chunks start at multiples of this many rows
	PerRank bool     `json:"per_rank,omitempty"` // the ranks' copies of a whole array are meant to differ

	File      string   `json:"file,omitempty"`       // a path or a glob
	MoreFiles []string `json:"more_files,omitempty"` // beside File; all the files' rows are read in order of name
	OnNodes   bool     `json:"on_nodes,omitempty"`   // File is a path that the nodes read in place
	Tensor    string   `json:"tensor,omitempty"`     // of a safetensors or npz file
	Columns   []string `json:"columns,omitempty"`    // of a table: names, numbers from 1, or ranges such as "2-5"
	Header    *bool    `json:"header,omitempty"`     // whether a table names its columns; nil finds out
	Delimiter string   `json:"delimiter,omitempty"`  // between a table's cells; empty finds out
	Decimal   string   `json:"decimal,omitempty"`    // a table's decimal mark; empty finds out
	Lines     string   `json:"lines,omitempty"`      // those of a table that hold its data, such as "3-" or "3-100"
	Missing   string   `json:"missing,omitempty"`    // "nan" reads a table's missing values as NaN; empty refuses them
}

// KernelSymbol sets a __constant__ or __device__ variable, to one array or to a value for each of its numbers.
type KernelSymbol struct {
	Name   string   `json:"name"`
	Line   int      `json:"line,omitempty"` // in the job file
	Values []string `json:"values,omitempty"`
}

// KernelStep is one step. The first field of exactly one of its groups is set, except that a kernel step may also have Symbols.
type KernelStep struct {
	Line int `json:"line,omitempty"` // in the job file

	Kernel    string   `json:"kernel,omitempty"`
	Threads   string   `json:"threads,omitempty"`
	ThreadsYZ []string `json:"threads_yz,omitempty"` // the sizes after the first, which is Threads
	Grid      []string `json:"grid,omitempty"`
	Block     []string `json:"block,omitempty"`
	Shared    string   `json:"shared,omitempty"`
	// Args has arrays and values. "float32: 2" spells the type of either, "[1, 2]" is a vector or a struct, and "" is a null pointer.
	Args []string `json:"args,omitempty"`

	Symbols []KernelSymbol `json:"symbols,omitempty"`

	Swap []string `json:"swap,omitempty"`

	Copy string `json:"copy,omitempty"` // with Into

	Exchange []string `json:"exchange,omitempty"`

	Alltoall []string `json:"alltoall,omitempty"`

	Reducescatter string `json:"reducescatter,omitempty"` // with Into and Op

	Zero []string `json:"zero,omitempty"`

	Allreduce []string `json:"allreduce,omitempty"`
	Op        string   `json:"op,omitempty"`

	Broadcast []string `json:"broadcast,omitempty"`
	Root      string   `json:"root,omitempty"`

	Allgather string `json:"allgather,omitempty"`
	Into      string `json:"into,omitempty"`

	Print []string `json:"print,omitempty"`

	Repeat          string       `json:"repeat,omitempty"`
	Steps           []KernelStep `json:"steps,omitempty"`
	Until           string       `json:"until,omitempty"` // the loop ends once this array's one element is under Below
	Below           string       `json:"below,omitempty"`
	CheckpointEvery string       `json:"checkpoint_every,omitempty"`
}

// SetParam gives a declared param another number.
func (k *Kernel) SetParam(name, value string) error {
	names := slices.Sorted(maps.Keys(k.Params))
	i, err := naming.Find("param", name, names)
	if err != nil {
		return &InvalidError{Err: fmt.Errorf("set %s=%s: %w", name, value, err)}
	}
	k.Params[names[i]] = value
	return nil
}

// SetInput reads a declared array from another file. A relative path starts from the working directory.
func (k *Kernel) SetInput(array, file string) error {
	names := make([]string, len(k.Arrays))
	for i := range k.Arrays {
		names[i] = k.Arrays[i].Name
	}
	i, err := naming.Find("array", array, names)
	if err != nil {
		return &InvalidError{Err: fmt.Errorf("input %s=%s: %w", array, file, err)}
	}
	if file == "" {
		return &InvalidError{Err: fmt.Errorf("input %s: name a file, as in %[1]s=data.npy", array)}
	}
	if file, err = filepath.Abs(expandHome(file)); err != nil {
		return err
	}
	declared := &k.Arrays[i]
	if declared.File == "" {
		declared.Shape = nil
	}
	if declared.Halo == "" { // A halo still needs the fill, beyond the array's ends.
		declared.Fill = ""
	}
	declared.File, declared.MoreFiles = file, nil
	return nil
}

// Timing is the time that one rank of a kernel job spent on one kind of work.
type Timing struct {
	Phase string        `json:"phase"`          // "compile", "transfer", "kernel", "collective" or "checkpoint"
	Name  string        `json:"name,omitempty"` // of the kernel or the collective
	Calls int64         `json:"calls"`
	Time  time.Duration `json:"time"` // in JSON, nanoseconds
}

// Note is something that a job did, and that its results alone do not show.
type Note struct {
	Code    NoteCode `json:"code"`
	Message string   `json:"message"`
}

// NoteCode is a stable word for a kind of Note.
type NoteCode string

// The kinds of Note.
const (
	NoteStreamed     NoteCode = "streamed"      // shards passed through the device in chunks
	NoteUntilNotMet  NoteCode = "until_not_met" // a loop ran all its passes without meeting its until
	NoteStartedOver  NoteCode = "started_over"  // the job could not resume from its checkpoint
	NoteRanksDiffer  NoteCode = "ranks_differ"  // a print step showed rank 0's copy of an array that differs between ranks
	NoteFilterKilled NoteCode = "filter_killed" // a filter of a command's output was killed before it had ended
	NoteUnwatched    NoteCode = "unwatched"     // Muster cannot tell which rank of a command hangs
	NoteXid          NoteCode = "xid"           // a GPU of the job reported an error that programs cause
)
