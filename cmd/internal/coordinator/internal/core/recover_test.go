package core

import (
	"testing"

	"github.com/muster-gpu/muster/internal/wire"
	"github.com/muster-gpu/muster/job"
)

func TestANewCoordinatorLetsSurvivorsGoOn(t *testing.T) {
	w := newWorld(t, "a", "b")
	id := w.submit(job.Spec{Nodes: 2, Recover: true})
	w.finish("a", killed)
	w.restartCoordinator()
	w.exchange() // a tells of its dead rank before b has said a word
	w.expect(id, job.Running, 0, "")
	w.finish("b", wire.RankExit{Dropped: []int{0}})
	w.expect(id, job.Succeeded, 0, "")
}
