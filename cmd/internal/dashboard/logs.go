package dashboard

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/muster-gpu/muster/client"
)

const (
	maxStreams = 64
	// A browser gets at most maxBacklog in each flushInterval: the newest output, however fast a job writes or slowly it reads.
	flushInterval = 200 * time.Millisecond
	maxBacklog    = 256 << 10
	// eventCost is what an event counts for beside its text.
	eventCost = 64
	// heartbeat keeps proxies from ending a quiet stream, and finds a browser that has gone.
	heartbeat = 15 * time.Second
	anyNumber = -1
)

// logEvent is one line of a log's stream. Exactly one of its fields is set, or none for a heartbeat.
type logEvent struct {
	Output  *logOutput `json:"output,omitempty"`
	Skipped int        `json:"skipped,omitempty"` // bytes
	End     bool       `json:"end,omitempty"`
	Error   string     `json:"error,omitempty"`
}

type logOutput struct {
	logSource
	Text string `json:"text"`
}

type logSource struct {
	Job     string `json:"job"`
	Attempt int    `json:"attempt"`
	Rank    int    `json:"rank"`
	Stderr  bool   `json:"stderr"`
}

// backlog holds the output that has yet to be sent.
type backlog struct {
	mu      sync.Mutex
	events  []logEvent
	size    int
	skipped int
	// unfinished holds the start of a character whose end is in its source's next output.
	unfinished map[logSource][]byte
}

func (b *backlog) add(output client.Output) {
	b.mu.Lock()
	defer b.mu.Unlock()
	source := logSource{output.Job, output.Attempt, output.Rank, output.Stderr}
	data := slices.Concat(b.unfinished[source], output.Data)
	delete(b.unfinished, source)
	for start := len(data) - 1; start >= max(len(data)-utf8.UTFMax, 0); start-- {
		if utf8.RuneStart(data[start]) {
			if !utf8.FullRune(data[start:]) {
				data, b.unfinished[source] = data[:start], slices.Clone(data[start:])
			}
			break
		}
	}
	b.events, b.size = append(b.events, logEvent{Output: &logOutput{source, string(data)}}), b.size+len(data)+eventCost
	for b.size > maxBacklog && len(b.events) > 1 {
		dropped := len(b.events[0].Output.Text)
		b.events, b.size, b.skipped = b.events[1:], b.size-dropped-eventCost, b.skipped+dropped
	}
}

func (b *backlog) take() (events []logEvent) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.skipped > 0 {
		events = append(events, logEvent{Skipped: b.skipped})
	}
	events = append(events, b.events...)
	b.events, b.size, b.skipped = nil, 0, 0
	return events
}

// streamLog sends a job's output as lines of JSON, until the job has ended.
func (d *Dashboard) streamLog(w http.ResponseWriter, r *http.Request, who identity) error {
	rank, err := count(r.URL.Query(), "rank", anyNumber)
	if err != nil {
		return err
	}
	attempt, err := count(r.URL.Query(), "attempt", anyNumber)
	if err != nil {
		return err
	}
	c, err := put(d, r, who, func(ctx context.Context, c *client.Client, r *http.Request) (*client.Client, error) {
		_, err := findJob(ctx, c, r)
		return c, err
	})
	if err != nil {
		return err
	}
	select {
	case d.streams <- struct{}{}:
		defer func() { <-d.streams }()
	default:
		return refusal(http.StatusServiceUnavailable, "%d logs are being followed already; close some pages, or use `muster logs`", maxStreams)
	}

	ctx, cancel := context.WithDeadline(r.Context(), who.Expires)
	pending, last := &backlog{unfinished: map[logSource][]byte{}}, make(chan logEvent, 1)
	var reading sync.WaitGroup
	defer reading.Wait()
	defer cancel()
	reading.Go(func() {
		for output, err := range c.Follow(ctx, r.PathValue("id")) {
			if err != nil {
				last <- logEvent{Error: err.Error()}
				return
			}
			if (rank == anyNumber || rank == output.Rank) && (attempt == anyNumber || attempt == output.Attempt) {
				pending.add(output)
			}
		}
		last <- logEvent{End: true}
	})
	w.Header().Set("Content-Type", "application/x-ndjson")
	w.Header().Set("X-Accel-Buffering", "no") // or nginx holds it back
	pending.sendUntil(w, last)
	return nil
}

// sendUntil returns after the last event, or once the browser takes no more.
func (b *backlog) sendUntil(w http.ResponseWriter, last <-chan logEvent) {
	ticker := time.NewTicker(flushInterval)
	defer ticker.Stop()
	for sent := (time.Time{}); ; {
		select {
		case event := <-last:
			_ = send(w, append(b.take(), event)) // there is nothing after it either way
			return
		case <-ticker.C:
		}
		events := b.take()
		if len(events) == 0 {
			if time.Since(sent) < heartbeat {
				continue
			}
			events = []logEvent{{}}
		}
		if sent = time.Now(); send(w, events) != nil {
			return
		}
	}
}

func send(w http.ResponseWriter, events []logEvent) error {
	control, encoder := http.NewResponseController(w), json.NewEncoder(w)
	if err := control.SetWriteDeadline(time.Now().Add(writeTimeout)); err != nil {
		return err
	}
	for _, event := range events {
		if err := encoder.Encode(event); err != nil {
			return err
		}
	}
	return control.Flush()
}
