package arrayfile

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/muster-gpu/muster/internal/naming"
)

const (
	sampleRecords = 100     // lines from which the layout is guessed; each candidate delimiter parses them all
	sampleCells   = 1 << 14 // ends the sample of a wide table early, once it has fewestRecords
	fewestRecords = 10
)

// dialect is how a table is laid out, as its first lines and the job's keys show.
type dialect struct {
	delimiter           rune
	width               int
	firstLine, lastLine int      // of the data; lastLine is 0 for the end of the file
	names               []string // of the columns, or nil
}

func findDialect(file *io.SectionReader, options Options) (d dialect, err error) {
	var ok bool
	d.firstLine, d.lastLine, ok = parseRange(cmp.Or(options.Lines, "1-"))
	if !ok || allDigits(options.Lines) {
		return d, fmt.Errorf("lines must be a range such as 3- or 3-100, counted from 1, not %q", options.Lines)
	}
	var sample []record
	d.delimiter, sample, err = findDelimiter(file, options.Delimiter, d.firstLine)
	if err != nil {
		return d, err
	}
	start := slices.IndexFunc(sample, func(r record) bool { return r.line >= d.firstLine })
	if start < 0 {
		return d, errNoRows
	}
	d.width = usualWidth(sample, sample[start:])
	// Between commas, a decimal comma must be quoted. If none is, the commas may all be decimal.
	quotesComma := func(r record) bool {
		return slices.ContainsFunc(r.cells, func(cell string) bool { return strings.Contains(cell, ",") && numeric(cell) })
	}
	if options.Decimal == "," && options.Delimiter == "" && d.delimiter == ',' && d.width > 1 && !slices.ContainsFunc(sample[start:], quotesComma) {
		return d, errors.New(`decimal is ",", but commas also seem to part the columns; set delimiter: ";" if there is one column, or else to what parts them`)
	}
	if options.Lines == "" {
		start, err = d.findData(sample, options)
	}
	if err != nil {
		return d, err
	}
	// Units may follow the names, so the first full line counts, unless it is a comment or another has a wanted name.
	var header record
	for _, r := range sample[:start] {
		if r.width == d.width && (d.names == nil || header.comment() && !header.hasNameFrom(options.Columns) || r.hasNameFrom(options.Columns)) {
			header, d.names = r, r.names()
		}
		if r.width > 0 && !r.comment() {
			d.firstLine = max(d.firstLine, r.line+1)
		}
	}
	if options.Columns == nil && len(d.names) > 1 && d.names[0] == "" && !slices.Contains(d.names[1:], "") {
		return d, fmt.Errorf("column 1 has no name, like the row numbers that pandas and R add; set columns to 2-%d to leave it out, or to 1-%[1]d", d.width)
	}
	return d, nil
}

// parseRange reads "2-5", "2" or "2-", which it gives a last of 0. A range counts from 1.
func parseRange(text string) (first, last int, ok bool) {
	from, to, isRange := strings.Cut(text, "-")
	if !isRange {
		to = from
	}
	first, firstErr := strconv.Atoi(from)
	last, lastErr := strconv.Atoi(cmp.Or(to, "0"))
	return first, last, firstErr == nil && lastErr == nil && first >= 1 && (to == "" || last >= first)
}

// findDelimiter takes the first candidate that splits about as many lines into numbers as any other does.
// The comma comes late, because it also splits decimals.
func findDelimiter(file *io.SectionReader, given string, firstLine int) (rune, []record, error) {
	candidates := []rune{'\t', ';', '|', ',', ' '}
	if given != "" {
		if named, ok := map[string]string{"tab": "\t", `\t`: "\t", "space": " "}[strings.ToLower(given)]; ok {
			given = named
		}
		if utf8.RuneCountInString(given) != 1 || strings.ContainsAny(given, "\"\r\n\x00\ufffd") {
			return 0, nil, fmt.Errorf(`delimiter %q must be one character, "tab" or "space"`, given)
		}
		candidates = []rune(given)
	}
	// Quotes may make no sense with the wrong delimiter, so only the error of the one that is taken counts.
	samples, errs, votes := make([][]record, len(candidates)), make([]error, len(candidates)), make([]int, len(candidates))
	for i, delimiter := range candidates {
		samples[i], errs[i] = readSample(file, delimiter, firstLine)
		for _, r := range samples[i] {
			if len(r.cells) < 2 || r.comment() {
				continue
			}
			// Spaces also split the words of a title, so they count only between numbers.
			spaced := delimiter == ' ' && slices.ContainsFunc(r.cells, func(cell string) bool { return !isValue(cell) })
			if !spaced && slices.ContainsFunc(r.cells, isValue) {
				votes[i]++
			}
		}
	}
	most := slices.Max(votes)
	best := slices.IndexFunc(votes, func(n int) bool { return 2*n > most })
	if best < 0 { // There is one column.
		best = max(slices.Index(candidates, ','), 0)
	}
	return candidates[best], samples[best], errs[best]
}

// readSample returns the first records from firstLine on, and a few of those just above it.
func readSample(file *io.SectionReader, delimiter rune, firstLine int) ([]record, error) {
	var sample []record
	source, cells := newRecords(file, delimiter), 0
	for len(sample) < sampleRecords && (cells < sampleCells || len(sample) < fewestRecords) {
		r, err := source.next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return sample, err
		}
		if r.comment() && len(sample) > 0 && sample[len(sample)-1].comment() {
			sample = sample[:len(sample)-1] // Of a run of comments, only the last can be a header.
		}
		if r.line >= firstLine {
			cells += len(r.cells)
		} else if len(sample) == fewestRecords/2 {
			sample = sample[1:]
		}
		r.cells = slices.Clone(r.cells)
		for i, cell := range r.cells {
			if !allDigits(cell) {
				r.cells[i] = decode(cell)
			}
		}
		sample = append(sample, r)
	}
	return sample, nil
}

// usualWidth returns the most frequent number of cells among the rows that hold numbers, and of equally frequent ones
// the largest. It leaves out last columns that are empty on every line of the sample, as a trailing delimiter makes.
func usualWidth(sample, rows []record) int {
	counts, usual := map[int]int{}, 0
	for _, r := range rows {
		if !r.comment() && slices.ContainsFunc(r.cells, isValue) {
			counts[len(r.cells)]++
			lead := counts[len(r.cells)] - counts[usual]
			if lead > 0 || lead == 0 && len(r.cells) > usual {
				usual = len(r.cells)
			}
		}
	}
	width := 1
	for _, r := range sample {
		if !r.comment() && (len(r.cells) == usual || usual == 0) {
			width = max(width, r.width)
		}
	}
	return width
}

// pick returns the indices of the wanted columns, or of all if none is named.
func (d dialect) pick(wanted []string) ([]int, error) {
	if wanted == nil {
		wanted = []string{"1-"}
	}
	var picked []int
	for _, name := range wanted {
		column, err := naming.Find("column", name, d.names)
		first, last, isRange := parseRange(name)
		named := slices.Index(d.names, name) + 1
		fits := isRange && max(first, last) <= d.width
		switch {
		case fits && allDigits(name) && named > 0 && named != first:
			return nil, fmt.Errorf("column %s may be a number or a name; write %[1]s-%[1]s for the number, or %d-%[2]d for the name", name, named)
		case fits && named > 0 && (named != first || named != cmp.Or(last, d.width)):
			return nil, fmt.Errorf("column %s may be a range or a name; write %d-%[2]d for the name, or split the range in two", name, named)
		case fits:
		case err == nil && slices.Contains(d.names[column+1:], d.names[column]):
			return nil, fmt.Errorf("the header names two columns %q; pick one by number", name)
		case err == nil && (!isRange || d.names[column] == name):
			first, last = column+1, column+1
		case !isRange && !allDigits(name) && d.names == nil:
			return nil, fmt.Errorf("column %q: no header names all %d columns; pick them by number", name, d.width)
		case !isRange && !allDigits(name):
			return nil, err
		default:
			return nil, fmt.Errorf("there is no column %s: they are numbered from 1 to %d", name, d.width)
		}
		for number := first; number <= cmp.Or(last, d.width); number++ {
			picked = append(picked, number-1)
		}
	}
	return picked, nil
}

// hasNameFrom reports whether r holds one of the wanted columns' names. Numbers and ranges do not count.
func (r record) hasNameFrom(wanted []string) bool {
	return slices.ContainsFunc(wanted, func(name string) bool {
		return !allDigits(strings.Replace(name, "-", "", 1)) && naming.Index(name, r.names()) >= 0
	})
}

// names returns r as a header. NumPy writes its headers as comments.
func (r record) names() []string {
	if !r.comment() {
		return r.cells[:r.width]
	}
	return append([]string{trim(r.cells[0][1:])}, r.cells[1:r.width]...)
}
