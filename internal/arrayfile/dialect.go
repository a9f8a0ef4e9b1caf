package arrayfile

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/muster-gpu/muster/internal/naming"
)

const (
	sampleRecords = 100
	sampleCells   = 1 << 14 // ends the sample of a wide table early
	maxTitleLines = 10
)

// dialect is how a table is laid out, as its first lines show.
type dialect struct {
	delimiter rune
	width     int
	firstLine int      // of the data
	above     []record // titles and headers
}

func findDialect(file *io.SectionReader, options Options) (dialect, error) {
	delimiter, sample, err := findDelimiter(file, options.Delimiter)
	if err != nil {
		return dialect{}, err
	}
	d := dialect{delimiter: delimiter, width: usualWidth(sample)}
	start, err := d.findData(sample, options.Header)
	if err != nil {
		return d, err
	} else if start >= len(sample) {
		return d, errors.New("no row of numbers was found at the top of the file")
	}
	d.firstLine, d.above = sample[start].line, sample[:start]
	if start > 0 && sample[start-1].width == len(sample[start].cells) {
		d.width = max(d.width, sample[start-1].width) // The last columns are named, but mostly empty.
	}
	if options.Header == nil && start == 0 && numbersColumns(sample) {
		return d, fmt.Errorf("line %d counts from 0, as the header of a pandas table does; set header to true or false", d.firstLine)
	}
	if options.Header == nil && d.width == 1 && mayBeBrokenNumber(d.above) {
		return d, fmt.Errorf("line %d may be a name or a broken number; mend it, or set header to true", sample[start-1].line)
	}
	if options.Columns == nil && d.startsWithIndex(sample[start:]) {
		return d, fmt.Errorf("column 1 has no name, like the row numbers that pandas and R add; set columns to 2-%d to leave it out, or to 1-%[1]d", d.width)
	}
	if options.Delimiter == "" && d.maybeOneColumn(sample[start:]) {
		return d, fmt.Errorf(`line %d may be two numbers, or one with a decimal comma; set delimiter to "," or ";"`, d.firstLine)
	}
	return d, nil
}

// findDelimiter takes the first candidate that splits about as many lines into numbers as any other does.
// The comma comes late, because it also splits decimals.
func findDelimiter(file *io.SectionReader, given string) (rune, []record, error) {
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
	top, err := io.ReadAll(io.LimitReader(newText(file), 64<<10))
	if err != nil {
		return 0, nil, err
	}
	if given == "" {
		candidates = slices.DeleteFunc(candidates, func(c rune) bool { return c != ',' && !strings.ContainsRune(string(top), c) })
	}
	samples, votes := make([][]record, len(candidates)), make([]int, len(candidates))
	for i, delimiter := range candidates {
		if samples[i], err = readSample(file, delimiter); err != nil {
			return 0, nil, err
		}
		votes[i] = countSplit(samples[i], delimiter)
	}
	most := slices.Max(votes)
	best := slices.IndexFunc(votes, func(n int) bool { return 2*n > most })
	if best < 0 { // There is one column.
		best = max(slices.Index(candidates, ','), 0)
	}
	return candidates[best], samples[best], nil
}

func countSplit(sample []record, delimiter rune) int {
	count := 0
	for _, r := range sample {
		// Spaces also split the words of a title, so they count only between numbers.
		spaced := delimiter == ' ' && slices.ContainsFunc(r.cells[:r.width], func(cell string) bool { return !datum(cell) })
		if len(r.cells) > 1 && !spaced && !r.comment() && slices.ContainsFunc(r.cells, numeric) && (delimiter != ' ' || r.width > 1) {
			count++
		}
	}
	return count
}

func readSample(file *io.SectionReader, delimiter rune) ([]record, error) {
	var sample []record
	source, cells := newRecords(file, delimiter), 0
	for len(sample) < sampleRecords && (cells < sampleCells || len(sample) < maxTitleLines) {
		r, err := source.next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		if r.comment() && len(sample) > 0 && sample[len(sample)-1].comment() {
			sample = sample[:len(sample)-1] // Of a run of remarks, only the last can be a header.
		}
		r.cells, cells = slices.Clone(r.cells), cells+len(r.cells)
		sample = append(sample, r)
	}
	return sample, nil
}

func (r record) hasData() bool {
	return r.width == 0 && r.broken == nil || !r.comment() && slices.ContainsFunc(r.cells, datum)
}

func (r record) filled() int {
	count := 0
	for _, cell := range r.cells {
		if cell != "" {
			count++
		}
	}
	return count
}

// usualWidth returns the most frequent width among rows of data, and of equally frequent ones the widest.
func usualWidth(sample []record) int {
	counts, usual := map[int]int{}, 0
	for _, r := range sample {
		if r.hasData() {
			counts[r.width]++
			if lead := counts[r.width] - counts[usual]; lead > 0 || lead == 0 && r.width > usual {
				usual = r.width
			}
		}
	}
	return usual
}

// mayBeBrokenNumber judges the line above a single column by whether a word of it starts with a digit of any
// script. If it is the first line, it may well be a title with a year in it, and only its first word counts.
func mayBeBrokenNumber(above []record) bool {
	if len(above) == 0 || above[len(above)-1].comment() {
		return false
	}
	words := strings.Fields(strings.Join(above[len(above)-1].cells, " "))
	if len(above) == 1 {
		words = words[:min(len(words), 1)]
	}
	return slices.ContainsFunc(words, func(word string) bool {
		first, _ := utf8.DecodeRuneInString(strings.TrimLeft(word, "+-."))
		return unicode.IsDigit(first)
	})
}

// startsWithIndex reports whether the first column alone has no name, and holds whole numbers.
func (d dialect) startsWithIndex(data []record) bool {
	unnamed := func(r record) bool {
		return d.width > 1 && r.width == d.width && r.cells[0] == "" && r.filled() == d.width-1
	}
	return slices.ContainsFunc(d.above, unnamed) && allDigits(data[0].cells[0])
}

func numbersColumns(sample []record) bool {
	if len(sample) < 2 || sample[0].width < 2 {
		return false
	}
	names := sample[0].cells[:sample[0].width]
	indexed := names[0] == ""
	if indexed {
		names = names[1:]
	}
	for i, cell := range names {
		if cell != strconv.Itoa(i) {
			return false
		}
	}
	return indexed || !slices.ContainsFunc(sample[1].cells[:sample[1].width], allDigits)
}

// maybeOneColumn reports whether a single name stands above what reads both as pairs and as decimals.
func (d dialect) maybeOneColumn(data []record) bool {
	if d.delimiter != ',' || d.width != 2 || len(d.above) == 0 || len(d.above[len(d.above)-1].cells) != 1 {
		return false
	}
	return !slices.ContainsFunc(data, func(r record) bool {
		return !allDigits(strings.TrimPrefix(r.cells[0], "-")) || r.width > 2 || r.width == 2 && !allDigits(r.cells[1])
	})
}

// pick returns the indices of the wanted columns, or of all if none is named.
func (d dialect) pick(wanted []string) ([]int, error) {
	if wanted == nil {
		wanted = []string{"1-" + strconv.Itoa(max(d.width, 1))}
	}
	var picked []int
	for _, name := range wanted {
		column, nameErr := d.findColumn(name)
		if nameErr == nil {
			picked = append(picked, column)
			continue
		}
		from, to, isRange := strings.Cut(name, "-")
		if !isRange {
			to = from
		}
		first, firstErr := strconv.Atoi(from)
		last, lastErr := strconv.Atoi(to)
		if firstErr != nil || lastErr != nil {
			return nil, nameErr
		}
		if first < 1 || last < first || last > max(d.width, 1) {
			return nil, fmt.Errorf("there is no column %s: they are numbered from 1 to %d", name, d.width)
		}
		for column := first; column <= last; column++ {
			picked = append(picked, column-1)
		}
	}
	return picked, nil
}

// findColumn searches every line above the data, since a line of units may follow the names.
func (d dialect) findColumn(name string) (int, error) {
	err := fmt.Errorf("column %q: no header names the columns; pick them by number", name)
	for _, r := range slices.Backward(d.above) {
		names := r.names()
		if len(names) != d.width {
			continue
		}
		var column int
		if column, err = naming.Find("column", name, names); err != nil {
			continue
		}
		if slices.Contains(names[column+1:], names[column]) {
			return 0, fmt.Errorf("line %d names two columns %q; pick one by number", r.line, name)
		}
		return column, nil
	}
	return 0, err
}

// names returns r as a header. NumPy writes its headers as remarks, and old Windows programs in Latin-1.
func (r record) names() []string {
	names := slices.Clone(r.cells[:r.width])
	if r.comment() {
		if names[0] = trim(names[0][1:]); names[0] == "" {
			names = names[1:]
		}
	}
	for i, name := range names {
		if !utf8.ValidString(name) {
			runes := make([]rune, len(name))
			for j := range runes {
				runes[j] = rune(name[j])
			}
			names[i] = string(runes)
		}
	}
	return names
}
