// Package arrayfile reads and writes arrays as npy, safetensors, CSV and TSV files.
//
// Whatever a file looks like, a Reader presents it as little-endian elements in row-major
// order. Nothing is held whole, and no size in a header is believed before the file's own size bears it out.
package arrayfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"math/bits"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/muster-gpu/muster/dtype"
)

// maxDimensions is NumPy's limit, and ours.
const maxDimensions = 64

// Header describes an array.
type Header struct {
	Type  dtype.Type `json:"dtype"`
	Shape Shape      `json:"shape"`
	// Widened says that the file holds 16-bit integers, and that nobody asked for Type.
	Widened bool `json:"widened,omitempty"`
}

// Bytes returns the size of the whole array.
func (h Header) Bytes() int64 { return h.Shape.Len() * int64(h.Type.Size()) }

// Shape lists an array's sizes. An empty Shape is that of a single number.
type Shape []int64

// Rows returns the first size.
func (s Shape) Rows() int64 {
	if len(s) == 0 {
		return 1
	}
	return s[0]
}

// Cols returns the number of elements in one row.
func (s Shape) Cols() int64 {
	cols := int64(1)
	for i := 1; i < len(s); i++ {
		cols *= s[i]
	}
	return cols
}

// Len returns the number of elements.
func (s Shape) Len() int64 { return s.Rows() * s.Cols() }

// Check refuses a Shape for which Len, or sums of many sizes in bytes, could overflow.
func (s Shape) Check() error {
	const maxElements = math.MaxInt64 >> 14
	if len(s) > maxDimensions {
		return fmt.Errorf("%d dimensions exceed the limit of %d", len(s), maxDimensions)
	}
	product := uint64(1)
	for _, size := range s {
		if size < 0 {
			return fmt.Errorf("shape %v has a negative size", s)
		}
		high, low := bits.Mul64(product, uint64(max(size, 1)))
		if high != 0 || low > maxElements {
			return fmt.Errorf("shape %v is too large", s)
		}
		product = low
	}
	return nil
}

func (s Shape) String() string { return "[" + s.join() + "]" }

func (s Shape) join() string {
	sizes := make([]string, len(s))
	for i, size := range s {
		sizes[i] = strconv.FormatInt(size, 10)
	}
	return strings.Join(sizes, ", ")
}

// locate returns the indices of the element at a row-major position.
func (s Shape) locate(position int64) Shape {
	at := make(Shape, len(s))
	for i := len(s) - 1; i >= 0; i-- {
		at[i], position = position%s[i], position/s[i]
	}
	return at
}

// Options say how to read a file. Their names are those of an array's keys in a job file.
type Options struct {
	Type      dtype.Type `json:"dtype"` // values are converted to it; zero keeps the file's own
	Tensor    string     `json:"tensor"`
	Columns   []string   `json:"columns"`
	Header    *bool      `json:"header"`
	Delimiter string     `json:"delimiter"`
	Decimal   string     `json:"decimal"`
}

// Reader reads an array from a file. It is not safe for concurrent use.
type Reader struct {
	Header
	file     *os.File
	elements elements
}

// elements fills dst with whole elements, from the one at row-major position first.
type elements interface {
	read(dst []byte, first int64) error
}

// Open reads a file's header. A table has none, so it is read through once.
func Open(path string, options Options) (*Reader, error) {
	file, size, err := openRegular(path)
	if err != nil {
		return nil, err
	}
	header, elements, err := parse(io.NewSectionReader(file, 0, size), path, options)
	if err != nil {
		file.Close()
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return &Reader{Header: header, file: file, elements: elements}, nil
}

// openRegular looks before it opens, since opening a named pipe can block for ever.
func openRegular(path string) (*os.File, int64, error) {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, 0, fmt.Errorf("%s: %w", path, fs.ErrNotExist)
	} else if err != nil {
		return nil, 0, err
	}
	if !info.Mode().IsRegular() {
		return nil, 0, fmt.Errorf("%s: not a regular file", path)
	}
	file, err := os.Open(path)
	return file, info.Size(), err
}

// foreign holds the first bytes of files that people may take for something we read.
var foreign = []struct{ magic, advice string }{
	{"PK\x03\x04", "this is a zip archive, such as .npz, .xlsx or .pt; save one array as .npy or .csv"},
	{"\x1f\x8b", "this is compressed with gzip; unpack it first"},
	{"\x28\xb5\x2f\xfd", "this is compressed with zstd; unpack it first"},
	{"PAR1", "this is a Parquet file; save it as .npy or .csv"},
	{"\x89HDF", "this is an HDF5 file; save one array as .npy"},
	{"\x80\x04\x95", "this is a pickle, which is never loaded; save the array with numpy.save"},
	{"\x80\x05\x95", "this is a pickle, which is never loaded; save the array with numpy.save"},
	{"version https://git-lfs", "this is a Git LFS pointer; run git lfs pull"},
}

func parse(file *io.SectionReader, name string, options Options) (Header, elements, error) {
	start := make([]byte, min(file.Size(), 32))
	if len(start) == 0 {
		return Header{}, nil, errors.New("the file is empty")
	}
	if _, err := file.ReadAt(start, 0); err != nil {
		return Header{}, nil, err
	}
	extension := strings.ToLower(filepath.Ext(name))
	isNpy, isSafetensors := bytes.HasPrefix(start, []byte(npyMagic)), startsLikeSafetensors(start)
	for _, format := range foreign {
		if !isSafetensors && bytes.HasPrefix(start, []byte(format.magic)) {
			return Header{}, nil, errors.New(format.advice)
		}
	}
	isNpy = isNpy || !isSafetensors && extension == ".npy"
	isSafetensors = !isNpy && (isSafetensors || extension == ".safetensors")
	if options.Tensor != "" && !isSafetensors {
		return Header{}, nil, errors.New("tensor applies only to safetensors files")
	}
	switch {
	case !isNpy && !isSafetensors:
		return parseTable(file, options)
	case options.Columns != nil:
		return Header{}, nil, errors.New("columns applies only to CSV and TSV files")
	case isNpy:
		return parseNpy(file, options.Type)
	}
	return parseSafetensors(file, options)
}

// ReadAt reads whole elements that lie within the array. A table is fastest when read in order.
func (r *Reader) ReadAt(dst []byte, offset int64) (int, error) {
	size := int64(r.Type.Size())
	if offset < 0 || offset%size != 0 || int64(len(dst))%size != 0 || int64(len(dst)) > r.Bytes()-offset {
		return 0, fmt.Errorf("%s: %d bytes at %d are not whole elements of %v %v", r.file.Name(), len(dst), offset, r.Type, r.Shape)
	}
	if len(dst) == 0 {
		return 0, nil
	}
	if err := r.elements.read(dst, offset/size); err != nil {
		if errors.Is(err, io.EOF) {
			err = errors.New("the file shrank while it was being read")
		}
		return 0, fmt.Errorf("%s: %w", r.file.Name(), err)
	}
	return len(dst), nil
}

// Direct reports whether the file holds the array just as ReadAt gives it, so that a copy would be no faster.
func (r *Reader) Direct() bool {
	packed, ok := r.elements.(*packed)
	return ok && packed.direct()
}

// Close closes the file.
func (r *Reader) Close() error { return r.file.Close() }

// HasHeader reports whether path is named as a file that Open need not read through.
func HasHeader(path string) bool {
	extension := filepath.Ext(path)
	return strings.EqualFold(extension, ".npy") || strings.EqualFold(extension, ".safetensors")
}
