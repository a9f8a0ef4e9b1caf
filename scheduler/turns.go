package scheduler

import (
	"cmp"
	"container/heap"
	"maps"
	"slices"
)

// line is one user's jobs of one class, oldest first.
type line struct {
	usage *float64 // shared by all the user's lines
	jobs  []int    // indexes in the queue
}

// class is a part of the queue that goes wholly before the next.
type class struct {
	priority int
	firm     bool
}

// takeTurns offers each request to try, the most deserving first. A start counts against its user
// at once, so that users who are level share an idle cluster and the first to submit does not take it all.
func takeTurns(queue []Request, usage map[string]float64, try func(*Request) (share float64, started bool)) {
	classes := linesOf(queue, usage)
	settled := make([]int, len(queue)) // copies that have started, or all once one must wait
	for _, class := range slices.SortedFunc(maps.Keys(classes), func(a, b class) int {
		return cmp.Or(cmp.Compare(b.priority, a.priority), trueFirst(a.firm, b.firm))
	}) {
		lines := classes[class]
		for heap.Init(&lines); len(lines) > 0; {
			next := lines[0]
			at := next.jobs[0]
			copies := max(queue[at].Copies, 1)
			if settled[at] < copies {
				if share, started := try(&queue[at]); started {
					*next.usage += share
					settled[at]++
				} else {
					settled[at] = copies
				}
			}
			// A reservation is for one copy. The others wait in their user's line.
			if settled[at] == copies || class.firm {
				next.jobs = next.jobs[1:]
			}
			if len(next.jobs) == 0 {
				heap.Pop(&lines)
			} else {
				heap.Fix(&lines, 0)
			}
		}
	}
}

func linesOf(queue []Request, usage map[string]float64) map[class]lines {
	type key struct {
		class
		user string
	}
	classes, byKey, used := map[class]lines{}, map[key]*line{}, map[string]*float64{}
	join := func(k key, at int) {
		l := byKey[k]
		if l == nil {
			if used[k.user] == nil {
				used[k.user] = new(usage[k.user])
			}
			l = &line{usage: used[k.user]}
			byKey[k], classes[k.class] = l, append(classes[k.class], l)
		}
		l.jobs = append(l.jobs, at)
	}
	for at := range queue {
		request := &queue[at]
		join(key{class{request.Spec.Priority, false}, request.User}, at)
		if request.Firm {
			join(key{class{request.Spec.Priority, true}, request.User}, at)
		}
	}
	return classes
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}

// lines is a heap with the line whose turn it is on top.
type lines []*line

func (l lines) Len() int      { return len(l) }
func (l lines) Swap(i, j int) { l[i], l[j] = l[j], l[i] }
func (l lines) Less(i, j int) bool {
	return cmp.Or(cmp.Compare(*l[i].usage, *l[j].usage), l[i].jobs[0]-l[j].jobs[0]) < 0
}
func (l *lines) Push(next any) { *l = append(*l, next.(*line)) }
func (l *lines) Pop() any {
	last := (*l)[len(*l)-1]
	*l = (*l)[:len(*l)-1]
	return last
}
