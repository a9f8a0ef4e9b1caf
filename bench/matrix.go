package bench

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/muster-gpu/muster/job"
)

const (
	// mostColumns is the widest matrix that is printed. A larger cluster gets a line for each node.
	mostColumns = 16
	// Columns are headed by numbers once the nodes' names together are longer than this.
	longestHeading = 64
	mostSlowNamed  = 20
)

func writeLinksHeader(w io.Writer, r *job.BenchReport) {
	fmt.Fprintf(w, "# links  nodes: %d  path: %s\n", len(r.Nodes), r.Path)
}

func writeLinks(w io.Writer, r *job.BenchReport) {
	var text strings.Builder // A log takes each write as a message, and tabwriter makes one for each cell.
	for _, measure := range []job.LinkMeasure{job.Bandwidth, job.Latency} {
		v := judge(r.Links.Of(measure), measure)
		columns := tabwriter.NewWriter(&text, 0, 0, 2, ' ', tabwriter.AlignRight)
		if len(r.Nodes) <= mostColumns {
			fmt.Fprintf(&text, "\n%s in %s, from each row's node to each column's\n", measure, measure.Unit())
			v.writeMatrix(columns, r.Nodes)
		} else {
			fmt.Fprintf(&text, "\n%s in %s; --json and --report have every pair\n", measure, measure.Unit())
			v.writeSummary(columns, r.Nodes)
		}
		_ = columns.Flush() // It writes to memory.
	}
	text.WriteString("\n")
	slow := r.Links.Slow
	for _, found := range slow[:min(len(slow), mostSlowNamed)] {
		fmt.Fprintln(&text, found)
	}
	switch {
	case len(slow) > mostSlowNamed:
		fmt.Fprintf(&text, "and %d more, which --json lists\n", len(slow)-mostSlowNamed)
	case len(slow) == 0 && len(r.Nodes) == 2:
		text.WriteString("the two ways are alike; it takes a third node to judge the link itself\n")
	case len(slow) == 0:
		text.WriteString("no node or link stands out\n")
	}
	fmt.Fprint(w, text.String())
}

// cell stars a slow figure.
func (v *verdict) cell(figure float64) string {
	text := strconv.FormatFloat(figure, 'f', -1, 64) + "\t"
	if v.slow(figure) {
		return "*" + text
	}
	return text
}

func (v *verdict) writeMatrix(w io.Writer, nodes []string) {
	headings, labels := slices.Clone(nodes), slices.Clone(nodes)
	if len(strings.Join(nodes, "")) > longestHeading {
		for i := range nodes {
			headings[i], labels[i] = fmt.Sprintf("#%d", i), fmt.Sprintf("%s #%d", nodes[i], i)
		}
	}
	fmt.Fprintf(w, "\t%s\t\n", strings.Join(headings, "\t"))
	for from, row := range v.figures {
		fmt.Fprint(w, labels[from], "\t")
		for to, figure := range row {
			if to == from {
				fmt.Fprint(w, "-\t")
			} else {
				fmt.Fprint(w, v.cell(figure))
			}
		}
		fmt.Fprintln(w)
	}
}

func (v *verdict) writeSummary(w io.Writer, nodes []string) {
	fmt.Fprintln(w, "\tmedian out\tworst out\tmedian in\tworst in\t")
	for node, name := range nodes {
		fmt.Fprint(w, name, "\t")
		for _, sending := range []bool{true, false} {
			links := v.ranked(v.linksOf(node, sending, nil))
			fmt.Fprint(w, v.cell(v.median(links)), v.cell(links[len(links)-1]))
		}
		fmt.Fprintln(w)
	}
}
