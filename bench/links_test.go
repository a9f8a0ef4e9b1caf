package bench

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/muster-gpu/muster/collective"
	"github.com/muster-gpu/muster/job"
)

func TestRoundsPairEveryNodeOnceAndNoneTwiceAtATime(t *testing.T) {
	for nodes := 2; nodes <= 41; nodes++ {
		met := map[pair]bool{}
		all := rounds(nodes)
		for _, round := range all {
			busy := map[int]bool{}
			for _, p := range round {
				p = pair{min(p.a, p.b), max(p.a, p.b)}
				if p.a == p.b || p.a < 0 || p.b >= nodes || busy[p.a] || busy[p.b] || met[p] {
					t.Fatalf("%d nodes: %v in %v", nodes, p, all)
				}
				busy[p.a], busy[p.b], met[p] = true, true, true
			}
		}
		if len(met) != nodes*(nodes-1)/2 || len(all) > nodes {
			t.Errorf("%d nodes make %d pairs in %d rounds", nodes, len(met), len(all))
		}
	}
}

func TestOneRankSpeaksForEachNode(t *testing.T) {
	var report *job.BenchReport
	var table strings.Builder
	err := collective.RunLocal(t.Context(), 5, "cpu", func(ctx context.Context, comm *collective.Comm) error {
		mine, err := runOn(ctx, []string{"c", "c", "a", "b", "b"}[comm.Rank()], comm, quick(job.BenchLinks), &table)
		if comm.Rank() == 0 {
			report = mine
		}
		return err
	})
	if err == nil {
		err = report.Validate()
	}
	if err != nil || !slices.Equal(report.Nodes, []string{"c", "a", "b"}) || Table(report) != table.String() {
		t.Fatalf("%v: %+v\n%s", err, report, &table)
	}
	if _, _, err := run(t, 2, "cpu", quick(job.BenchLinks)); err == nil || !strings.Contains(err.Error(), "2 or more nodes") {
		t.Errorf("with no nodes: %v", err)
	}
}

// evenLinks has the same figures for every link.
func evenLinks(nodes ...string) *job.BenchReport {
	links := &job.Links{Size: 1 << 20}
	for from := range nodes {
		links.Latency = append(links.Latency, slices.Repeat([]float64{20}, len(nodes)))
		links.Bandwidth = append(links.Bandwidth, slices.Repeat([]float64{12.5}, len(nodes)))
		links.Latency[from][from], links.Bandwidth[from][from] = 0, 0
	}
	return &job.BenchReport{Collective: job.BenchLinks, Backend: "tcp", Path: "tcp", Ranks: len(nodes), Nodes: nodes, Links: links}
}

func TestTheMatrixStarsSlowLinksAtAnySize(t *testing.T) {
	for count, want := range map[int]string{3: "node-1 *1.25 - 12.5", 12: "node-1 #1 *1.25 - 12.5", 200: "node-1 12.5 *1.25 12.5 12.5"} {
		var nodes []string
		for i := range count {
			nodes = append(nodes, fmt.Sprint("node-", i))
		}
		report := evenLinks(nodes...)
		report.Links.Bandwidth[1][0] = 1.25
		if table := Table(report); !strings.Contains(strings.Join(strings.Fields(table), " "), want) {
			t.Errorf("no %q in\n%s", want, table)
		}
	}
}
