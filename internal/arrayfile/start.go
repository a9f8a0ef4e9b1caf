package arrayfile

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// findData returns the index of the first row of data. A line that holds a number is data, and so is
// refused rather than skipped if broken, unless it is plainly a title.
func (d dialect) findData(sample []record, header *bool) (int, error) {
	if header != nil && !*header {
		return 0, nil
	}
	start := 0
	for start < len(sample) && !d.isData(sample, start) {
		start++
	}
	if start == len(sample) {
		return start, nil
	}
	d.alignNames(sample[:start], sample[start:])
	first := sample[start]
	named := slices.IndexFunc(sample[:start], func(r record) bool { return d.namesColumnsOf(r, first) })
	switch {
	case named >= 0:
		for i := start - 1; i > named && (sample[i].comment() || sample[i].spoiledLike(first)); i-- {
			if !sample[i].comment() {
				start = i
			}
		}
	case header == nil:
	case start > 0 && sample[start-1].filled() > 1 && !sample[start-1].hasData():
		return 0, fmt.Errorf("header is true, but line %d does not name all %d columns; drop header if line %d is data, or else remove line %[1]d",
			sample[start-1].line, d.width, first.line)
	default:
		start++
	}
	return start, nil
}

func (d dialect) isData(sample []record, i int) bool {
	r := sample[i]
	switch {
	case !r.hasData():
		return false
	case r.filled() >= d.width:
		return true
	case len(r.cells) < d.width && !datum(r.cells[0]) && len(r.cells) <= d.width/2:
		return false // Such as "Exported, 2024".
	}
	for _, below := range sample[i+1 : min(len(sample), max(i+1, maxTitleLines))] {
		if d.isHeader(below) {
			return false
		} else if below.hasData() && below.filled() >= d.width {
			break
		}
	}
	return true
}

// isHeader allows for one empty name, which is what pandas calls its index.
func (d dialect) isHeader(r record) bool {
	return r.width == d.width && r.filled() >= d.width-1 && !r.hasData()
}

// namesColumnsOf also takes for a header a remark, and a line that names last columns which are mostly empty.
func (d dialect) namesColumnsOf(r, row record) bool {
	return d.isHeader(r) || r.comment() && len(r.names()) == d.width || !r.hasData() && r.filled() == len(row.cells)
}

// spoiledLike reports whether r, which lies below a header, is a row whose numbers are all missing or
// broken. A line of units or of further names has a word above some number of row.
func (r record) spoiledLike(row record) bool {
	if r.broken != nil {
		return true
	} else if len(r.cells) < row.width {
		return false
	}
	for i, cell := range row.cells[:row.width] {
		if datum(cell) && isWord(r.cells[i]) {
			return false
		}
	}
	return true
}

// isWord is false for such cells as "NA", "<5" and "$3".
func isWord(cell string) bool {
	first := strings.IndexFunc(cell, func(r rune) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) })
	return cell != "" && !datum(cell) && (first < 0 || first != strings.IndexFunc(cell, unicode.IsDigit))
}

// alignNames gives an empty name to the row numbers of R's write.table, whose header starts at the second column.
func (d dialect) alignNames(above, data []record) {
	if len(above) == 0 || d.width < 3 {
		return
	}
	for i, row := range data {
		if row.width == 0 || row.cells[0] != strconv.Itoa(i+1) {
			return
		}
	}
	if r := &above[len(above)-1]; len(r.cells) == d.width-1 && r.filled() == d.width-1 && !r.hasData() && !r.comment() {
		r.cells, r.width = slices.Insert(r.cells, 0, ""), d.width
	}
}
