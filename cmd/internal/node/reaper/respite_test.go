package reaper

import (
	"testing"
	"time"
)

func TestARespiteIsExtendedWhileAProcessWaitsForACPU(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		at   func(look int) process
		want time.Duration
	}{
		"asleep":                    {func(int) process { return process{asleep: true} }, linger},
		"computing":                 {func(look int) process { return process{cpuTime: uint64(look)} }, linger},
		"waiting for twenty looks":  {func(look int) process { return process{cpuTime: 7, asleep: look > 20} }, linger + 20*lookPause},
		"waiting every second look": {func(look int) process { return process{cpuTime: uint64(look / 2)} }, 2 * linger},
		"waiting for good":          {func(int) process { return process{} }, linger + longestExtension},
	} {
		var start time.Time
		r, look := newRespite(linger, members{{process: c.at(0)}}, start), 1
		for !r.over(members{{process: c.at(look)}}, start.Add(time.Duration(look)*lookPause)) {
			look++
		}
		if got := time.Duration(look) * lookPause; got != c.want {
			t.Errorf("%s: it is over after %s, want %s", name, got, c.want)
		}
	}
}
