package cli

import (
	"io"
	"os"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/term"
	"golang.org/x/text/width"
)

const (
	columnGap = "  "
	// narrowestColumn is as far as a column is cut.
	narrowestColumn = 8
)

// printTable aligns rows in columns. On a terminal it fits them to the width, and wraps the last column,
// which is the one for prose. A pipe gets every cell whole, and one line for each row.
func printTable(rows [][]string) error {
	_, err := io.WriteString(os.Stdout, strings.Join(layTable(rows, terminalWidth(), true), "\n")+"\n")
	return err
}

// fitTable returns one line for each row, of at most columns cells.
func fitTable(rows [][]string, columns int) []string { return layTable(rows, columns, false) }

// terminalWidth is 0 if standard output is no terminal.
func terminalWidth() int {
	columns, _, err := term.GetSize(int(os.Stdout.Fd()))
	if err != nil {
		return 0
	}
	return columns
}

// layTable shows an empty cell as a dash, unless it ends its row. A limit of 0 is none.
func layTable(rows [][]string, limit int, wrapLast bool) (lines []string) {
	rows = cleanCells(rows)
	widths := columnWidths(rows, limit)
	last := len(widths) - 1
	for _, row := range rows {
		var line strings.Builder
		for i, cell := range row {
			if i == last && wrapLast {
				parts := wrap(cell, widths[i])
				for _, part := range parts[:len(parts)-1] {
					lines = append(lines, line.String()+part)
					indent := displayWidth(line.String())
					line.Reset()
					line.WriteString(strings.Repeat(" ", indent))
				}
				cell = parts[len(parts)-1]
			}
			cell = cut(cell, widths[i])
			line.WriteString(cell + strings.Repeat(" ", widths[i]-displayWidth(cell)) + columnGap)
		}
		text := strings.TrimRight(line.String(), " ")
		if limit > 0 && !wrapLast {
			text = cut(text, limit)
		}
		lines = append(lines, text)
	}
	return lines
}

func cleanCells(rows [][]string) [][]string {
	oneLine := strings.NewReplacer("\t", " ", "\n", " ")
	clean := make([][]string, len(rows))
	for r, row := range rows {
		for i, cell := range row {
			if cell == "" && i < len(row)-1 {
				cell = "-"
			}
			clean[r] = append(clean[r], oneLine.Replace(printable(cell)))
		}
	}
	return clean
}

// columnWidths narrows the widest columns until the table fits. It spares the first, which users type back.
func columnWidths(rows [][]string, limit int) (widths []int) {
	for _, row := range rows {
		for i, cell := range row {
			if i == len(widths) {
				widths = append(widths, 0)
			}
			widths[i] = max(widths[i], displayWidth(cell))
		}
	}
	total := -len(columnGap)
	for _, w := range widths {
		total += w + len(columnGap)
	}
	for ; limit > 0 && total > limit && len(widths) > 1; total-- {
		widest := 1 + slices.Index(widths[1:], slices.Max(widths[1:]))
		if widths[widest] <= narrowestColumn {
			break
		}
		widths[widest]--
	}
	return widths
}

// wrap breaks text into lines of at most limit cells, between words where it can.
func wrap(text string, limit int) (lines []string) {
	for displayWidth(text) > limit {
		end := prefixOfWidth(text, limit)
		if space := strings.LastIndexByte(text[:end+1], ' '); space > 0 {
			end = space
		}
		lines, text = append(lines, strings.TrimRight(text[:end], " ")), strings.TrimLeft(text[end:], " ")
	}
	return append(lines, text)
}

// cut shortens text to limit cells, and marks the cut.
func cut(text string, limit int) string {
	if displayWidth(text) <= limit {
		return text
	}
	return text[:prefixOfWidth(text, limit-1)] + "…"
}

// prefixOfWidth returns how many bytes of text fit in limit cells.
func prefixOfWidth(text string, limit int) int {
	for i, r := range text {
		if limit -= runeWidth(r); limit < 0 {
			return i
		}
	}
	return len(text)
}

func displayWidth(text string) (cells int) {
	for _, r := range text {
		cells += runeWidth(r)
	}
	return cells
}

func runeWidth(r rune) int {
	switch kind := width.LookupRune(r).Kind(); {
	case unicode.In(r, unicode.Mn, unicode.Me, unicode.Cf):
		return 0
	case kind == width.EastAsianWide || kind == width.EastAsianFullwidth:
		return 2
	}
	return 1
}
