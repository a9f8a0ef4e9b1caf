package node

import (
	"strings"
	"testing"
	"time"

	"github.com/muster-gpu/muster/cmd/internal/inventory"
	"github.com/muster-gpu/muster/cmd/internal/node/folder"
	"github.com/muster-gpu/muster/internal/datadir"
)

// reloaded returns the next daemon of a node with one GPU.
func reloaded(dir string) *Node {
	n := &Node{id: "id", dir: &datadir.Dir{Path: dir}, config: Config{GPUs: []inventory.GPU{{UUID: "a"}}}}
	n.loadOutages()
	return n
}

func TestOnlyAnUndrainForgivesThreeFaults(t *testing.T) {
	dir, later := t.TempDir(), time.Now().Add(time.Hour)
	n := reloaded(dir)
	for fault := 1; fault <= 3; fault++ {
		for range 2 { // A new daemon finds the same fault again, and must not count it twice.
			n.health.Fail(time.Now(), "a", inventory.Condition{Fault: "it asks for a reset", Fatal: true})
			n.saveOutages()
			n = reloaded(dir)
		}
		if back := n.health.BeginTest(later, "a") && n.health.EndTest(later, "a", ""); back != (fault < 3) {
			t.Fatalf("after fault %d it is %+v", fault, n.health.State("a"))
		}
	}
	n.noteDrain(true)
	n.noteDrain(false)
	if n = reloaded(dir); !n.health.BeginTest(later, "a") {
		t.Errorf("after an undrain it is %+v", n.health.State("a"))
	}
}

func TestOutagesThatHaveOnlyCausesAreRead(t *testing.T) {
	dir := t.TempDir()
	must(t, folder.Save(dir, outagesFile, &map[string]any{"id": "id", "causes": map[string]string{"a": "Xid 48"}}))
	if state := reloaded(dir).health.State("a"); !strings.Contains(state.Unhealthy, "Xid 48") {
		t.Errorf("got %+v", state)
	}
}
