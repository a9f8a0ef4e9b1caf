package dashboard

import (
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/muster-gpu/muster/client"
	"github.com/muster-gpu/muster/job"
)

const (
	// answerTimeout is short, so that the page can soon say that its figures are old.
	answerTimeout = 5 * time.Second
	maxBody       = 16 << 10
	// compressAbove spares small answers the cost.
	compressAbove = 8 << 10
)

// refusalError is an error with an HTTP status.
type refusalError struct {
	status  int
	message string
}

func (e *refusalError) Error() string { return e.message }

func refusal(status int, format string, args ...any) error {
	return &refusalError{status, fmt.Sprintf(format, args...)}
}

func statusOf(err error) int {
	if refused, ok := errors.AsType[*refusalError](err); ok {
		return refused.status
	}
	if _, invalid := errors.AsType[*job.InvalidError](err); invalid {
		return http.StatusBadRequest
	}
	return http.StatusInternalServerError
}

// endpoint is a handler whose error, which comes before any other answer, is sent as JSON.
type endpoint func(http.ResponseWriter, *http.Request) error

func (e endpoint) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if err := e(w, r); err != nil {
		if statusOf(err) == http.StatusUnauthorized {
			w.Header().Set("WWW-Authenticate", "Bearer")
		}
		writeJSON(w, r, statusOf(err), map[string]string{"error": err.Error()})
	}
}

func (d *Dashboard) loggedIn(serve func(http.ResponseWriter, *http.Request, identity) error) endpoint {
	return func(w http.ResponseWriter, r *http.Request) error {
		session, _ := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
		who, ok := d.logins.verify(session, time.Now())
		if !ok {
			return refusal(http.StatusUnauthorized, "not logged in; `muster dashboard` prints a link that logs in")
		}
		vouchFor(r)
		return serve(w, r, who)
	}
}

// ask makes a route of a question to the cluster, which is put in the name of whoever is logged in.
func ask[A any](d *Dashboard, question func(context.Context, *client.Client, *http.Request) (A, error)) endpoint {
	return d.loggedIn(func(w http.ResponseWriter, r *http.Request, who identity) error {
		answer, err := put(d, r, who, question)
		if err == nil {
			writeJSON(w, r, http.StatusOK, answer)
		}
		return err
	})
}

func put[A any](d *Dashboard, r *http.Request, who identity, question func(context.Context, *client.Client, *http.Request) (A, error)) (answer A, _ error) {
	ctx, cancel := context.WithTimeoutCause(r.Context(), answerTimeout, refusal(http.StatusServiceUnavailable, "no coordinator leads the cluster just now"))
	defer cancel()
	c, err := d.connect(ctx)
	if err != nil {
		return answer, err
	}
	return question(ctx, c.As(who.User), r)
}

// readJSON takes an empty body for an empty object.
func readJSON[T any](r *http.Request) (value T, _ error) {
	decoder := json.NewDecoder(http.MaxBytesReader(nil, r.Body, maxBody))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&value); err != nil && !errors.Is(err, io.EOF) {
		return value, refusal(http.StatusBadRequest, "read the request: %v", err)
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return value, refusal(http.StatusBadRequest, "read the request: something follows its object")
	}
	return value, nil
}

var compressors = sync.Pool{New: func() any {
	compressor, _ := gzip.NewWriterLevel(nil, gzip.BestSpeed) // the level is valid
	return compressor
}}

// writeJSON ignores a failure to write, which means that the browser has gone.
func writeJSON[T any](w http.ResponseWriter, r *http.Request, status int, value T) {
	data, err := json.Marshal(value)
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	out := io.Writer(w)
	if len(data) > compressAbove && strings.Contains(r.Header.Get("Accept-Encoding"), "gzip") {
		w.Header().Set("Content-Encoding", "gzip")
		compressor := compressors.Get().(*gzip.Writer)
		defer compressors.Put(compressor)
		compressor.Reset(w)
		defer compressor.Close()
		out = compressor
	}
	w.WriteHeader(status)
	_, _ = out.Write(append(data, '\n'))
}
