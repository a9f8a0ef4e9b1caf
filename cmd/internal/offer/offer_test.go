package offer

import (
	"fmt"
	"testing"

	"github.com/muster-gpu/muster/job"
)

func TestGangsHaveOneModelAndOneNCCL(t *testing.T) {
	node := func(name, model, nccl, unhealthy string) job.Node {
		return job.Node{Name: name, NCCL: nccl, Devices: []job.Device{{Kind: job.GPU, Name: model, Unhealthy: unhealthy}, {Kind: job.CPU}}}
	}
	nodes := []job.Node{node("a", "x", "1", ""), node("b", "y", "1", ""), node("c", "y", "2", ""), node("d", "y", "1", ""), node("e", "y", "1", "lost")}
	for kind, want := range map[job.Choice]string{job.GPU: "[bd a c]", job.CPU: "[abcde]"} {
		var got []string
		for _, gang := range Gangs(nodes, kind) {
			names := ""
			for _, node := range gang {
				names += node.Name
			}
			got = append(got, names)
		}
		if fmt.Sprint(got) != want {
			t.Errorf("on %s got %v, want %s", kind, got, want)
		}
	}
}
