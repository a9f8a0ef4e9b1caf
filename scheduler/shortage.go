package scheduler

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/muster-gpu/muster/internal/units"
	"github.com/muster-gpu/muster/job"
)

// shortage is why one node cannot take its part of a gang.
// It holds figures, not text, since few are ever shown.
type shortage struct {
	of         resource
	node       string
	need, have int64
}

// resource is what a node lacks. They are in the order in which they are checked, so a greater one is a nearer miss.
type resource int

const (
	nothing  resource = iota // the job fits
	userCaps                 // its grant would be too large; this is the least telling miss, since other nodes would do
	gpus
	gpuProcesses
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

// survey counts how many of the nodes that a job may use have room for it.
type survey struct {
	nodes    int  // that take jobs
	withRoom int  // that have room
	alike    int  // the most with room that could be in one gang
	mixed    bool // a node has GPUs of several models
	nearest  shortage
}

func (d *demand) survey(v *view) (s survey) {
	kinds := map[hardware]int{}
	for _, l := range v.ledgers {
		if l.paused || !d.allows(l) {
			continue
		}
		s.nodes, s.mixed = s.nodes+1, s.mixed || len(l.models) > 1
		withRoom := false
		for _, model := range d.modelsOn(l) {
			if _, missing := d.fit(target{now: l, reserved: l, model: model}); missing.of == nothing {
				kind := d.required(d.hardwareOf(l, model))
				kinds[kind]++
				withRoom, s.alike = true, max(s.alike, kinds[kind])
			} else if missing.nearer(s.nearest) {
				s.nearest = missing
			}
		}
		if withRoom {
			s.withRoom++
		}
	}
	return s
}

// wanted names the nodes that the job asks for.
func (d *demand) wanted() string {
	var flags []string
	if len(d.work.On) > 0 {
		flags = append(flags, "--on "+listSome(strings.Split(d.work.On.String(), ",")))
	}
	if len(d.work.NodeList) > 0 {
		flags = append(flags, "--nodelist "+listSome(d.work.NodeList))
	}
	if len(d.work.Exclude) > 0 {
		flags = append(flags, "--exclude "+listSome(d.work.Exclude))
	}
	if flags == nil {
		return count(d.MinNodes, "node")
	}
	return count(d.MinNodes, "node") + " (" + strings.Join(flags, " ") + ")"
}

// inCommon names what the job's nodes must agree in.
func (d *demand) inCommon() string {
	if d.command {
		return "one model of GPU"
	}
	return "one model of GPU and one NCCL version"
}

// explainWait tells a job that will fit later what it waits for.
func (d *demand) explainWait(v *view) string {
	if d.own != nil {
		return d.explainOwn(v)
	}
	s := d.survey(v)
	switch {
	case s.withRoom >= d.MinNodes:
		return fmt.Sprintf("needs %s with room on %s; %s", d.wanted(), d.inCommon(), counted(s.alike, "has that", "have that"))
	case s.nearest.of == nothing:
		return fmt.Sprintf("needs %s; %s", d.wanted(), counted(s.nodes, "takes jobs just now", "take jobs just now"))
	}
	return fmt.Sprintf("needs %s with %s; %s", d.wanted(), d.describe(s, "free "), s.having())
}

func (s survey) having() string {
	if missing := s.nearest; missing.need > 1 && (missing.of == gpus || missing.of == cpuSlots) {
		return counted(s.withRoom, "has them", "have them")
	}
	return counted(s.withRoom, "has that", "have that")
}

// explainRefusal says why idle nodes could not hold the job.
func (d *demand) explainRefusal(idle *view) string {
	s := d.survey(idle)
	if s.nodes < d.MinNodes {
		for _, l := range idle.ledgers {
			if feature := d.work.Lacking(l.node.Features); feature != "" && d.work.Allows(&l.node) {
				return fmt.Sprintf("it needs %s with the feature %q, and %s; upgrade muster on node %s", d.wanted(), feature, counted(s.nodes, "has it", "have it"), l.node.Name)
			}
		}
		return fmt.Sprintf("it needs %s, and %s", d.wanted(), counted(s.nodes, "is ready", "are ready"))
	}
	if s.withRoom >= d.MinNodes {
		return fmt.Sprintf("it needs %s with %s, and at most %s", d.wanted(), d.inCommon(), counted(s.alike, "has that", "have that"))
	}
	missing := s.nearest
	need, have := missing.amounts()
	switch missing.of {
	case ownGPUMemory:
		return fmt.Sprintf("its ranks need %s on each GPU, and its share is %s; raise --gpu-memory%s", need, have, d.streamingAdvice())
	case ownStreams:
		return fmt.Sprintf("its %d ranks on a GPU need a stream each, and its share is %d; raise --streams", missing.need, missing.have)
	case ownMemory:
		return fmt.Sprintf("its ranks need %s on each node, and it asks for %s; raise --memory%s", need, have, d.streamingAdvice())
	}
	return fmt.Sprintf("it needs %s with %s, and %s (node %s has %s)", d.wanted(), d.describe(s, ""), s.having(), missing.node, have)
}

// streamingAdvice ends a refusal for lack of memory.
func (d *demand) streamingAdvice() string {
	if d.work.Kind != job.KernelJob {
		return ""
	}
	return ", or add stream: true to a shard if the kernels are right on a chunk of rows at a time"
}

// describe words the resource that is missing. free is "free " for a job that waits, and empty for one that is refused.
func (d *demand) describe(s survey, free string) string {
	missing := s.nearest
	need, _ := missing.amounts()
	switch missing.of {
	case userCaps:
		return "room for it within its user's caps"
	case gpuProcesses:
		return "GPUs that allow " + need + " processes each, which the compute mode EXCLUSIVE_PROCESS does not"
	case gpuSMs:
		return need + " SMs that a GPU can partition"
	case gpuMemory:
		return need + " of budget on a GPU"
	case gpuStreams:
		return need + " streams on a GPU"
	case cpuSlots:
		return count(int(missing.need), free+"CPU slot")
	case hostMemory:
		return need + " of " + free + "memory"
	}
	if !d.wholeGPUs() && free != "" {
		return "room for its share on " + count(int(missing.need), "GPU")
	}
	if s.mixed && missing.need > 1 {
		return count(int(missing.need), free+"GPU") + " of one model"
	}
	return count(int(missing.need), free+"GPU")
}

// amounts words what is needed, and what there is.
func (s shortage) amounts() (need, have string) {
	switch s.of {
	case gpuMemory, hostMemory, ownGPUMemory, ownMemory:
		return units.FormatApart(s.need, s.have)
	}
	return strconv.FormatInt(s.need, 10), strconv.FormatInt(s.have, 10)
}

func count(n int, noun string) string { return counted(n, noun, noun+"s") }

// counted puts a number before the form of a verb or noun that agrees with it.
func counted(n int, singular, plural string) string {
	switch n {
	case 0:
		return "none " + singular
	case 1:
		return "1 " + singular
	}
	return fmt.Sprintf("%d %s", n, plural)
}
