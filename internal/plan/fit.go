package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/muster-gpu/muster/internal/bytesize"
)

const (
	// alignment is the most that a device rounds an allocation up by.
	alignment = 512
	// Three slots let one chunk upload and one download while a third is computed.
	maxSlots = 3
	// maxChunk is enough to hide the cost of starting a copy; more would only delay the first launch.
	maxChunk = 32 << 20
	// usefulChunks is the room below which streaming is mostly overhead.
	usefulChunks = maxSlots << 20
)

// Fit says how a rank's arrays fit its budget.
type Fit struct {
	// ChunkRows has the shards that stream, with the rows in one chunk. Shards of equal rows have equal chunks.
	ChunkRows map[*Array]int64
	// Slots is how many chunks of each the device holds.
	Slots int
}

// needs is a rank's demand for memory.
type needs struct {
	bytes      map[*Array]int64 // of each array when resident
	fixed      []*Array
	streamable []*Array // smallest first
}

func aligned(bytes int64) int64 { return (bytes + alignment - 1) / alignment * alignment }

func (l *Layout) needs(rank int) needs {
	n := needs{bytes: map[*Array]int64{}}
	for _, a := range l.Arrays {
		if a.state != shaped || l.Size == 0 {
			continue
		}
		n.bytes[a] = aligned(l.Held(a, rank).Rows * a.RowBytes())
		if a.Shard && a.resident == "" && n.bytes[a] > aligned(a.RowBytes()) {
			n.streamable = append(n.streamable, a)
		} else {
			n.fixed = append(n.fixed, a)
		}
	}
	slices.SortStableFunc(n.streamable, func(a, b *Array) int { return cmp.Compare(n.bytes[a], n.bytes[b]) })
	return n
}

func (n needs) resident(arrays []*Array) (bytes int64) {
	for _, a := range arrays {
		bytes += n.bytes[a]
	}
	return bytes
}

func oneRowEach(arrays []*Array) (bytes int64) {
	for _, a := range arrays {
		bytes += aligned(a.RowBytes())
	}
	return bytes
}

func (n needs) least() int64 { return n.resident(n.fixed) + oneRowEach(n.streamable) }

// Fit decides which of a rank's shards stream. Ranks need not decide alike.
func (l *Layout) Fit(rank int, budget int64) (Fit, error) {
	n := l.needs(rank)
	if n.least() > budget {
		return Fit{}, n.refuse(budget)
	}
	free, streamed := budget-n.resident(n.fixed), n.streamable
	if n.resident(streamed) <= free {
		return Fit{}, nil
	}
	// Small shards stay on the device, as long as that leaves the others room to stream well.
	room := min(free/2, maxSlots*maxChunk)
	for free-n.bytes[streamed[0]] >= max(room, oneRowEach(streamed[1:])) {
		free, streamed = free-n.bytes[streamed[0]], streamed[1:]
	}
	slots := min(free/oneRowEach(streamed), maxSlots)
	spare := free/slots - oneRowEach(streamed)

	groups := map[int64][]*Array{}
	for _, a := range streamed {
		groups[a.Shape.Rows()] = append(groups[a.Shape.Rows()], a)
	}
	fit := Fit{ChunkRows: map[*Array]int64{}, Slots: int(slots)}
	for _, group := range groups {
		var rowBytes int64
		for _, a := range group {
			rowBytes += a.RowBytes()
		}
		share := min(spare/int64(len(groups)), maxChunk) - alignment*int64(len(group))
		rows := 1 + max(share, 0)/rowBytes
		// A resident shard's chunk then starts aligned, as kernels with vector loads expect.
		if rows > 16 {
			rows -= rows % 16
		}
		for _, a := range group {
			fit.ChunkRows[a] = min(rows, l.Held(a, rank).Rows)
		}
	}
	return fit, nil
}

func (n needs) refuse(budget int64) error {
	var terms []string
	for _, a := range n.fixed {
		why := ""
		if !a.Shard {
			why = " (whole on every rank)"
		} else if a.resident != "" {
			why = fmt.Sprintf(" (cannot stream: %s)", a.resident)
		}
		terms = append(terms, fmt.Sprintf("%s for %s%s", bytesize.Format(n.bytes[a]), a.Name, why))
	}
	for _, a := range n.streamable {
		terms = append(terms, fmt.Sprintf("%s for one row of %s", bytesize.Format(aligned(a.RowBytes())), a.Name))
	}
	return fmt.Errorf("the arrays need at least %s = %s, over a rank's budget of %s",
		bytesize.Format(n.least()), strings.Join(terms, " + "), bytesize.Format(budget))
}
