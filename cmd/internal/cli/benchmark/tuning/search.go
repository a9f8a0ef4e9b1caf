// Package tuning searches for NCCL settings that make a cluster faster. It does no I/O and has no clock, so tests run it on seeded models.
//
// The search has two parts. It first explores (explore.go): one run for each of many settings, which is cheap and is
// fooled by luck. It then judges the best few (judge.go) on fresh runs only, in rounds that alternate them with NCCL's
// defaults. So neither the luck that picked a finalist nor a network that drifts can make it win.
package tuning

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"
)

// ErrFailed marks the error of a run that its settings may have caused. The search goes on without those settings.
var ErrFailed = errors.New("the run failed")

// Times holds how long a call takes at each size. Every run has the same sizes.
type Times []float64

func (t Times) total() (sum float64) {
	for _, time := range t {
		sum += time
	}
	return sum
}

// Run measures with settings, given as NAME=value, and checks the results. No settings stand for NCCL's defaults.
type Run func(settings []string) (Times, error)

// Search describes one search.
type Search struct {
	Run Run
	// RunInNode, if it is set, measures within one of the nodes. The winner must not slow that down either.
	RunInNode Run
	// Left returns how much time the search may still take.
	Left func() time.Duration
	// Margin is by how much any one size may become slower, such as 0.15.
	Margin float64
	Seed   uint64
}

// Result is what a search has found.
type Result struct {
	// Settings is empty if none won.
	Settings []string
	// Default and Tuned are medians of the rounds in which the winner was judged.
	Default, Tuned Times
	Tried, Runs    int // different settings, and runs in all
	Rejected       []Rejection
}

// Speedup is how many times as fast the winner is, for all sizes together.
func (r *Result) Speedup() float64 { return r.Default.total() / r.Tuned.total() }

// Rejection is settings that failed, or were finalists and lost.
type Rejection struct {
	Settings []string `json:"settings"`
	Why      string   `json:"why"`
}

// LeastTime estimates how long the shortest search takes if each run takes so long. inNode says that it has a RunInNode.
func LeastTime(run time.Duration, inNode bool) time.Duration {
	return withSpare(float64(run), firstRuns+leastTried+runsToJudge(1, inNode))
}

// TooShortError says that the runs take too long for the search to fit in its time.
type TooShortError struct{ Run, Lacking time.Duration }

func (e *TooShortError) Error() string {
	return fmt.Sprintf("a run takes %s here, so the time is too short for the fewest runs that can show a gain", e.Run.Round(time.Millisecond))
}

// searcher is a Search under way.
type searcher struct {
	*Search
	random     *rand.Rand
	candidates []*candidate // in the order in which they were first tried
	defaults   []Times      // the runs with no settings while exploring
	durations  []float64    // of all runs
	result     Result
}

// Find carries out the search. The same seed and the same measurements give the same result.
func (s *Search) Find() (*Result, error) {
	state := &searcher{Search: s, random: rand.New(rand.NewPCG(s.Seed, 0))}
	if err := state.explore(); err != nil {
		return nil, err
	}
	state.result.Tried = len(state.candidates)
	if err := state.judge(); err != nil {
		return nil, err
	}
	return &state.result, nil
}

// measure returns no times, and no error, for settings that fail. NCCL's defaults must not.
func (s *searcher) measure(run Run, p point) (Times, error) {
	before := s.Left()
	times, err := run(p.settings())
	s.durations = append(s.durations, float64(before-s.Left()))
	s.result.Runs++
	if errors.Is(err, ErrFailed) && p != (point{}) {
		s.reject(p, "%v", err)
		return nil, nil
	}
	return times, err
}

func (s *searcher) reject(p point, format string, args ...any) {
	s.result.Rejected = append(s.result.Rejected, Rejection{p.settings(), fmt.Sprintf(format, args...)})
}

// timeFor estimates how long some runs will take.
func (s *searcher) timeFor(runs int) time.Duration { return withSpare(median(s.durations), runs) }

// withSpare is the time for some runs, with a quarter to spare.
func withSpare(each float64, runs int) time.Duration {
	return time.Duration(1.25 * each * float64(runs))
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// medians gives each size's median over some runs.
func medians(runs []Times) Times {
	result := make(Times, len(runs[0]))
	for size := range result {
		var values []float64
		for _, run := range runs {
			values = append(values, run[size])
		}
		result[size] = median(values)
	}
	return result
}

// ratios divides each size's time by that of a reference.
func ratios(times, reference Times) Times {
	result := slices.Clone(times)
	for size := range result {
		result[size] /= reference[size]
	}
	return result
}
