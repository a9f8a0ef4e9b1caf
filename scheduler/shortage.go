package scheduler

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/muster-gpu/muster/internal/bytesize"
)

// shortage is why one node cannot take its part of a gang.
// It holds figures, not text, since few are ever shown.
type shortage struct {
	of         resource
	node       string
	need, have int64
}

// resource is ordered by how far a node got: the last is the nearest miss.
type resource int

const (
	nothing resource = iota
	gpus
	gpuSMs
	gpuMemory
	gpuStreams
	cpuSlots
	hostMemory
	// The job's own flags give it less than its ranks need.
	ownGPUMemory
	ownStreams
	ownMemory
)

func (s shortage) nearer(other shortage) bool {
	return cmp.Or(cmp.Compare(s.of, other.of), cmp.Compare(s.have, other.have), cmp.Compare(other.node, s.node)) > 0
}

// survey is how the nodes that a job may use measure up to it.
type survey struct {
	nodes   int  // that take jobs
	roomy   int  // that have room
	alike   int  // the most with room that could be in one gang
	mixed   bool // a node has GPUs of several models
	nearest shortage
}

func (d *demand) survey(p *pool) (s survey) {
	kinds := map[kind]int{}
	for _, l := range p.ledgers {
		if l.paused || !d.allows(l) {
			continue
		}
		s.nodes, s.mixed = s.nodes+1, s.mixed || len(l.models) > 1
		roomy := false
		for _, model := range d.modelsOn(l) {
			if _, lack := d.fit(site{now: l, later: l, model: model}); lack.of == nothing {
				kinds[d.kindOn(l, model)]++
				roomy, s.alike = true, max(s.alike, kinds[d.kindOn(l, model)])
			} else if lack.nearer(s.nearest) {
				s.nearest = lack
			}
		}
		if roomy {
			s.roomy++
		}
	}
	return s
}

// wanted names the nodes that the job asks for.
func (d *demand) wanted() string {
	var flags []string
	if len(d.spec.On) > 0 {
		flags = append(flags, "--on "+listSome(strings.Split(d.spec.On.String(), ",")))
	}
	if len(d.spec.NodeList) > 0 {
		flags = append(flags, "--nodelist "+listSome(d.spec.NodeList))
	}
	if len(d.spec.Exclude) > 0 {
		flags = append(flags, "--exclude "+listSome(d.spec.Exclude))
	}
	if flags == nil {
		return count(d.nodes, "node")
	}
	return count(d.nodes, "node") + " (" + strings.Join(flags, " ") + ")"
}

// explainWait tells a job that will fit later what it waits for.
func (d *demand) explainWait(p *pool) string {
	s := d.survey(p)
	switch {
	case s.roomy >= d.nodes:
		return fmt.Sprintf("needs %s with room on one model of GPU and one NCCL version; %s", d.wanted(), counted(s.alike, "has that", "have that"))
	case s.nearest.of == nothing:
		return fmt.Sprintf("needs %s; %s", d.wanted(), counted(s.nodes, "takes jobs just now", "take jobs just now"))
	}
	return fmt.Sprintf("needs %s with %s; %s", d.wanted(), d.describe(s, "free "), s.having())
}

func (s survey) having() string {
	if lack := s.nearest; lack.need > 1 && (lack.of == gpus || lack.of == cpuSlots) {
		return counted(s.roomy, "has them", "have them")
	}
	return counted(s.roomy, "has that", "have that")
}

// explainRefusal says why idle nodes could not hold the job.
func (d *demand) explainRefusal(idle *pool) string {
	s := d.survey(idle)
	if s.nodes < d.nodes {
		return fmt.Sprintf("it needs %s, and %s", d.wanted(), counted(s.nodes, "is ready", "are ready"))
	}
	if s.roomy >= d.nodes {
		return fmt.Sprintf("it needs %s with one model of GPU and one NCCL version, and at most %s", d.wanted(), counted(s.alike, "has that", "have that"))
	}
	lack := s.nearest
	switch lack.of {
	case ownGPUMemory:
		return fmt.Sprintf("its ranks need %s on each GPU, and its share is %s; raise --gpu-memory", lack.amount(lack.need), lack.amount(lack.have))
	case ownStreams:
		return fmt.Sprintf("its %d ranks on a GPU need a stream each, and its share is %d; raise --streams", lack.need, lack.have)
	case ownMemory:
		return fmt.Sprintf("its ranks need %s on each node, and it asks for %s; raise --memory", lack.amount(lack.need), lack.amount(lack.have))
	}
	return fmt.Sprintf("it needs %s with %s, and %s (node %s has %s)", d.wanted(), d.describe(s, ""), s.having(), lack.node, lack.amount(lack.have))
}

func (d *demand) describe(s survey, free string) string {
	lack := s.nearest
	need := lack.amount(lack.need)
	switch lack.of {
	case gpuSMs:
		return need + " SMs that a GPU can partition"
	case gpuMemory:
		return need + " of budget on a GPU"
	case gpuStreams:
		return need + " streams on a GPU"
	case cpuSlots:
		return count(int(lack.need), free+"CPU slot")
	case hostMemory:
		return need + " of " + free + "memory"
	}
	if !d.wholeGPUs() && free != "" {
		return "room for its share on " + count(int(lack.need), "GPU")
	}
	if s.mixed && lack.need > 1 {
		return count(int(lack.need), free+"GPU") + " of one model"
	}
	return count(int(lack.need), free+"GPU")
}

func (s shortage) amount(n int64) string {
	switch s.of {
	case gpuMemory, hostMemory, ownGPUMemory, ownMemory:
		return bytesize.Format(n)
	}
	return strconv.FormatInt(n, 10)
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// counted puts a number of nodes before a verb.
func counted(n int, singular, plural string) string {
	switch n {
	case 0:
		return "none " + singular
	case 1:
		return "1 " + singular
	}
	return fmt.Sprintf("%d %s", n, plural)
}
