package tuning

import (
	"cmp"
	"math"
	"slices"
)

const (
	mostFinalists = 2
	// Rounds is how often a finalist is compared with the defaults.
	Rounds = 6
	// critical is Student's t for Rounds-1 degrees of freedom, which noise alone exceeds once in a hundred.
	critical = 3.365
	// LeastSpeedup is what a winner must bring, however sure the gain.
	LeastSpeedup = 1.05
	// nodeRounds is how often a winner is compared with the defaults within one node.
	nodeRounds = 3
)

// match holds the runs of some settings, and those of the defaults from the same rounds.
type match struct {
	point
	tuned, defaults []Times
}

func (m *match) gains() (gains []float64) {
	for round := range m.tuned {
		gains = append(gains, math.Log(m.defaults[round].total()/m.tuned[round].total()))
	}
	return gains
}

// slowdown returns how much slower the size that suffers most has become.
func (m *match) slowdown() float64 {
	var rounds []Times
	for round := range m.tuned {
		rounds = append(rounds, ratios(m.tuned[round], m.defaults[round]))
	}
	return slices.Max(medians(rounds)) - 1
}

// beyondNoise is a paired t-test of the rounds.
func beyondNoise(gains []float64) bool {
	count := float64(len(gains))
	mean, squares := Times(gains).total()/count, 0.0
	for _, gain := range gains {
		squares += (gain - mean) * (gain - mean)
	}
	return mean > critical*math.Sqrt(squares/(count-1)/count)
}

func runsToJudge(finalists int, inNode bool) int {
	runs := Rounds * (finalists + 1)
	if inNode {
		runs += nodeRounds * (finalists + 1)
	}
	return runs
}

// judge puts the best finalist that passes every test in the result.
func (s *searcher) judge() error {
	finalists := s.finalists()
	for len(finalists) > 1 && s.Left() < s.timeFor(runsToJudge(len(finalists), s.RunInNode != nil)) {
		finalists = finalists[:len(finalists)-1]
	}
	matches, err := s.play(s.Run, finalists, Rounds)
	if err != nil {
		return err
	}
	matches = slices.DeleteFunc(matches, func(m *match) bool { return !s.wins(m) || !s.keepsMargin(m, "") })
	if s.RunInNode != nil {
		if matches, err = s.harmlessInNode(matches); err != nil {
			return err
		}
	}
	if len(matches) > 0 {
		best := slices.MaxFunc(matches, func(a, b *match) int { return cmp.Compare(score(a.point, a.gains()), score(b.point, b.gains())) })
		s.result.Settings, s.result.Default, s.result.Tuned = best.settings(), medians(best.defaults), medians(best.tuned)
	}
	return nil
}

// play runs the defaults and each of the settings once in every round. Each round starts with another, so that no
// place in a round favours one. Settings that fail in any round are left out of the result.
func (s *searcher) play(run Run, points []point, rounds int) (matches []*match, _ error) {
	runs, order := map[point][]Times{}, append([]point{{}}, points...)
	for round := 0; round < rounds && len(order) > 1; round++ {
		order = append(order[1:], order[0])
		for _, p := range slices.Clone(order) {
			times, err := s.measure(run, p)
			if err != nil {
				return nil, err
			}
			runs[p] = append(runs[p], times)
			order = slices.DeleteFunc(order, func(other point) bool { return other == p && times == nil })
		}
	}
	for _, p := range points {
		if slices.Contains(order, p) {
			matches = append(matches, &match{p, runs[p], runs[point{}]})
		}
	}
	return matches, nil
}

func (s *searcher) wins(m *match) bool {
	switch speedup := math.Exp(median(m.gains())); {
	case speedup < LeastSpeedup:
		s.reject(m.point, "it is only %.2f times as fast", speedup)
	case !beyondNoise(m.gains()):
		s.reject(m.point, "it seems %.2f times as fast, which is within the noise", speedup)
	default:
		return true
	}
	return false
}

func (s *searcher) keepsMargin(m *match, where string) bool {
	slowdown := m.slowdown()
	if slowdown > s.Margin {
		s.reject(m.point, "it slows a size by %.0f%%%s", 100*slowdown, where)
	}
	return slowdown <= s.Margin
}

// harmlessInNode returns the winners that keep the margin within one node too.
func (s *searcher) harmlessInNode(winners []*match) ([]*match, error) {
	var points []point
	for _, m := range winners {
		points = append(points, m.point)
	}
	inNode, err := s.play(s.RunInNode, points, nodeRounds)
	return slices.DeleteFunc(winners, func(winner *match) bool {
		return !slices.ContainsFunc(inNode, func(m *match) bool { return m.point == winner.point && s.keepsMargin(m, " within one node") })
	}), err
}
