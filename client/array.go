package client

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/muster-gpu/muster/internal/api"
	"github.com/muster-gpu/muster/internal/resolved"
	"github.com/muster-gpu/muster/internal/units"
	"github.com/muster-gpu/muster/job"
)

// Elements lists all the elements of an array, by index.
func (c *Client) Elements(ctx context.Context, id string) ([]job.Status, error) {
	if err := api.CheckID(id); err != nil {
		return nil, err
	}
	return c.list(ctx, api.JobFilter{All: true, Array: id})
}

// readArrayArgs turns a spec's ArrayArgsFile into its ArrayArgs. Empty lines and comments make no element.
func readArrayArgs(spec *job.Spec) error {
	path := spec.ArrayArgsFile
	if path == "" {
		return nil
	}
	refuse := func(err error) error { return &job.InvalidError{Err: fmt.Errorf("--array-args: %w", err)} }
	text, err := readAtMost(path, resolved.MaxArrayArgs)
	if err != nil {
		return refuse(err)
	}
	if len(text) > resolved.MaxArrayArgs {
		return refuse(fmt.Errorf("%s is over %s; split it, or have the command read line $MUSTER_ARRAY_INDEX itself", path, units.FormatSize(resolved.MaxArrayArgs)))
	}
	// A byte-order mark picks the encoding. Without one, the bytes reach the command as they are.
	decoded, _, err := transform.String(unicode.BOMOverride(transform.Nop), string(text))
	if err != nil {
		return refuse(fmt.Errorf("%s: %w", path, err))
	}
	// DOS ends a file with Ctrl-Z. In a file that was joined from others, any line may start with a byte-order mark.
	decoded = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(strings.TrimSuffix(decoded, "\x1a"))
	spec.ArrayArgsFile, spec.ArrayArgs = "", nil
	for number, line := range strings.Split(decoded, "\n") {
		line = strings.TrimSpace(strings.TrimPrefix(line, "\ufeff"))
		if line == "" || line[0] == '#' {
			continue
		}
		words, err := splitWords(line)
		if err != nil {
			return refuse(fmt.Errorf("%s:%d: %w", path, number+1, err))
		}
		spec.ArrayArgs = append(spec.ArrayArgs, words)
	}
	if spec.ArrayArgs == nil {
		return refuse(fmt.Errorf("%s has no lines of arguments", path))
	}
	return nil
}

// splitWords follows a shell's rules for quotes and backslashes, and expands nothing.
func splitWords(line string) (words []string, _ error) {
	var word []byte
	var quote byte
	inWord := false
	for i := 0; i < len(line); i++ {
		switch c := line[i]; {
		case quote == 0 && (c == ' ' || c == '\t'):
			if inWord {
				words = append(words, string(word))
			}
			word, inWord = word[:0], false
			continue
		case quote == 0 && (c == '\'' || c == '"'):
			quote = c
		case quote != 0 && c == quote:
			quote = 0
		case c == '\\' && i+1 == len(line) && quote == 0:
			return nil, errors.New("the line ends in a backslash; each line is one element, so put all its arguments on one line")
		case c == '\\' && i+1 < len(line) && (quote == 0 || quote == '"' && strings.IndexByte("\"\\$`", line[i+1]) >= 0):
			i++
			word = append(word, line[i])
		default:
			word = append(word, c)
		}
		inWord = true
	}
	if quote != 0 {
		return nil, errors.New("a quote is not closed")
	}
	if inWord {
		words = append(words, string(word))
	}
	return words, nil
}
