package inventory

import (
	"testing"
	"testing/fstest"
)

func TestTheHostsLoadIsThatSinceTheLastReading(t *testing.T) {
	root := fstest.MapFS{"proc/meminfo": {Data: []byte("MemTotal:  1000 kB\nMemFree:  1 kB\nMemAvailable:  600 kB\n")}}
	var meter HostMeter
	for _, step := range []struct {
		stat string
		busy int // -1 for unknown
	}{
		{"cpu  100 0 100 700 100 0 0 0 50 0\ncpu0 1 1 1 1\n", -1},
		{"cpu  120 0 110 760 110 0 0 0 70 0\ncpu0 9 9 9 9\n", 30},
		{"cpu  120 0 110 760 110 0 0 0 70 0\n", -1},
		{"cpu  220 0 110 760 100 0 0 0 70 0\n", 100},
		{"nonsense", -1},
	} {
		root["proc/stat"] = &fstest.MapFile{Data: []byte(step.stat)}
		load, err := meter.load(root)
		busy := -1
		if load.Busy != nil {
			busy = *load.Busy
		}
		if err != nil || busy != step.busy || load.MemoryUsed != 400<<10 || load.MemoryTotal != 1000<<10 {
			t.Errorf("after %q got %d%% and %+v, %v; want %d%%", step.stat, busy, load, err, step.busy)
		}
	}
	root["proc/meminfo"].Data = nil
	if _, err := meter.load(root); err == nil {
		t.Error("an empty meminfo gave no error")
	}
}
