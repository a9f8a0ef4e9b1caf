package tuning

import (
	"cmp"
	"math"
	"slices"
	"time"
)

const (
	// Exploring takes between leastTried and mostTried different settings, as time allows.
	leastTried, mostTried = 4, 40
	// The defaults are run this often before any settings are.
	firstRuns = 2
	// The defaults are run again after this many settings, so that a drift is not taken for a gain.
	defaultsEvery = 6
	// knobCost is the gain that each turned knob must bring. Without it, noise would add settings that do nothing.
	knobCost = 0.04
)

// candidate is settings that have been tried.
type candidate struct {
	point
	failed bool
	gains  []float64 // of each run, as the logarithm of its speedup
	score  float64
	// slowdown is each size's time over the defaults', at its lowest, since noise mostly adds time.
	slowdown Times
}

func score(p point, gains []float64) float64 { return median(gains) - knobCost*float64(p.turned()) }

// explore tries the opening, and then climbs from the best so far until nothing near it is better.
func (s *searcher) explore() error {
	for range firstRuns {
		if err := s.runDefaults(); err != nil {
			return err
		}
	}
	if lacking := s.timeFor(leastTried+runsToJudge(1, s.RunInNode != nil)) - s.Left(); lacking > 0 {
		return &TooShortError{time.Duration(median(s.durations)), lacking}
	}
	for len(s.candidates) < mostTried {
		// A second finalist is worth its runs only once the opening has been tried.
		finalists := 1 + min(len(s.candidates)/len(opening()), mostFinalists-1)
		next, found := s.next()
		if !found || len(s.candidates) >= leastTried && s.Left() < s.timeFor(3+runsToJudge(finalists, s.RunInNode != nil)) {
			return nil
		}
		if err := s.try(next); err != nil {
			return err
		}
	}
	return nil
}

func (s *searcher) runDefaults() error {
	times, err := s.measure(s.Run, point{})
	s.defaults = append(s.defaults, times)
	return err
}

// try runs new settings. If they look best it runs them again, so that one lucky or unlucky run does not steer the climb.
func (s *searcher) try(p point) error {
	c := &candidate{point: p}
	s.candidates = append(s.candidates, c)
	err := s.sample(c)
	if ranked := s.ranked(); err == nil && len(ranked) > 0 && (ranked[0] == c || s.leader() == p) {
		err = s.sample(c)
	}
	if err == nil && len(s.candidates)%defaultsEvery == 0 {
		err = s.runDefaults()
	}
	return err
}

func (s *searcher) sample(c *candidate) error {
	times, err := s.measure(s.Run, c.point)
	if c.failed = times == nil; c.failed {
		return err
	}
	reference := medians(s.defaults[max(len(s.defaults)-3, 0):])
	c.gains = append(c.gains, math.Log(reference.total()/times.total()))
	c.score = score(c.point, c.gains)
	slowdown := ratios(times, reference)
	for size, earlier := range c.slowdown {
		slowdown[size] = min(slowdown[size], earlier)
	}
	c.slowdown = slowdown
	return nil
}

// ranked lists the candidates that seem to beat the defaults, the best first.
func (s *searcher) ranked() []*candidate {
	ranked := slices.DeleteFunc(slices.Clone(s.candidates), func(c *candidate) bool { return c.failed || c.score <= 0 })
	slices.SortStableFunc(ranked, func(a, b *candidate) int { return cmp.Compare(b.score, a.score) })
	return ranked
}

// eligible is ranked, without those that seem to slow some size by more than the margin.
func (s *searcher) eligible() []*candidate {
	return slices.DeleteFunc(s.ranked(), func(c *candidate) bool { return slices.Max(c.slowdown) > 1+s.Margin })
}

// finalists returns the best that are eligible. Ahead of them comes a faster one, if that is over the margin by no more than the
// defaults differ from run to run: two unlucky runs at one small size must not cost the search its winner.
func (s *searcher) finalists() (points []point) {
	least, most := slices.Clone(s.defaults[0]), slices.Clone(s.defaults[0])
	for _, run := range s.defaults {
		for size, time := range run {
			least[size], most[size] = min(least[size], time), max(most[size], time)
		}
	}
	doubtful := slices.DeleteFunc(s.ranked(), func(c *candidate) bool { return slices.Max(ratios(c.slowdown, ratios(most, least))) > 1+s.Margin })
	for _, c := range append(doubtful[:min(len(doubtful), 1)], s.eligible()...) {
		if len(points) < mostFinalists && !slices.Contains(points, c.point) {
			points = append(points, c.point)
		}
	}
	return points
}

// leader is the best that is eligible, or else the defaults.
func (s *searcher) leader() point {
	if eligible := s.eligible(); len(eligible) > 0 {
		return eligible[0].point
	}
	return point{}
}

// next returns settings that have not been tried, if any are worth it. It climbs from the fastest
// even if that slows some size, since one of its neighbours may have the gain without the loss.
func (s *searcher) next() (point, bool) {
	untried := func(points []point) []point {
		return slices.DeleteFunc(points, func(p point) bool {
			return slices.ContainsFunc(s.candidates, func(c *candidate) bool { return c.point == p })
		})
	}
	if points := untried(opening()); len(points) > 0 {
		return points[0], true
	}
	points := untried(s.leader().neighbours())
	if ranked := s.ranked(); len(ranked) > 0 {
		points = append(points, untried(ranked[0].neighbours())...)
	}
	if len(points) == 0 {
		return point{}, false
	}
	return points[s.random.IntN(len(points))], true
}
