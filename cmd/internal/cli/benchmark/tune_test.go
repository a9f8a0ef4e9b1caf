package benchmark

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/muster-gpu/muster/cmd/internal/cli/cmdline"
	"github.com/muster-gpu/muster/job"
)

func TestTheRunsWithinOneNodeTakeTheOneWithTheMostGPUs(t *testing.T) {
	sound, lost := job.Device{Kind: job.GPU}, job.Device{Kind: job.GPU, Unhealthy: "lost"}
	nodes := []job.Node{
		{Name: "a", State: job.NodeReady, Devices: []job.Device{sound, lost, lost}},
		{Name: "b", State: job.NodeReady, Devices: []job.Device{sound, sound}},
	}
	chosen, err := new(tuneOptions).chooseNodes(nodes, trialSpec(smallestTuned))
	if names := cmdline.NodeNames(chosen); err != nil || !slices.Equal(names, []string{"b", "a"}) {
		t.Errorf("got %q, %v", names, err)
	}
}

func TestASearchThatRunsOutOfTimeSaysHowMuchItNeeds(t *testing.T) {
	for ended, want := range []string{"--time 2m or more", "--time 2m or more", "--time 1m or more"} {
		if err := (&trials{ended: ended}).adviseOnTime(errOutOfTime, 5*time.Second, false); !strings.Contains(err.Error(), want) {
			t.Errorf("after %d runs: %v", ended, err)
		}
	}
}
