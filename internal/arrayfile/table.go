package arrayfile

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/muster-gpu/muster/dtype"
)

// table reads the elements of a CSV or TSV file.
type table struct {
	dialect
	file    *io.SectionReader
	wanted  dtype.Type
	columns []int
	decimal byte

	source  *records
	current record
	row     int64 // that current holds
}

func parseTable(file *io.SectionReader, options Options) (Header, elements, error) {
	t := &table{file: file, wanted: options.Type}
	var err error
	if t.dialect, err = findDialect(file, options); err != nil {
		return Header{}, nil, err
	}
	if !t.wanted.Valid() {
		return Header{}, nil, errors.New("a table does not say what type its numbers have; set dtype")
	}
	if t.columns, err = t.pick(options.Columns); err != nil {
		return Header{}, nil, err
	}
	rows, marks, err := t.survey()
	if err != nil {
		return Header{}, nil, err
	}
	switch options.Decimal {
	case "":
		t.decimal, err = marks.decide(t.delimiter)
	case ".", ",":
		t.decimal = options.Decimal[0]
	default:
		err = fmt.Errorf(`decimal must be "." or ",", not %q`, options.Decimal)
	}
	shape := Shape{rows}
	if len(t.columns) > 1 {
		shape = append(shape, int64(len(t.columns)))
	}
	return Header{Type: t.wanted, Shape: shape}, t, err
}

// survey counts the rows, and checks all that needs no conversion.
func (t *table) survey() (rows int64, marks markSurvey, err error) {
	var last sighting
	for t.rewind(); ; {
		if err := t.advance(); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return 0, marks, err
		}
		for _, column := range t.columns {
			marks.add(sighting{cell: t.current.cells[column], line: t.current.line, column: column})
		}
		last = sighting{cell: t.current.cells[0], line: t.current.line}
	}
	if slices.Contains([]string{"total", "totals", "grand total", "sum"}, strings.ToLower(strings.TrimSuffix(last.cell, ":"))) {
		return 0, marks, fmt.Errorf("%v starts what looks like a row of totals; remove it", last)
	}
	return t.row + 1, marks, nil
}

func (t *table) rewind() { t.source, t.row = newRecords(t.file, t.delimiter), -1 }

func (t *table) advance() error {
	for {
		r, err := t.source.next()
		switch {
		case err != nil:
			return err
		case r.line < t.firstLine || r.comment():
			continue
		case r.broken != nil:
			return fmt.Errorf("line %d: %w", r.line, r.broken)
		case len(r.cells) < max(t.width, 1) || r.width > t.width:
			return fmt.Errorf("line %d has %d cells, but other rows have %d; it starts with %s", r.line, r.width, t.width, quote(r.cells[0]))
		}
		t.current = r
		t.row++
		return nil
	}
}

func (t *table) read(dst []byte, first int64) error {
	cols := int64(len(t.columns))
	if first/cols < t.row {
		t.rewind()
	}
	for position := first; len(dst) > 0; position, dst = position+1, dst[t.wanted.Size():] {
		for t.row < position/cols {
			if err := t.advance(); err != nil {
				return err
			}
		}
		column := t.columns[position%cols]
		n, err := parseCell(t.current.cells[column], t.decimal)
		if err != nil {
			return fmt.Errorf("line %d, column %d: %w%s", t.current.line, column+1, err, t.advice(column))
		}
		if err := n.Put(dst, t.wanted); err != nil {
			return fmt.Errorf("line %d, column %d: %w", t.current.line, column+1, err)
		}
	}
	return nil
}

// advice guesses why a cell is no number: it marks a missing value, or else it is in the first row.
func (t *table) advice(column int) string {
	switch cell := t.current.cells[column]; {
	case cell != "" && datum(cell) && !numeric(cell):
		return "; write nan for a missing value"
	case t.row > 0 || cell == "" || datum(cell):
		return ""
	}
	if slices.ContainsFunc(t.above, t.isHeader) {
		return "; columns can leave this column out"
	}
	return "; columns can leave this column out, and header: true takes this line for names"
}
