package arrayfile

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/muster-gpu/muster/internal/lazy"
)

// findData returns the index in sample of the first line below the header, or of the first row if there is no header.
//
// It reads two layouts unasked: a line of plain numbers at the top is data, and a line of plain names is the header,
// which may have titles above it. Nothing below a header is skipped. For any other top, the job must say what it is.
func (d dialect) findData(sample []record, options Options) (int, error) {
	top := slices.IndexFunc(sample, func(r record) bool { return r.width > 0 && !r.comment() || r.broken != nil })
	if top < 0 || top == len(sample)-1 && !slices.ContainsFunc(sample[top].cells, isValue) {
		return 0, errNoRows
	}
	if options.Header != nil && !*options.Header {
		return top, nil
	}
	for i := top; i < len(sample); i++ {
		r := sample[i]
		full := r.width == d.width && !r.comment()
		if full && (r.hasNameFrom(options.Columns) || r.isPlainNames(sample[i+1:])) {
			return i + 1, nil
		} else if full || r.width > 0 && !r.comment() && startsWithDigit(r.cells[0]) {
			break
		}
	}
	first, below := sample[top], sample[top+1:]
	commented := top > 0 && sample[top-1].comment() && sample[top-1].width == d.width // as NumPy writes a header
	switch {
	case first.width != d.width:
		return 0, fmt.Errorf("line %d, which starts with %s, does not fill the table's %d columns; set delimiter if the table has another number of them, add header: false if the line is data, or else %s",
			first.line, quote(first.start()), d.width, d.linesAdvice(below))
	case commented && sample[top-1].hasNameFrom(options.Columns):
		return top, nil
	case options.Header != nil && slices.ContainsFunc(sample[:top], record.comment) && slices.ContainsFunc(first.cells, numeric):
		return 0, fmt.Errorf("the header may be line %d or the comment above it; add lines: %[1]d- if %s is data, or lines: %d- if it holds names",
			first.line, quote(first.start()), first.line+1)
	case options.Header != nil:
		return top + 1, nil
	case slices.ContainsFunc(first.cells[:first.width], isNotNumber) || first.isNumberedNames(below):
		return 0, fmt.Errorf("line %d, which starts with %s, may hold names or data; add header: true if it holds names, or else header: false",
			first.line, quote(first.start()))
	}
	return top, nil
}

var (
	errNoRows = errors.New("no row of numbers was found at the top of the file")
	onlyYears = lazy.Regexp(`^((18|19|20)\d\d\b ?)+$`)
	fraction  = lazy.Regexp(`\d[.,eE]|[.,]\d`)
)

// linesAdvice proposes that the data starts at the first of the records that seems to be a row.
func (d dialect) linesAdvice(records []record) string {
	for _, r := range records {
		if !r.comment() && r.width == d.width && slices.ContainsFunc(r.cells, numeric) {
			return fmt.Sprintf("say where the data starts, as in lines: %d- if that is at %s", r.line, quote(r.start()))
		}
	}
	return "say where the data starts, as in lines: 3-"
}

// isPlainNames reports whether r cannot be a row like those below it. Its cells are all different, none starts like a
// number, and one is a word above a column of numbers. The first may be empty, as above the index of pandas.
func (r record) isPlainNames(below []record) bool {
	names := r.cells[:r.width]
	if slices.Contains(names[1:], "") || slices.ContainsFunc(names, startsWithDigit) || len(slices.Compact(slices.Sorted(slices.Values(names)))) < len(names) {
		return false
	}
	for i, name := range names {
		isWord := strings.ContainsFunc(name, unicode.IsLetter) && !isValue(name) && !slices.ContainsFunc(strings.Fields(name), startsWithDigit)
		if isWord && slices.ContainsFunc(below, func(row record) bool { return i < row.width && numeric(row.cells[i]) }) {
			return true
		}
	}
	return false
}

// isNumberedNames reports whether r, which holds only numbers, may still be a header. It may if it counts from 0, as
// pandas names columns, or if no row below is like it in holding years, rising whole numbers, or a long rising scale.
func (r record) isNumberedNames(below []record) bool {
	const shortestScale = 4
	years := func(r record) bool { return onlyYears().MatchString(strings.Join(r.cells[:r.width], " ")) }
	whole := func(r record) bool { return !slices.ContainsFunc(r.cells, fraction().MatchString) }
	unique := func(trait func(record) bool) bool {
		return trait(r) && !slices.ContainsFunc(below, func(row record) bool { return row.width > 0 && trait(row) })
	}
	counts := r.cells[0] == "0" && r.cells[r.width-1] == strconv.Itoa(r.width-1) && whole(r) && r.rises()
	return len(below) > 0 && (counts || unique(years) || r.rises() && unique(whole) || r.width >= shortestScale && unique(record.rises))
}

// rises reports whether each cell is a number above the one before it.
func (r record) rises() bool {
	previous := math.Inf(-1)
	for _, cell := range r.cells[:r.width] {
		x, err := strconv.ParseFloat(withPoint(cell, ','), 64)
		if err != nil || x <= previous {
			return false
		}
		previous = x
	}
	return true
}

// startsWithDigit reports whether a digit comes before any letter, as in "-3", "<5" and "2024-01-02".
func startsWithDigit(cell string) bool {
	digit, letter := strings.IndexFunc(cell, unicode.IsDigit), strings.IndexFunc(cell, unicode.IsLetter)
	return digit >= 0 && (letter < 0 || digit < letter)
}

// isNotNumber is also true of "nan", "inf" and "true", which may be names.
func isNotNumber(cell string) bool { return !startsWithDigit(cell) || !numeric(cell) }
