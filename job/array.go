package job

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

const (
	maxElements = 100_000
	maxIndex    = 1 << 30
)

// Array makes a command run once for each of a range of indexes. Each run is an element:
// a job of its own, whose id is the array's, a dot and the index.
type Array struct {
	First int `json:"first"`
	// Count may be 0, for one element for each of Spec.ArrayArgs, from index 1.
	Count int `json:"count"`
	// Limit is how many elements may run at once, or 0 for any number.
	Limit int `json:"limit"`
}

// ArrayStatus counts an array's elements by their state.
type ArrayStatus struct {
	Array
	Queued    int `json:"queued"`
	Running   int `json:"running"`
	Succeeded int `json:"succeeded"`
	Failed    int `json:"failed"`
	Cancelled int `json:"cancelled"`
}

// Elements returns the job's array with its range filled in, or nil if the job is none.
// It does not read ArrayArgsFile.
func (s *Spec) Elements() *Array {
	if s.Array == nil && s.ArrayArgs == nil && s.ArrayArgsFile == "" {
		return nil
	}
	var array Array
	if s.Array != nil {
		array = *s.Array
	}
	if array.Count == 0 {
		array.First, array.Count = 1, len(s.ArrayArgs)
	}
	return &array
}

func setArray(s *Spec, text string) error {
	indexes, limit, limited := strings.Cut(text, "%")
	array := &Array{}
	if limited {
		if err := setCount(&array.Limit, limit, 1); err != nil {
			return fmt.Errorf("after %%, %w", err)
		}
	}
	if indexes != "" || !limited {
		from, to, _ := strings.Cut(indexes, "-")
		first, errFirst := strconv.ParseUint(from, 10, 30)
		last, errLast := strconv.ParseUint(to, 10, 30)
		if errFirst != nil || errLast != nil || last < first {
			return fmt.Errorf("%q is not a range of indexes; write one like 1-100, or 1-100%%8 for at most 8 at once", text)
		}
		array.First, array.Count = int(first), int(last-first+1)
	}
	s.Array = array
	return nil
}

func (s *Spec) checkArray() error {
	array := s.Elements()
	switch {
	case array == nil:
		return nil
	case len(s.Command) == 0:
		return errors.New("--array and --array-args are for commands")
	case s.PTY:
		return errors.New("an array has no one rank 0 to give a terminal to; leave out --pty")
	case array.First < 0 || array.First > maxIndex || array.Count < 0 || array.Limit < 0:
		return fmt.Errorf("an array's indexes are from 0 to %d, and its limit is not negative", maxIndex)
	case array.Count > maxElements:
		return fmt.Errorf("the array has %d elements; the limit is %d", array.Count, maxElements)
	case array.Count == 0 && s.ArrayArgsFile == "":
		return errors.New("the array has no elements; give it a range, as in --array 1-100%8, or --array-args")
	case len(s.ArrayArgs) > 0 && len(s.ArrayArgs) != array.Count:
		return fmt.Errorf("--array has %d elements, and --array-args has lines for %d", array.Count, len(s.ArrayArgs))
	case slices.ContainsFunc(s.ArrayArgs, func(args []string) bool { return strings.ContainsRune(strings.Join(args, ""), 0) }):
		return errors.New("a line of --array-args holds a NUL byte")
	}
	return nil
}
