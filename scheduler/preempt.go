package scheduler

import (
	"cmp"
	"slices"

	"github.com/muster-gpu/muster/job"
)

// maxTrials bounds the search for the smallest set of victims, which is a covering problem.
// It is enough for every set of up to 11 candidates.
const maxTrials = 2048

// fewestVictims returns running jobs whose end makes room for d, or nil if not even all of them would.
// Among equally few it prefers low priorities, and then those that have done the least work. It leaves p as it was.
func fewestVictims(p *pool, d *demand, candidates []*Running) []*Running {
	candidates = slices.DeleteFunc(slices.Clone(candidates), func(run *Running) bool {
		return !slices.ContainsFunc(run.Grants, func(g job.Grant) bool { return p.byName[g.Node] != nil && d.allows(p.byName[g.Node]) })
	})
	slices.SortFunc(candidates, func(a, b *Running) int {
		return cmp.Or(a.Spec.Priority-b.Spec.Priority, b.Started.Compare(a.Started), cmp.Compare(b.Job, a.Job))
	})
	p.vacate(candidates)
	enough := p.holds(d)
	if p.restore(candidates); !enough {
		return nil
	}
	best := spareNeedless(p, d, nodeByNode(p, d, candidates))
	p.restore(best)
	search := victimSearch{pool: p, demand: d, trials: maxTrials}
	for size := 1; size <= len(best); size++ {
		if victims := search.find(candidates, size); victims != nil {
			return victims
		}
	}
	return best
}

func (p *pool) vacate(victims []*Running) {
	for _, victim := range victims {
		p.release(victim.Grants)
	}
}

func (p *pool) restore(victims []*Running) {
	for _, victim := range victims {
		p.hold(victim.Grants)
	}
}

// victimSearch tries sets of victims in the order of preference, until its trials run out.
type victimSearch struct {
	pool   *pool
	demand *demand
	trials int
}

func (s *victimSearch) find(candidates []*Running, size int) []*Running {
	if size == 0 {
		if s.trials--; s.pool.holds(s.demand) {
			return []*Running{}
		}
		return nil
	}
	for i := 0; i+size <= len(candidates) && s.trials > 0; i++ {
		s.pool.release(candidates[i].Grants)
		rest := s.find(candidates[i+1:], size-1)
		s.pool.hold(candidates[i].Grants)
		if rest != nil {
			return append([]*Running{candidates[i]}, rest...)
		}
	}
	return nil
}

// tenancy is a candidate's grant on one node.
type tenancy struct {
	run   *Running
	grant job.Grant
}

// nodeByNode clears the node that costs the fewest victims, and so on until the gang has room in p.
func nodeByNode(p *pool, d *demand, candidates []*Running) (victims []*Running) {
	tenants := map[string][]tenancy{}
	for _, run := range candidates {
		for _, grant := range run.Grants {
			tenants[grant.Node] = append(tenants[grant.Node], tenancy{run, grant})
		}
	}
	for _, list := range tenants {
		slices.SortStableFunc(list, func(a, b tenancy) int {
			return cmp.Or(cmp.Compare(gpuMemoryOf(b.grant), gpuMemoryOf(a.grant)), b.grant.CPUs-a.grant.CPUs)
		})
	}
	for !p.holds(d) {
		var cheapest []*Running
		var lowest float64
		for _, l := range p.ledgers {
			if set, cost := clearNode(l, d, tenants[l.node.Name]); len(set) > 0 && (cheapest == nil || cost < lowest) {
				cheapest, lowest = set, cost
			}
		}
		if cheapest == nil { // the nodes have room, but on GPUs of different models
			p.restore(victims)
			p.vacate(candidates)
			return candidates
		}
		for _, victim := range cheapest {
			for _, grant := range victim.Grants {
				tenants[grant.Node] = slices.DeleteFunc(tenants[grant.Node], func(t tenancy) bool { return t.run == victim })
			}
		}
		p.vacate(cheapest)
		victims = append(victims, cheapest...)
	}
	return victims
}

// clearNode takes a node's largest tenants until d fits. A gang costs less, since it clears other nodes too.
func clearNode(l *Ledger, d *demand, tenants []tenancy) (victims []*Running, cost float64) {
	if len(tenants) == 0 || d.fitsOn(l) {
		return nil, 0
	}
	for _, tenant := range tenants {
		l.add(tenant.grant, -1)
		defer l.add(tenant.grant, 1)
		victims, cost = append(victims, tenant.run), cost+1/float64(min(len(tenant.run.Grants), d.nodes))
		if d.fitsOn(l) {
			return victims, cost
		}
	}
	return nil, 0
}

// spareNeedless puts back in p each victim that the others make unnecessary.
func spareNeedless(p *pool, d *demand, victims []*Running) (needed []*Running) {
	for _, victim := range slices.Backward(victims) {
		if p.hold(victim.Grants); !p.holds(d) {
			p.release(victim.Grants)
			needed = append(needed, victim)
		}
	}
	slices.Reverse(needed)
	return needed
}

func gpuMemoryOf(grant job.Grant) (total int64) {
	for _, part := range grant.GPUs {
		total += part.Memory
	}
	return total
}
