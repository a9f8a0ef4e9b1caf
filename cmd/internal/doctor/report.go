package doctor

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/muster-gpu/muster/job"
)

// maxOKRows is how many rows a check that has passed may take. Beyond it, one node's row stands for all.
const maxOKRows = 4

// levels puts what matters most last, where a terminal leaves it in view.
var levels = []job.Level{job.LevelOK, job.LevelSkip, job.LevelWarn, job.LevelFail}

// Report is all that was found.
type Report struct {
	// Scope is "cluster", or "host" if no node was checked.
	Scope string `json:"scope"`
	// OK says that no check failed. There may be warnings.
	OK       bool          `json:"ok"`
	Findings []job.Finding `json:"findings"`
	// Full is nil unless the full test was asked for.
	Full *Measurements `json:"full,omitempty"`
	// Nodes are those that were checked, for the page.
	Nodes []job.Node `json:"-"`
	// Named says that the user asked for those nodes by name.
	Named bool `json:"-"`
}

// NewReport starts a report with some findings.
func NewReport(scope string, findings []job.Finding) *Report {
	r := &Report{Scope: scope}
	r.Add(findings)
	return r
}

// Add takes in more findings. It keeps them in order of level, and then of check.
func (r *Report) Add(findings []job.Finding) {
	r.Findings = append(r.Findings, findings...)
	slices.SortStableFunc(r.Findings, func(a, b job.Finding) int {
		return cmp.Or(slices.Index(levels, a.Level)-slices.Index(levels, b.Level), slices.Index(checkOrder, a.Check)-slices.Index(checkOrder, b.Check))
	})
	r.OK = !slices.ContainsFunc(r.Findings, func(f job.Finding) bool { return f.Level == job.LevelFail })
}

// group is one finding that several nodes have.
type group struct {
	job.Finding
	nodes []string
}

// groups joins equal findings. If brief, it also joins the many ways in which nodes have passed a check of their hosts.
func (r *Report) groups(brief bool) (groups []group) {
	for rest := r.Findings; len(rest) > 0; {
		var run []group // of one level and check
		for first := rest[0]; len(rest) > 0 && rest[0].Level == first.Level && rest[0].Check == first.Check; rest = rest[1:] {
			at := slices.IndexFunc(run, func(g group) bool { return g.Detail == rest[0].Detail && g.Advice == rest[0].Advice })
			if at < 0 {
				at, run = len(run), append(run, group{Finding: rest[0]})
			}
			run[at].nodes = append(run[at].nodes, rest[0].Node)
		}
		if brief && run[0].Level == job.LevelOK && len(run) > maxOKRows && !slices.Contains(jobChecks, run[0].Check) {
			for _, other := range run[1:] {
				run[0].nodes = append(run[0].nodes, other.nodes...)
			}
			run[0].Detail = fmt.Sprintf("on %s: %s; --json has the others", run[0].Node, run[0].Detail)
			run = run[:1]
		}
		groups = append(groups, run...)
	}
	return groups
}

// Rows returns the report as a table with a heading. Nodes with the same finding share a row.
func (r *Report) Rows() [][]string {
	rows := [][]string{{"CHECK", "STATE", "NODES", "FINDING"}}
	for _, g := range r.groups(true) {
		nodes := listSome(g.nodes)
		if len(g.nodes) > 2 && (g.Level == job.LevelOK || g.Level == job.LevelSkip) {
			nodes = plural(len(g.nodes), "node")
		}
		rows = append(rows, []string{g.Check, string(g.Level), nodes, g.Detail})
		if g.Advice != "" {
			rows = append(rows, []string{" ", " ", " ", "fix: " + g.Advice})
		}
	}
	return rows
}

// untested reports whether a finding stands for something that was asked for and not done: a part of the full test, or the checks of a named node.
func (r *Report) untested(f job.Finding) bool {
	switch {
	case f.Level != job.LevelSkip:
		return false
	case f.Check == checkNode:
		return r.Full != nil || r.Named
	}
	return r.Full != nil && slices.Contains(jobChecks, f.Check)
}

// Flawless reports whether nothing failed, warned or went untested.
func (r *Report) Flawless() bool {
	return r.OK && !slices.ContainsFunc(r.Findings, func(f job.Finding) bool { return f.Level == job.LevelWarn || r.untested(f) })
}

// Summary counts what needs attention.
func (r *Report) Summary() string {
	counts, untested := map[job.Level]int{}, 0
	for _, finding := range r.Findings {
		counts[finding.Level]++
		if r.untested(finding) {
			untested++
		}
	}
	summary := "No fault was found."
	if counts[job.LevelFail]+counts[job.LevelWarn] > 0 {
		summary = fmt.Sprintf("%s, %s.", plural(counts[job.LevelFail], "failure"), plural(counts[job.LevelWarn], "warning"))
	}
	if untested > 0 {
		summary += fmt.Sprintf(" The test is incomplete: %s could not be made.", plural(untested, "check"))
	}
	return summary
}
