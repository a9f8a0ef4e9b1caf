package node

import (
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/muster-gpu/muster/cmd/internal/inventory"
)

func TestNoCommandWaitsForAHangThatIsKnown(t *testing.T) {
	for name, learn := range map[string]func(*Node){
		"from a reading": func(n *Node) { n.health.Observe(time.Now(), "a", inventory.Condition{Fault: nvmlHangs.Fault}) },
		"from an earlier command": func(n *Node) {
			n.numberingBegan.Store(new(time.Now()))
			n.numbering(n.ctx)
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			n := &Node{ctx: t.Context(), config: Config{GPUs: []inventory.GPU{{UUID: "a"}}, Log: slog.New(slog.DiscardHandler)}}
			n.numberingCalls.DoChan("", func() (any, error) {
				<-n.ctx.Done()
				return nil, n.ctx.Err()
			})
			learn(n)
			began := time.Now()
			if n.numbering(n.ctx); time.Since(began) > 0 {
				t.Errorf("known %s, it took %v", name, time.Since(began))
			}
		})
	}
}
