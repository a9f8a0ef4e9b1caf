package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode"
)

// say prints Muster's own words, on standard error.
func say(format string, args ...any) {
	fmt.Fprintln(os.Stderr, "muster: "+printable(fmt.Sprintf(format, args...)))
}

// printable keeps text that came from a job from steering the terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			return unicode.ReplacementChar
		}
		return r
	}, text)
}

func printJSON[T any](value T) error { return writeJSON(os.Stdout, value) }

func writeJSON[T any](w io.Writer, value T) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}
