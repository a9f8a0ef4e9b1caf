package cli

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"iter"
	"maps"
	"os"
	"slices"

	"golang.org/x/term"

	"github.com/muster-gpu/muster/client"
	"github.com/muster-gpu/muster/job"
)

const (
	// maxLine bounds what is held back of a line that never ends. Past it, the line is broken.
	maxLine = 64 << 20
	// maxPrompt is the longest unfinished line that a terminal is shown. A longer one might wrap, and could not be taken back.
	maxPrompt = 72
	eraseLine = "\r\x1b[K"
)

// outputPrinter shows ranks' output as "[RANK] line", and never mixes two lines.
// With one rank it passes the bytes on as they are.
//
// A line that is not finished is held back, unless it redraws a progress bar, or may be a prompt on a
// terminal. Those are shown at once, and shown again whole if another rank's line comes in between.
type outputPrinter struct {
	stdout, stderr io.Writer
	screen         bool // both are a terminal
	bare           bool // pass every rank's bytes on
	bareRankZero   bool
	array          bool // name the element in the prefix
	newAttempt     func(client.Output)

	attempts map[string]int         // by job
	lines    map[streamID]*openLine // of the streams that are in the middle of one
	showing  map[bool]*openLine     // the unfinished line that each destination ends with
}

type streamID struct {
	job    string
	prefix string
	stderr bool
}

type openLine struct {
	id      streamID
	text    []byte
	shown   int  // how much of text its destination ends with
	afterCR bool // the line before ended in a carriage return
}

func newOutputPrinter(stdout, stderr io.Writer, status *job.Status) *outputPrinter {
	return &outputPrinter{
		stdout: stdout, stderr: stderr, screen: isTerminal(stdout) && isTerminal(stderr),
		bare: status.Kind == job.BenchJob, array: status.Array != nil, newAttempt: func(client.Output) {},
		attempts: map[string]int{}, lines: map[streamID]*openLine{}, showing: map[bool]*openLine{},
	}
}

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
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
	case p.bare || p.bareRankZero && output.Rank == 0 || !p.array && output.Size == 1:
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
		p.newAttempt(output)
	}
	id := streamID{output.Job, p.prefixOf(output), output.Stderr}
	if id.prefix == "" {
		return p.write(id, output.Data)
	}
	return p.printLines(id, output.Data)
}

func (p *outputPrinter) printLines(id streamID, data []byte) error {
	line, destination := cmp.Or(p.lines[id], &openLine{id: id}), id.stderr && !p.screen
	out := line.take(data)
	if len(line.text) > line.shown && (line.afterCR || p.screen && len(line.text) <= maxPrompt) {
		out = line.show(out)
	}
	if p.lines[id] = line; len(line.text) == 0 && !line.afterCR {
		delete(p.lines, id)
	}
	if len(out) == 0 {
		return nil
	}
	if other := p.showing[destination]; other != nil && other != line && other.shown > 0 {
		other.shown = 0
		if p.screen {
			out = append([]byte(eraseLine), out...)
		} else {
			out = append([]byte("\r"), out...)
		}
	}
	p.showing[destination] = line
	return p.write(id, out)
}

// show adds to out what has not been shown of the line.
func (l *openLine) show(out []byte) []byte {
	if l.shown == 0 {
		out = append(out, l.id.prefix...)
	}
	out = append(out, l.text[l.shown:]...)
	l.shown = len(l.text)
	return out
}

// take returns the lines that data completes. A carriage return ends one too.
func (l *openLine) take(data []byte) (out []byte) {
	for len(data) > 0 {
		end := bytes.IndexAny(data, "\r\n")
		if end < 0 {
			l.text = append(l.text, data...)
			break
		}
		l.text = append(l.text, data[:end]...)
		if secondOfCRLF := l.afterCR && len(l.text) == 0 && data[end] == '\n'; !secondOfCRLF {
			out = l.show(out)
		}
		out = append(out, data[end])
		l.text, l.shown, l.afterCR, data = l.text[:0], 0, data[end] == '\r', data[end+1:]
	}
	if len(l.text) > maxLine {
		out = append(out, l.take([]byte("\n"))...)
	}
	return out
}

// flush ends the lines that the ranks of a job left open, or with no job named, of any.
func (p *outputPrinter) flush(jobID string) error {
	for _, id := range slices.SortedFunc(maps.Keys(p.lines), func(a, b streamID) int { return cmp.Compare(a.prefix, b.prefix) }) {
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
