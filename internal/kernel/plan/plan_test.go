package plan

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/muster-gpu/muster/dtype"
	"github.com/muster-gpu/muster/internal/blob"
	"github.com/muster-gpu/muster/internal/kernel/arrayfile"
	"github.com/muster-gpu/muster/internal/testrig/blobtest"
	"github.com/muster-gpu/muster/job"
)

const preamble = `kernels: k.cu
params: {n: 7, half: 0.5}
arrays:
  x: {file: x.csv, dtype: float32, shard: true}
  w: {shape: [x.cols], dtype: float32}
`

// prepare works in a new folder, which holds a table of 5 rows and the given files.
func prepare(t *testing.T, store blob.Store, text string, files ...string) (*Program, error) {
	t.Helper()
	t.Chdir(t.TempDir())
	files = append([]string{"job.yaml", text, "k.cu", "", "x.csv", strings.Repeat("1,2\n", 5)}, files...)
	for file := range slices.Chunk(files, 2) {
		if err := errors.Join(os.MkdirAll(filepath.Dir(file[0]), 0o700), os.WriteFile(file[0], []byte(file[1]), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	spec, err := job.Load("job.yaml")
	if err != nil {
		t.Fatal(err)
	}
	_, digest, err := Prepare(t.Context(), spec.Kernel, store)
	if err != nil {
		return nil, err
	}
	return Load(t.Context(), store, digest)
}

func TestPrepareNamesTheFault(t *testing.T) {
	const step = "steps: [{zero: w}]"
	for rest, want := range map[string]string{
		"":                                                                      "job.yaml: the job has no steps",
		"  a: {shape: [2]}":                                                     `job.yaml:6: array "a": it needs a dtype`,
		"  a: {dtype: int8}":                                                    "it needs a file or a shape",
		"  n: {shape: 1, dtype: int8}":                                          "a param or another array has that name",
		"  a: {shape: -1, dtype: int8}":                                         "it must be at least 0",
		"  a: {shape: [x.rows], dtype: int8}":                                   "it must be the same on every rank",
		"  a: {shape: [a.rows], dtype: int8}":                                   "depends on itself",
		"  a: {shape: n/2, dtype: int8}":                                        "n/2 is 3.5, not a whole number",
		"  a: {shape: 1, dtype: int8, fill: 300}":                               "int8 cannot hold 300",
		"  a: {shape: [1e9, 1e9], dtype: int8}":                                 "too large",
		"  a: {file: no.npy}\n" + step:                                          `job.yaml:6: array "a": no.npy: file does not exist`,
		"  a: {file: x.csv, dtype: int8, shape: 3}\n" + step:                    "its file has 10",
		"  a: {file: bad.csv, dtype: int8}\n" + step:                            `array "a": bad.csv: line 2, column 1: int8 cannot hold 999`,
		"steps: [{zero: y}]":                                                    `job.yaml:6: zero: unknown array "y"`,
		"steps: [{allreduce: x}]":                                               "x is sharded",
		"steps: [{allreduce: w, op: add}]":                                      `unknown op "add"`,
		"steps: [{broadcast: w, root: rank}]":                                   "it must be the same on every rank",
		"steps: [{allgather: x, into: w}]":                                      "gathering x gives shape [5, 2], but w has [2]",
		"steps: [{kernel: k}]":                                                  "kernel k: it needs either threads or grid",
		"steps: [{kernel: k, threads: x}]":                                      "x is an array, not a number",
		"steps: [{kernel: k, threads: x.row}]":                                  `did you mean "rows"`,
		"steps: [{kernel: k, grid: 1, block: [32, 64]}]":                        "a block of 2048 threads",
		"steps: [{kernel: k, threads: 1, args: [iteration]}]":                   "argument 1: iteration: iteration is known only",
		"steps: [{kernel: k, threads: 1, args: [(n + 1]}]":                      "a ) is missing",
		"steps: [{repeat: x.rows, steps: [{zero: w}]}]":                         "it must be the same on every rank",
		"steps: [{kernel: k, threads: x.len, shared: 1000000}]":                 "shared: it is 1000000, but it must be at most 232448",
		"outputs: {w: ~/w.npy}":                                                 "outside --out",
		"outputs: {w: a.npy, x: a.npy/b/c.npy}":                                 "both a file and the folder",
		"steps: [{repeat: 2}]":                                                  "it has no steps",
		"outputs: {w: ../w.npy}":                                                "outside --out",
		"outputs: {w: /tmp/w.npy}":                                              "outside --out",
		"outputs: {w: w.txt}":                                                   "must end in",
		"outputs: {w: a.npy, x: ./a.npy}":                                       "only a .safetensors file holds several",
		"steps: [{repeat: 2, until: {array: w, below: 1}, steps: [{zero: w}]}]": "w has 2 elements",
	} {
		_, err := prepare(t, &blobtest.Store{}, preamble+rest, "bad.csv", "1\n999\n")
		if _, invalid := errors.AsType[*job.InvalidError](err); !invalid || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", rest, err, want)
		}
	}
}

func TestPrepareNamesTheFaultOfASplitOrAMove(t *testing.T) {
	const arrays = "  flat: {shape: [10], dtype: float32, shard: true}\n  ints: {shape: [2], dtype: int32}\n" +
		"  long: {shape: 100, dtype: int8, shard: true, align: 32}\n  short: {shape: 99, dtype: int8, shard: true, align: 32}\n"
	for rest, want := range map[string]string{
		"  a: {shape: 1, dtype: int8, stream: true}":                "need shard: true",
		"  a: {shape: 1, dtype: int8, shard: true, per_rank: true}": "per_rank is for whole arrays",
		"  a: {shape: 1, dtype: int8, shard: true, align: 0}":       "align: it must be at least 1",
		"  a: {shape: 1, dtype: int8, shard: true, halo: rank}":     "it must be the same on every rank",
		"steps: [{kernel: k, threads: 1, args: [x, flat]}]":         "flat and x do not line up, since they have 10 and 5 rows; add align: 2 to flat",
		"steps: [{kernel: k, threads: 1, args: [long, short]}]":     "the same align, but 100 and 99 rows",
		"steps: [{kernel: k, threads: 64, block: [8, 8]}]":          "block has 2 sizes, so threads needs as many",
		"steps: [{kernel: k, threads: [8, 8]}]":                     "threads has 2 sizes, so block needs as many",
		"steps: [{kernel: k, threads: 1, args: [[1, w]]}]":          "w is an array, not a number",
		"steps: [{exchange: x}]":                                    "x has no halo",
		"steps: [{swap: [x]}]":                                      "it needs two arrays",
		"steps: [{swap: [x, w]}]":                                   "the same shard, stream and halo",
		"steps: [{swap: [x, flat]}]":                                "x has shape [5, 2], but flat has [10]",
		"steps: [{copy: x, into: flat}]":                            "x has shape [5, 2], but flat has [10]",
		"steps: [{copy: x, into: w}]":                               "use allgather",
		"steps: [{copy: w, into: ints}]":                            "w is float32, but ints is int32",
		"steps: [{reducescatter: w, into: x}]":                      "needs as many elements in all",
		"steps: [{symbols: {s: x}}]":                                "s: x is sharded",
	} {
		_, err := prepare(t, &blobtest.Store{}, preamble+arrays+rest)
		if _, invalid := errors.AsType[*job.InvalidError](err); !invalid || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", rest, err, want)
		}
	}
}

func TestALaunchHasTheShapeAskedFor(t *testing.T) {
	for keys, want := range map[string]Geometry{
		"threads: 1":                         {Grid: [3]int{1, 1, 1}, Block: [3]int{1, 1, 1}},
		"threads: n":                         {Grid: [3]int{1, 1, 1}, Block: [3]int{256, 1, 1}},
		"threads: n - 6":                     {Grid: [3]int{1, 1, 1}, Block: [3]int{256, 1, 1}},
		"threads: 100":                       {Grid: [3]int{1, 1, 1}, Block: [3]int{256, 1, 1}},
		"threads: 300":                       {Grid: [3]int{2, 1, 1}, Block: [3]int{256, 1, 1}},
		"threads: x.rows":                    {Grid: [3]int{1, 1, 1}, Block: [3]int{256, 1, 1}},
		"threads: 1, block: 32":              {Grid: [3]int{1, 1, 1}, Block: [3]int{32, 1, 1}},
		"threads: [64, 33], block: [16, 16]": {Grid: [3]int{4, 3, 1}, Block: [3]int{16, 16, 1}},
		"threads: [1, 2, x.rows], block: [1, 1, 2]": {Grid: [3]int{1, 2, 3}, Block: [3]int{1, 1, 2}},
	} {
		program, err := prepare(t, &blobtest.Store{}, preamble+"steps: [{kernel: k, "+keys+"}]")
		if err != nil {
			t.Fatal(err)
		}
		layout, err := program.Layout(1, nil)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := layout.Steps[0].Call.Geometry(Scope{}); got != want || err != nil {
			t.Errorf("%s: got %v, %v", keys, got, err)
		}
	}
}

func TestValues(t *testing.T) {
	program, err := prepare(t, &blobtest.Store{}, preamble+"steps: [{zero: w}]")
	if err != nil {
		t.Fatal(err)
	}
	layout, err := program.Layout(2, nil)
	if err != nil {
		t.Fatal(err)
	}
	for text, want := range map[string]string{
		"1 + 2 * (n - 4)": "7", "n / 2": "3.5", "n // 2": "3", "-n // 2": "-4", "-n % 4": "1", "n // half": "14", "1e-3": "0.001",
		"rank + size * iteration": "7", "x.rows": "2", "x.offset": "3", "X.LEN": "4", "x.total_rows": "5", "w.cols": "1",
		"0xffff_ffff_ffff_ffff - 1": "18446744073709551614", "1_000": "1000", "-.inf": "-Inf",
		"1 // (n - 7)": "1 // (n - 7): division by zero", "0xffffffffffffffff * 2": "0xffffffffffffffff * 2: 36893488147419103230 does not fit in 64 bits",
	} {
		value, err := layout.value(text, onRank|onIteration)
		if err != nil {
			t.Fatal(err)
		}
		n, err := value.Eval(Scope{Rank: 1, Iteration: 3})
		if n.String() != want && fmt.Sprint(err) != want {
			t.Errorf("%s = %v, %v; want %s", text, n, err, want)
		}
	}
}

func TestIncludesTravel(t *testing.T) {
	program, err := prepare(t, &blobtest.Store{}, preamble+"steps: [{zero: w}]",
		"k.cu", "\ufeff#include \"lib/a.h\"\n#include \"cuda_fp16.h\"\n", "lib/a.h", ` # include "b.h"`, "lib/b.h", `#include "a.h"`, "unused.h", "")
	if err != nil {
		t.Fatal(err)
	}
	if got := slices.Sorted(maps.Keys(program.Sources[0].Includes)); !slices.Equal(got, []string{"lib/a.h", "lib/b.h"}) {
		t.Fatalf("got %v", got)
	}
}

func TestUploadLimitIsImmediate(t *testing.T) {
	path := filepath.Join(t.TempDir(), "large.csv")
	if err := errors.Join(os.WriteFile(path, nil, 0o600), os.Truncate(path, uploadLimit+1)); err != nil {
		t.Fatal(err)
	}
	_, err := prepare(t, nil, "arrays: {a: {file: "+path+", dtype: int8}}\nsteps: [{zero: a}]")
	if err == nil || !strings.Contains(err.Error(), "on_nodes") {
		t.Fatalf("got %v", err)
	}
}

func TestReaderFetchesOnlyItsRows(t *testing.T) {
	store, header := &blobtest.Store{}, arrayfile.Header{Type: dtype.Uint8, Shape: arrayfile.Shape{10_000, 1000}}
	data := make([]byte, header.Bytes())
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	content, err := Upload(t.Context(), store, bytes.NewReader(data), header)
	if err != nil || content.BlockSize%1000 != 0 {
		t.Fatalf("blocks of %d bytes, %v", content.BlockSize, err)
	}
	got, err := io.ReadAll(io.NewSectionReader(content.Open(t.Context(), store), 5e6, 5e6))
	if err != nil || !bytes.Equal(got, data[5e6:]) {
		t.Fatalf("the rows differ: %v", err)
	}
	if want := header.Bytes() - content.BlockSize; store.Fetched() != want {
		t.Fatalf("fetched %d bytes, want %d", store.Fetched(), want)
	}
}

func TestOutputsAreWholeOrAbsent(t *testing.T) {
	store := &blobtest.Store{}
	program, err := prepare(t, store, "arrays: {a: {shape: 3, dtype: int8, shard: true}, b: {shape: 1, dtype: int8}}\noutputs: {a: a.csv, b: sub/b.csv}")
	if err != nil {
		t.Fatal(err)
	}
	part := func(array string, rows, offset int64, data ...byte) blob.Digest {
		header, content := arrayfile.Header{Type: dtype.Int8, Shape: arrayfile.Shape{rows}}, Content{Size: int64(len(data)), Inline: data}
		digest, _ := (&Snapshot{Parts: []Part{{Array: array, Header: header, Offset: offset, Content: content}}}).Store(t.Context(), store)
		return digest
	}
	results := []blob.Digest{part("b", 1, 0, 9), part("a", 3, 2, 3), "", part("a", 3, 0, 1, 2)}
	outside := t.TempDir()
	if err := errors.Join(os.Mkdir("linked", 0o700), os.Symlink(outside, "linked/sub")); err != nil {
		t.Fatal(err)
	}
	for dir, results := range map[string][]blob.Digest{"no-b": results[1:], "half-a": results[:2], "linked": results} {
		_, err := program.WriteOutputs(t.Context(), store, results, dir)
		left, _ := filepath.Glob(dir + "/a*")
		if escaped, _ := os.ReadDir(outside); err == nil || len(left)+len(escaped) > 0 {
			t.Errorf("%s: got %v, and left %v and %v", dir, err, left, escaped)
		}
	}
	files, err := program.WriteOutputs(t.Context(), store, results, "out")
	if text, _ := os.ReadFile("out/a.csv"); err != nil || string(text) != "1\n2\n3\n" || !slices.Equal(files, []string{"out/a.csv", "out/sub/b.csv"}) {
		t.Fatalf("got %q in %v, %v", text, files, err)
	}
}
