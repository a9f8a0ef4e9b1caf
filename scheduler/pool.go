package scheduler

import (
	"cmp"
	"slices"

	"github.com/muster-gpu/muster/job"
)

// rackLabel is the label whose value a gang's nodes share if they can.
const rackLabel = "rack"

// pool is the ledgers of the ready nodes. They are kept with the fullest first,
// so that taking the first that fit packs jobs and leaves whole nodes free.
type pool struct {
	ledgers []*Ledger
	byName  map[string]*Ledger
}

func newPool(nodes []Node, running []Running) *pool {
	p := &pool{byName: make(map[string]*Ledger, len(nodes))}
	for _, node := range nodes {
		if node.State == job.NodeReady {
			l := NewLedger(node.Node)
			l.paused = node.Paused
			p.ledgers, p.byName[node.Name] = append(p.ledgers, l), l
		}
	}
	for _, run := range running {
		for _, grant := range run.Grants {
			if l := p.byName[grant.Node]; l != nil {
				l.add(grant, 1)
			}
		}
	}
	p.sort()
	return p
}

// future returns a copy to plan ahead on. No node is paused in it, since a pause is brief.
func (p *pool) future() *pool {
	next := &pool{ledgers: make([]*Ledger, len(p.ledgers)), byName: make(map[string]*Ledger, len(p.ledgers))}
	for i, l := range p.ledgers {
		l = l.clone()
		l.paused = false
		for g := range l.gpus {
			l.gpus[g].idleToday = l.gpus[g].jobs == 0
		}
		next.ledgers[i], next.byName[l.node.Name] = l, l
	}
	return next
}

func fullestFirst(a, b *Ledger) int {
	if order := cmp.Or(a.idleGPUs-b.idleGPUs, trueFirst(len(a.gpus) == 0, len(b.gpus) == 0), a.freeCPUs()-b.freeCPUs()); order != 0 {
		return order
	}
	return cmp.Compare(a.node.Name, b.node.Name)
}

func (p *pool) sort() { slices.SortFunc(p.ledgers, fullestFirst) }

func (p *pool) hold(grants []job.Grant)    { p.add(grants, 1) }
func (p *pool) release(grants []job.Grant) { p.add(grants, -1) }

func (p *pool) add(grants []job.Grant, sign int) {
	for _, grant := range grants {
		l := p.byName[grant.Node]
		if l == nil {
			continue
		}
		at, _ := slices.BinarySearchFunc(p.ledgers, l, fullestFirst)
		p.ledgers = slices.Delete(p.ledgers, at, at+1)
		l.add(grant, sign)
		at, _ = slices.BinarySearchFunc(p.ledgers, l, fullestFirst)
		p.ledgers = slices.Insert(p.ledgers, at, l)
	}
}

func (p *pool) holds(d *demand) bool { return p.place(d, nil) != nil }

// place picks the nodes of a whole gang, or returns nil. If later is given, the gang must fit there too.
func (p *pool) place(d *demand, later *pool) []job.Grant {
	ledgers := p.ledgers
	if d.gpus == allGPUs {
		ledgers = slices.Clone(ledgers)
		slices.SortStableFunc(ledgers, func(a, b *Ledger) int { return b.idleGPUs - a.idleGPUs }) // it wants many
	} else if d.gpus > 0 && d.wholeGPUs() {
		first, _ := slices.BinarySearchFunc(ledgers, d.gpus, func(l *Ledger, gpus int) int { return l.idleGPUs - gpus })
		ledgers = ledgers[first:]
	}
	if d.gpus > 0 && !d.wholeGPUs() {
		if grants := pick(ledgers, d, later, true); len(grants) == d.maxNodes {
			return grants
		}
	}
	return pick(ledgers, d, later, false)
}

// kind is what all the nodes of a gang have in common.
type kind struct{ model, nccl string }

func (d *demand) kindOn(l *Ledger, model string) kind {
	if d.gpus == 0 {
		return kind{}
	}
	return kind{model, l.node.NCCL}
}

// rack is the seats of one kind with one rack label.
type rack struct {
	kind
	label string
	seats []job.Grant
}

// pick takes the first rack that can hold the largest gang, and else as few racks as it can.
// With inUse it opens no idle GPU.
func pick(ledgers []*Ledger, d *demand, later *pool, inUse bool) []job.Grant {
	var racks []rack
	for _, l := range ledgers {
		if l.paused || !d.mayFit(l, inUse) || !d.allows(l) {
			continue
		}
		also := l
		if later != nil {
			if also = later.byName[l.node.Name]; !d.mayFit(also, false) {
				continue
			}
		}
		for _, model := range d.modelsOn(l) {
			grant, lack := d.fit(site{l, also, model, inUse})
			if lack.of != nothing {
				continue
			}
			kind, label := d.kindOn(l, model), l.node.Labels[rackLabel]
			at := slices.IndexFunc(racks, func(r rack) bool { return r.label == label && r.kind == kind })
			if at < 0 {
				at, racks = len(racks), append(racks, rack{kind: kind, label: label})
			}
			if racks[at].seats = append(racks[at].seats, grant); len(racks[at].seats) == d.maxNodes {
				return byNode(racks[at].seats)
			}
		}
	}
	return acrossRacks(racks, d)
}

func acrossRacks(racks []rack, d *demand) []job.Grant {
	slices.SortStableFunc(racks, func(a, b rack) int { return len(b.seats) - len(a.seats) })
	var best []job.Grant
	gangs := map[kind][]job.Grant{}
	for _, r := range racks {
		gangs[r.kind] = append(gangs[r.kind], r.seats...)
		if gang := gangs[r.kind]; len(gang) >= d.maxNodes {
			return byNode(gang[:d.maxNodes])
		} else if len(gang) >= d.nodes && len(gang) > len(best) {
			best = gang
		}
	}
	return byNode(best)
}

func byNode(grants []job.Grant) []job.Grant {
	slices.SortFunc(grants, func(a, b job.Grant) int { return cmp.Compare(a.Node, b.Node) })
	return grants
}
