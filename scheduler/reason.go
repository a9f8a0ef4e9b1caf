package scheduler

import "time"

// maxExplained bounds the shapes of job that get a full reason, each of which costs a look at every node.
const maxExplained = 256

// wait is why jobs of one shape cannot start.
type wait struct {
	text     string
	obstacle bool // no other job is in its way, so it is not in line
}

// explain gives each waiting job its reason. It comes last, so that the figures are those after all starts.
func (p *pass) explain() {
	explained, previous := 0, ""
	for _, w := range p.waiting {
		d, decision := w.demand, &p.decisions[w.decision]
		first := p.reservation != nil && p.reservation.decision == w.decision
		if d.wait == nil && (explained < maxExplained || first || previous == "") {
			explained++
			d.wait = p.waitOf(d)
		}
		switch {
		case d.wait == nil:
			decision.Reason = "next in line after job " + previous
		case d.wait.obstacle:
			decision.Reason = d.wait.text
			continue
		case len(decision.Preempt) > 0 || w.preempts:
			decision.Reason = d.wait.text + "; starts once the jobs that are stopping have gone"
		case first:
			decision.Reason = d.wait.text + "; first in line" + p.outlook()
		default:
			decision.Reason = d.wait.text + "; next in line after job " + previous
		}
		previous = decision.Job
	}
}

func (p *pass) waitOf(d *demand) *wait {
	if obstacle := p.capacity.obstacle(d); obstacle != "" {
		return &wait{obstacle, true}
	}
	if !p.pool.holds(d.smallest()) {
		return &wait{text: d.explainWait(p.pool)}
	}
	holder := &p.decisions[p.reservation.decision]
	holder.Firm = true
	text := "what is free is reserved for job " + holder.Job
	if !p.reservation.closed {
		text += ", unless this one's --time and --grace end by " + p.clock(holder.StartsBy)
	}
	return &wait{text: text}
}

func (p *pass) outlook() string {
	switch startsBy := p.reservation.startsBy; {
	case startsBy.IsZero():
		return ", behind running jobs with no time limit"
	case startsBy.After(p.now):
		return ", and starts by " + p.clock(startsBy)
	}
	return ""
}

func (p *pass) clock(at time.Time) string {
	return at.In(p.now.Location()).Format("Jan 2 15:04:05 MST")
}
