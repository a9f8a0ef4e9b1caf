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

func TestRanksThatFillTheCoresEachReturnToTheirOwn(t *testing.T) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var before, after unix.CPUSet
	if err := unix.SchedGetaffinity(0, &before); err != nil || before.Count() < 2 {
		t.Skip("this needs two cores:", err)
	}
	ranks, homes := before.Count(), map[Home]bool{}
	if HomeOf(0, ranks-1) != NoHome || HomeOf(0, ranks+1) != NoHome {
		t.Error("fewer or more ranks than cores have homes")
	}
	// The kernel may move the thread on, but not nearly every time.
	const tries = 50
	arrivals := 0
	for try := range max(tries, ranks) {
		policy := Policy{Home: HomeOf(try%ranks, ranks)}
		homes[policy.Home] = true
		if policy.Avoid(-1); int(Core()) == int(policy.Home)-1 {
			arrivals++
		}
	}
	if len(homes) != ranks || homes[NoHome] || arrivals < tries*3/4 {
		t.Errorf("%d ranks have the homes %v, and got there %d times", ranks, homes, arrivals)
	}
	if err := unix.SchedGetaffinity(0, &after); err != nil || after != before {
		t.Errorf("the thread may now run on %d cores of its %d: %v", after.Count(), before.Count(), err)
	}
}
