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
)

// maxLine bounds what is held back of a line that never ends. Past it, the line is broken.
const maxLine = 64 << 20

// outputPrinter shows ranks' output as "[RANK] line", and never mixes two lines.
// With one rank, or when bare, it passes the bytes on as they are.
type outputPrinter struct {
	stdout, stderr io.Writer
	bare           bool

	attempt int
	streams map[streamID]*lineState
}

type streamID struct {
	rank   int
	stderr bool
}

type lineState struct {
	partial []byte
	afterCR bool
}

func newOutputPrinter(stdout, stderr io.Writer) *outputPrinter {
	return &outputPrinter{stdout: stdout, stderr: stderr, streams: map[streamID]*lineState{}}
}

func (p *outputPrinter) printAll(outputs iter.Seq2[client.Output, error]) error {
	for output, err := range outputs {
		if err == nil {
			err = p.print(output)
		}
		if err != nil {
			return cmp.Or(err, p.flush())
		}
	}
	return p.flush()
}

func (p *outputPrinter) print(output client.Output) error {
	if output.Attempt != p.attempt {
		if err := p.flush(); err != nil {
			return err
		}
		p.attempt = output.Attempt
	}
	id := streamID{output.Rank, output.Stderr}
	if p.bare || output.Size == 1 {
		return p.write(id, output.Data)
	}
	if p.streams[id] == nil {
		p.streams[id] = &lineState{}
	}
	return p.write(id, p.streams[id].take(output.Data, fmt.Sprintf("[%d] ", id.rank)))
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

// flush ends the lines that ranks left open.
func (p *outputPrinter) flush() error {
	for _, id := range slices.SortedFunc(maps.Keys(p.streams), func(a, b streamID) int { return a.rank - b.rank }) {
		if state := p.streams[id]; len(state.partial) > 0 || state.afterCR {
			if err := p.write(id, state.take([]byte("\n"), fmt.Sprintf("[%d] ", id.rank))); err != nil {
				return err
			}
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
