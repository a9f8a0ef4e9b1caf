package node

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/muster-gpu/muster/cmd/internal/inventory"
)

func TestAReadingThatHangsIsAFaultUntilItReturns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		observed := make(chan inventory.Condition, 3)
		for _, takes := range []time.Duration{inventory.ReadingTimeout / 2, 2 * inventory.ReadingTimeout} {
			readOrTimeOut(func() (inventory.Condition, bool) {
				time.Sleep(takes)
				return inventory.Condition{}, true
			}, func(condition inventory.Condition) { observed <- condition })
		}
		if slow, hung, back := <-observed, <-observed, <-observed; slow.Fault != "" || hung.Fault == "" || hung.Fatal || back.Fault != "" {
			t.Errorf("got %+v, %+v and %+v", slow, hung, back)
		}
	})
}
