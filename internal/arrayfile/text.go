package arrayfile

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// maxRecord bounds the memory that a file with no line ends, or an unclosed quote, can take.
const maxRecord = 64 << 20

var errNotText = errors.New("the file is neither npy, safetensors nor text")

// text presents a file as UTF-8 with no byte-order mark and with LF for every line end.
type text struct {
	source  io.Reader
	afterCR bool
	unended int // bytes read since the last record
}

func newText(file *io.SectionReader) *text {
	source := bufio.NewReaderSize(io.NewSectionReader(file, 0, file.Size()), 64<<10)
	start, _ := source.Peek(4)
	var order binary.ByteOrder
	skip := 0
	switch {
	case bytes.HasPrefix(start, []byte("\ufeff")):
		skip = 3
	case bytes.HasPrefix(start, []byte("\xff\xfe")):
		skip, order = 2, binary.LittleEndian
	case bytes.HasPrefix(start, []byte("\xfe\xff")):
		skip, order = 2, binary.BigEndian
	}
	_, _ = source.Discard(skip) // Peek has seen these bytes.
	if order != nil {
		return &text{source: &utf16Text{source: source, order: order}}
	}
	return &text{source: source}
}

func (t *text) Read(p []byte) (int, error) {
	n, err := t.source.Read(p)
	if t.unended += n; t.unended > maxRecord {
		return 0, fmt.Errorf("a row is longer than %d MiB; is a quote left open?", maxRecord>>20)
	}
	if bytes.IndexByte(p[:n], 0) >= 0 {
		return 0, errNotText
	}
	if !t.afterCR && bytes.IndexByte(p[:n], '\r') < 0 {
		return n, err
	}
	kept := p[:0]
	for _, c := range p[:n] {
		if c == '\r' {
			kept = append(kept, '\n')
		} else if c != '\n' || !t.afterCR {
			kept = append(kept, c)
		}
		t.afterCR = c == '\r'
	}
	return len(kept), err
}

// utf16Text decodes what Excel calls Unicode text, and what PowerShell redirects to a file.
type utf16Text struct {
	source  io.Reader
	order   binary.ByteOrder
	decoded []byte
}

func (u *utf16Text) Read(p []byte) (int, error) {
	for len(u.decoded) < len(p) {
		r, err := u.unit()
		if err == nil && utf16.IsSurrogate(r) {
			var low rune
			low, err = u.unit()
			r = utf16.DecodeRune(r, low)
		}
		if errors.Is(err, io.EOF) && len(u.decoded) > 0 {
			break
		} else if err != nil {
			return 0, err
		}
		u.decoded = utf8.AppendRune(u.decoded, r)
	}
	n := copy(p, u.decoded)
	u.decoded = append(u.decoded[:0], u.decoded[n:]...)
	return n, nil
}

func (u *utf16Text) unit() (rune, error) {
	var unit [2]byte
	_, err := io.ReadFull(u.source, unit[:])
	return rune(u.order.Uint16(unit[:])), err
}

// record is a line of a table that is not blank.
type record struct {
	line   int
	cells  []string // without surrounding space
	width  int      // the number of cells, less the empty ones at the end
	broken error    // quotes that make no sense, which a title may have
}

// records splits text into records.
type records struct {
	text *text
	csv  *csv.Reader
}

func newRecords(file *io.SectionReader, delimiter rune) *records {
	r := &records{text: newText(file)}
	r.csv = csv.NewReader(r.text)
	r.csv.Comma, r.csv.FieldsPerRecord, r.csv.ReuseRecord = delimiter, -1, true
	r.csv.TrimLeadingSpace = delimiter != '\t'
	return r
}

// next returns the next record, whose cells last until the following call, or io.EOF.
func (r *records) next() (record, error) {
	for {
		cells, err := r.csv.Read()
		r.text.unended = 0
		if broken, ok := errors.AsType[*csv.ParseError](err); ok {
			return record{line: broken.StartLine, cells: cells, broken: broken.Err}, nil
		} else if err != nil {
			return record{}, err
		}
		found, lone := record{cells: cells}, len(cells) == 1 && cells[0] == ""
		for i, cell := range cells {
			if cells[i] = trim(cell); cells[i] != "" {
				found.width = i + 1
			}
		}
		var column int
		// A lone "" is how pandas writes the missing value of a single column.
		if found.line, column = r.csv.FieldPos(0); found.width > 0 || lone && column == 1 {
			return found, nil
		}
	}
}

// trim also drops stray byte-order marks, zero-width spaces and the end-of-file mark of DOS.
func trim(cell string) string {
	if cell == "" || visible(cell[0]) && visible(cell[len(cell)-1]) {
		return cell
	}
	return strings.TrimFunc(cell, func(r rune) bool { return unicode.IsSpace(r) || r == '\ufeff' || r == '\u200b' || r == '\x1a' })
}

func visible(c byte) bool { return c > ' ' && c < utf8.RuneSelf }

// comment reports whether r is a remark. A spreadsheet's #N/A is none.
func (r record) comment() bool {
	return len(r.cells) > 0 && (r.cells[0] == "#" || strings.HasPrefix(r.cells[0], "# "))
}
