package cli

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/muster-gpu/muster/internal/bytesize"
	"github.com/muster-gpu/muster/job"
)

// The two lists of a frame.
const (
	topNodes = iota
	topJobs
)

const (
	// topChrome counts the lines that are not rows: the summary, the foot, and each list's gap and heading.
	topChrome = 6
	// topWide is the width from which there is room for every column.
	topWide = 110
)

// topWindow is how a view is shown. With no rows it is a plain frame of any height.
type topWindow struct {
	columns, rows int
	colour        bool
	onNodes       bool   // the keys scroll the nodes, and not the jobs
	first         [2]int // row of each list
	trouble       error
}

func (w *topWindow) press(key string) {
	first := &w.first[topJobs]
	if w.onNodes {
		first = &w.first[topNodes]
	}
	switch key {
	case "\t":
		w.onNodes = !w.onNodes
	case "j", "\x1b[B", "\x1bOB":
		*first++
	case "k", "\x1b[A", "\x1bOA":
		*first--
	case " ", "\x1b[6~":
		*first += max(w.rows/3, 1)
	case "\x1b[5~":
		*first -= max(w.rows/3, 1)
	}
}

// heights shares a window between the lists. Each gets half, and what the other does not need.
func (v *topView) heights(w *topWindow) [2]int {
	nodes, jobs := len(v.Nodes), len(v.Jobs)
	if w.rows == 0 {
		return [2]int{nodes, jobs}
	}
	room := max(w.rows-topChrome, 0)
	nodes = min(nodes, max(room/2, room-jobs))
	return [2]int{nodes, min(jobs, room-nodes)}
}

// clamp keeps the window from scrolling past either list's ends.
func (v *topView) clamp(w *topWindow) {
	heights := v.heights(w)
	for list, length := range [2]int{len(v.Nodes), len(v.Jobs)} {
		w.first[list] = max(min(w.first[list], length-heights[list]), 0)
	}
}

// frame returns lines that fit the window, and on a screen exactly fill it.
func (v *topView) frame(w topWindow) []string {
	line := func(style, text string) string {
		if w.columns > 0 {
			text = cut(text, w.columns)
		}
		if !w.colour || style == "" {
			return text
		}
		return "\x1b[" + style + "m" + text + "\x1b[m"
	}
	const bold, faint, red, yellow = "1", "2", "31", "33"
	styles := map[string]string{string(job.NodeDraining): yellow, string(job.NodeLost): red, string(job.NodeLeft): faint, string(job.Queued): faint}
	wide, heights := w.columns == 0 || w.columns >= topWide, v.heights(&w)
	lines := []string{line(bold, v.summary())}
	for list, rows := range [2][][]string{v.nodeRows(wide, w.rows > 0), v.jobRows(wide)} {
		rows = append(rows[:1], rows[1+w.first[list]:][:heights[list]]...)
		state := slices.Index(rows[0], "STATE")
		lines = append(lines, "")
		for i, text := range fitTable(rows, w.columns) {
			style := styles[rows[i][state]]
			if i == 0 {
				style = bold
			}
			lines = append(lines, line(style, text))
		}
	}
	live := v.Counts[job.Running] + v.Counts[job.Queued]
	if w.rows == 0 {
		if live > len(v.Jobs) {
			lines = append(lines, line("", fmt.Sprintf("%d more; `muster jobs` lists them all", live-len(v.Jobs))))
		}
		return lines
	}
	foot := line(faint, fmt.Sprintf("nodes %s, jobs %s   %s", span(w.first[topNodes], heights[topNodes], len(v.Nodes)), span(w.first[topJobs], heights[topJobs], live), w.help()))
	if w.trouble != nil {
		foot = line(red, "These figures are old: "+strings.Join(strings.Fields(printable(w.trouble.Error())), " "))
	}
	lines = append(lines, make([]string, w.rows)...)
	return append(lines[:w.rows-1], foot)
}

func span(first, shown, all int) string {
	if shown == all || shown == 0 {
		return strconv.Itoa(all)
	}
	return fmt.Sprintf("%d-%d of %d", first+1, first+shown, all)
}

func (w *topWindow) help() string {
	if w.onNodes {
		return "j k scroll nodes   Tab jobs   q quit"
	}
	return "j k scroll jobs   Tab nodes   q quit"
}

// gpuTally adds up some GPUs.
type gpuTally struct {
	count, held, measured, busy int
	used, total                 int64
	gauges                      string // a character for each
}

func (t *gpuTally) add(node *job.Node) {
	levels := []rune("▁▂▃▄▅▆▇█")
	for _, device := range node.Devices {
		if device.Kind != job.GPU || !node.State.Present() {
			continue
		}
		if t.count++; device.MemoryReserved > 0 {
			t.held++
		}
		gauge := '?'
		if load := device.Load; load != nil {
			t.used, t.total = t.used+load.MemoryUsed, t.total+load.MemoryTotal
			if load.Busy != nil {
				t.measured, t.busy = t.measured+1, t.busy+*load.Busy
				gauge = levels[min(max(*load.Busy, 0), 99)*len(levels)/100]
			}
		}
		if device.Unhealthy != "" {
			gauge = '!'
		}
		t.gauges += string(gauge)
	}
}

func (v *topView) summary() string {
	var gpus gpuTally
	ready := 0
	for i := range v.Nodes {
		if gpus.add(&v.Nodes[i]); v.Nodes[i].State == job.NodeReady {
			ready++
		}
	}
	text := fmt.Sprintf("%s  %d/%d nodes ready", v.Now.Local().Format(time.TimeOnly), ready, len(v.Nodes))
	if gpus.count > 0 {
		text += fmt.Sprintf("  %d/%d GPUs held", gpus.held, gpus.count)
	}
	if gpus.measured > 0 {
		text += fmt.Sprintf(", %d%% busy", gpus.busy/gpus.measured)
	}
	return text + fmt.Sprintf("  %d running  %d queued", v.Counts[job.Running], v.Counts[job.Queued])
}

func (v *topView) nodeRows(wide, gauges bool) [][]string {
	rows := [][]string{{"NODE", "STATE", "GPUS", "GPU BUSY", "GPU MEMORY", "SLOTS", "CPU BUSY", "MEMORY", "NOTES"}}
	anyGPU := false
	for i := range v.Nodes {
		node := &v.Nodes[i]
		var gpus gpuTally
		gpus.add(node)
		var held, gpuBusy, cpuBusy, memory string
		if gpus.count > 0 {
			held, anyGPU = fmt.Sprintf("%d/%d", gpus.held, gpus.count), true
		}
		if gpus.measured > 0 {
			if gpuBusy = fmt.Sprintf("%3d%%", gpus.busy/gpus.measured); gauges {
				gpuBusy += " " + gpus.gauges
			}
		}
		for _, device := range node.Devices {
			if load := device.Load; device.Kind == job.CPU && load != nil {
				if memory = usedOf(load.MemoryUsed, load.MemoryTotal); load.Busy != nil {
					cpuBusy = fmt.Sprintf("%3d%%", *load.Busy)
				}
			}
		}
		rows = append(rows, []string{
			node.Name, string(node.State), held, gpuBusy, usedOf(gpus.used, gpus.total),
			fmt.Sprintf("%d/%d", node.CPUsReserved, node.CPUs), cpuBusy, memory, node.Reason,
		})
	}
	switch {
	case !anyGPU:
		return withoutColumns(rows, "GPUS", "GPU BUSY", "GPU MEMORY")
	case !wide:
		return withoutColumns(rows, "GPU MEMORY", "MEMORY")
	}
	return rows
}

func usedOf(used, total int64) string {
	if total <= 0 {
		return ""
	}
	return fmt.Sprintf("%3d%% of %s", 100*used/total, bytesize.Format(total))
}

func (v *topView) jobRows(wide bool) [][]string {
	rows := [][]string{{"ID", "NAME", "USER", "STATE", "NODES", "GPUS", "TIME", "REASON"}}
	for _, summary := range v.Jobs {
		since, reason := summary.Submitted, summary.Reason
		if summary.Started != nil {
			since = *summary.Started
		}
		if summary.Array != nil {
			reason = strings.TrimSuffix(countElements(summary.Array)+"; "+reason, "; ")
		}
		rows = append(rows, []string{
			summary.ID, cut(summary.Name, 30), summary.User, string(summary.State), nonZero(summary.Nodes), nonZero(summary.GPUs),
			max(v.Now.Sub(since), 0).Round(time.Second).String(), reason,
		})
	}
	if !wide {
		return withoutColumns(rows, "NODES")
	}
	return rows
}

func withoutColumns(rows [][]string, headings ...string) [][]string {
	for _, heading := range headings {
		column := slices.Index(rows[0], heading)
		for i := range rows {
			rows[i] = slices.Delete(rows[i], column, column+1)
		}
	}
	return rows
}
