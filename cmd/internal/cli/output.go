package cli

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"iter"
	"maps"
	"slices"

	"github.com/muster-gpu/muster/client"
	"github.com/muster-gpu/muster/job"
)

// maxLine bounds what is held back of a line that never ends. Past it, the line is broken.
const maxLine = 64 << 20

// outputPrinter shows ranks' output as "[RANK] line", and never mixes two lines.
// With one rank it passes the bytes on as they are.
type outputPrinter struct {
	stdout, stderr io.Writer
	bare           bool // pass every rank's bytes on
	terminal       bool // pass rank 0's bytes on
	array          bool // name the element in the prefix

	attempts map[string]int          // by job
	streams  map[streamID]*lineState // those in the middle of a line
}

type streamID struct {
	job    string
	prefix string
	stderr bool
}

type lineState struct {
	partial []byte
	afterCR bool
}

func newOutputPrinter(stdout, stderr io.Writer, status *job.Status) *outputPrinter {
	return &outputPrinter{
		stdout: stdout, stderr: stderr, bare: status.Kind == job.BenchJob, array: status.Array != nil,
		attempts: map[string]int{}, streams: map[streamID]*lineState{},
	}
}

func (p *outputPrinter) printAll(outputs iter.Seq2[client.Output, error]) error {
	for output, err := range outputs {
		if err == nil {
			err = p.print(output)
		}
		if err != nil {
			return cmp.Or(err, p.flush(""))
		}
	}
	return p.flush("")
}

func (p *outputPrinter) prefixOf(output client.Output) string {
	switch {
	case p.bare || p.terminal && output.Rank == 0 || !p.array && output.Size == 1:
		return ""
	case !p.array:
		return fmt.Sprintf("[%d] ", output.Rank)
	case output.Size == 1:
		return fmt.Sprintf("[%s] ", output.Job)
	}
	return fmt.Sprintf("[%s/%d] ", output.Job, output.Rank)
}

func (p *outputPrinter) print(output client.Output) error {
	if output.Attempt != p.attempts[output.Job] {
		if err := p.flush(output.Job); err != nil {
			return err
		}
		p.attempts[output.Job] = output.Attempt
	}
	id := streamID{output.Job, p.prefixOf(output), output.Stderr}
	if id.prefix == "" {
		return p.write(id, output.Data)
	}
	return p.printLines(id, output.Data)
}

func (p *outputPrinter) printLines(id streamID, data []byte) error {
	state := cmp.Or(p.streams[id], &lineState{})
	lines := state.take(data, id.prefix)
	if p.streams[id] = state; len(state.partial) == 0 && !state.afterCR {
		delete(p.streams, id)
	}
	return p.write(id, lines)
}

// take returns the lines that data completes, each behind prefix.
// A carriage return ends one too, so that a progress bar shows as it moves.
func (s *lineState) take(data []byte, prefix string) (lines []byte) {
	for len(data) > 0 {
		end := bytes.IndexAny(data, "\r\n")
		if end < 0 {
			s.partial, s.afterCR = append(s.partial, data...), false
			break
		}
		if secondOfCRLF := s.afterCR && end == 0 && data[0] == '\n'; !secondOfCRLF {
			lines = append(append(lines, prefix...), s.partial...)
		}
		lines = append(lines, data[:end+1]...)
		s.partial, s.afterCR, data = s.partial[:0], data[end] == '\r', data[end+1:]
	}
	if len(s.partial) > maxLine {
		lines = append(lines, s.take([]byte("\n"), prefix)...)
	}
	return lines
}

// flush ends the lines that the ranks of a job left open, or with no job named, of any.
func (p *outputPrinter) flush(jobID string) error {
	for _, id := range slices.SortedFunc(maps.Keys(p.streams), func(a, b streamID) int { return cmp.Compare(a.prefix, b.prefix) }) {
		if jobID != "" && id.job != jobID {
			continue
		}
		if err := p.printLines(id, []byte("\n")); err != nil {
			return err
		}
	}
	return nil
}

func (p *outputPrinter) write(id streamID, data []byte) (err error) {
	if id.stderr {
		_, err = p.stderr.Write(data)
	} else {
		_, err = p.stdout.Write(data)
	}
	return err
}
