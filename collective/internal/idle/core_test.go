package idle

import (
	"runtime"
	"testing"

	"golang.org/x/sys/unix"
)

func TestAvoidLeavesThePeersCoreAndKeepsTheAffinity(t *testing.T) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var before, after unix.CPUSet
	if err := unix.SchedGetaffinity(0, &before); err != nil || before.Count() < 2 {
		t.Skip("this needs two cores:", err)
	}
	// The kernel may move the thread too, but not nearly every time.
	const tries = 50
	moves := 0
	for range tries {
		core := Core()
		if new(Policy).Avoid(core); Core() != core {
			moves++
		}
	}
	if moves < tries/2 {
		t.Errorf("it left the core %d times of %d", moves, tries)
	}
	if err := unix.SchedGetaffinity(0, &after); err != nil || after != before {
		t.Errorf("the thread may now run on %d cores of its %d: %v", after.Count(), before.Count(), err)
	}
}
