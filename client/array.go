package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/muster-gpu/muster/internal/bytesize"
	"github.com/muster-gpu/muster/internal/wire"
	"github.com/muster-gpu/muster/job"
)

// Elements lists all the elements of an array, by index.
func (c *Client) Elements(ctx context.Context, id string) ([]job.Status, error) {
	if err := checkID(id); err != nil {
		return nil, err
	}
	return c.list(ctx, wire.JobFilter{Ended: true, Array: id})
}

// readArrayArgs turns a spec's ArrayArgsFile into its ArrayArgs. Empty lines and comments make no element.
func readArrayArgs(spec *job.Spec) error {
	path := spec.ArrayArgsFile
	if path == "" {
		return nil
	}
	refuse := func(err error) error { return &job.InvalidError{Err: fmt.Errorf("--array-args: %w", err)} }
	file, err := os.Open(path)
	if err != nil {
		return refuse(err)
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, wire.MaxArrayArgs+1))
	if err != nil {
		return refuse(err)
	}
	if len(text) > wire.MaxArrayArgs {
		return refuse(fmt.Errorf("%s is over %s; split it, or have the command read line $MUSTER_ARRAY_INDEX itself", path, bytesize.Format(wire.MaxArrayArgs)))
	}
	spec.ArrayArgsFile, spec.ArrayArgs = "", nil
	for number, line := range strings.Split(string(text), "\n") {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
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
