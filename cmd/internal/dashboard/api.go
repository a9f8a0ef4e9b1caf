package dashboard

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/muster-gpu/muster/client"
	"github.com/muster-gpu/muster/cmd/internal/plot"
	"github.com/muster-gpu/muster/cmd/internal/version"
	"github.com/muster-gpu/muster/job"
)

const defaultPageSize = 50

// routeAPI sets the routes that docs/monitoring.md promises.
func (d *Dashboard) routeAPI(mux *http.ServeMux) {
	nodes := &nodeRoutes{turn: newTurn()}
	mux.Handle("POST /api/v1/session", endpoint(d.logIn))
	mux.Handle("GET /api/v1/session", d.loggedIn(showSession))
	mux.Handle("GET /api/v1/nodes", ask(d, nodes.list))
	mux.Handle("POST /api/v1/nodes/{name}/drain", ask(d, nodes.drain))
	mux.Handle("POST /api/v1/nodes/{name}/undrain", ask(d, nodes.undrain))
	mux.Handle("GET /api/v1/jobs", ask(d, listJobs))
	mux.Handle("GET /api/v1/jobs/{id}", ask(d, showJob))
	mux.Handle("POST /api/v1/jobs/{id}/cancel", ask(d, cancelJob))
	mux.Handle("GET /api/v1/jobs/{id}/report", ask(d, showReport))
	mux.Handle("GET /api/v1/jobs/{id}/logs", d.loggedIn(d.streamLog))
	mux.Handle("/api/", d.loggedIn(func(_ http.ResponseWriter, r *http.Request, _ identity) error {
		return refusal(http.StatusNotFound, "there is no route %s %s", r.Method, r.URL.Path)
	}))
}

func (d *Dashboard) logIn(w http.ResponseWriter, r *http.Request) error {
	request, err := readJSON[struct {
		Ticket string `json:"ticket"`
	}](r)
	if err != nil {
		return err
	}
	session, ok := d.logins.redeem(request.Ticket, time.Now())
	if !ok {
		return refusal(http.StatusUnauthorized, "this link has been used, or is too old")
	}
	writeJSON(w, r, http.StatusOK, map[string]string{"session": session})
	return nil
}

func showSession(w http.ResponseWriter, r *http.Request, who identity) error {
	writeJSON(w, r, http.StatusOK, struct {
		identity
		Version string `json:"version"`
	}{who, version.String()})
	return nil
}

func listJobs(ctx context.Context, c *client.Client, r *http.Request) (*job.Page, error) {
	values := r.URL.Query()
	query := job.Query{
		State: job.State(values.Get("state")), Kind: job.Kind(values.Get("kind")),
		Search: values.Get("search"), Array: values.Get("array"), Node: values.Get("node"),
	}
	var err error
	if query.Offset, err = count(values, "offset", 0); err != nil {
		return nil, err
	}
	if query.Limit, err = count(values, "limit", defaultPageSize); err != nil {
		return nil, err
	}
	return c.Browse(ctx, query)
}

// count reads a parameter that is a whole number.
func count(values url.Values, name string, otherwise int) (int, error) {
	if values.Get(name) == "" {
		return otherwise, nil
	}
	n, err := strconv.ParseUint(values.Get(name), 10, 31)
	if err != nil {
		return 0, refusal(http.StatusBadRequest, "%s is %q, and must be a whole number", name, values.Get(name))
	}
	return int(n), nil
}

type jobAnswer struct {
	Now time.Time   `json:"now"`
	Job *job.Status `json:"job"`
}

func showJob(ctx context.Context, c *client.Client, r *http.Request) (jobAnswer, error) {
	status, err := findJob(ctx, c, r)
	return jobAnswer{c.Now(), status}, err
}

func findJob(ctx context.Context, c *client.Client, r *http.Request) (*job.Status, error) {
	status, err := c.Status(ctx, r.PathValue("id"))
	return status, unknownName(err)
}

// unknownName is for requests that can be wrong only in the name that their path gives.
func unknownName(err error) error {
	if statusOf(err) == http.StatusBadRequest {
		return refusal(http.StatusNotFound, "%v", err)
	}
	return err
}

func cancelJob(ctx context.Context, c *client.Client, r *http.Request) (answer jobAnswer, _ error) {
	request, err := readJSON[struct {
		Force bool `json:"force"`
		Kill  bool `json:"kill"`
	}](r)
	if err == nil {
		_, err = findJob(ctx, c, r)
	}
	if err == nil {
		answer.Job, err = c.Cancel(ctx, r.PathValue("id"), client.CancelOptions{Force: request.Force, Kill: request.Kill})
	}
	answer.Now = c.Now()
	return answer, err
}

type reportAnswer struct {
	Report *job.BenchReport `json:"report"`
	// Findings name what is slow, in words.
	Findings []string `json:"findings"`
	Figures  []figure `json:"figures"`
}

type figure struct {
	Title string `json:"title"`
	SVG   string `json:"svg"`
}

func showReport(ctx context.Context, c *client.Client, r *http.Request) (*reportAnswer, error) {
	status, err := findJob(ctx, c, r)
	if err != nil {
		return nil, err
	}
	if status.Kind != job.BenchJob || status.State != job.Succeeded {
		return nil, refusal(http.StatusNotFound, "job %s is not a benchmark that has succeeded", status.ID)
	}
	report, err := c.BenchReport(ctx, status.ID)
	if err != nil {
		return nil, fmt.Errorf("read the report of job %s: %w", status.ID, err)
	}
	answer := &reportAnswer{Report: report, Findings: []string{}, Figures: []figure{}}
	for _, drawn := range plot.Figures(report, nil) {
		answer.Figures = append(answer.Figures, figure{drawn.Title, string(drawn.SVG)})
	}
	if report.Links != nil {
		for _, slow := range report.Links.Slow {
			answer.Findings = append(answer.Findings, slow.String())
		}
	}
	return answer, nil
}
