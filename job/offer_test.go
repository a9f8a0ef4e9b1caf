package job

import (
	"fmt"
	"testing"
)

func TestGangsHaveOneModelAndOneNCCL(t *testing.T) {
	node := func(name, model, nccl, unhealthy string) Node {
		return Node{Name: name, NCCL: nccl, Devices: []Device{{Kind: GPU, Name: model, Unhealthy: unhealthy}, {Kind: CPU}}}
	}
	nodes := []Node{node("a", "x", "1", ""), node("b", "y", "1", ""), node("c", "y", "2", ""), node("d", "y", "1", ""), node("e", "y", "1", "lost")}
	for kind, want := range map[Choice]string{GPU: "[bd a c]", CPU: "[abcde]"} {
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
