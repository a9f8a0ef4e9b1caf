//go:build cgo && !gorgonia

package inventory

import (
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/muster-gpu/muster/cuda"
	"github.com/muster-gpu/muster/internal/testrig/gputest"
	"github.com/muster-gpu/muster/internal/testrig/standin"
)

func setenv(t *testing.T, entry string) {
	name, value, _ := strings.Cut(entry, "=")
	t.Setenv(name, value)
}

// monitored gives a test that is run again on stand-ins their hardware, and a monitor.
func monitored(t *testing.T) (*standin.Hardware, *Monitor) {
	hardware := standin.NewHardware(t)
	setenv(t, hardware.Env())
	monitor, err := OpenMonitor()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { monitor.Close() })
	return hardware, monitor
}

func conditionOf(monitor *Monitor, uuid string) Condition {
	if condition, read := monitor.Condition(uuid); read {
		return condition
	}
	return Condition{Fault: "it was not read"}
}

func TestConditions(t *testing.T) {
	if !standin.Rerun(t, 2, "a") {
		return
	}
	uuids := standin.UUIDs(2, "a")
	hardware, monitor := monitored(t)
	for _, c := range []struct {
		trait            standin.Trait
		value            int
		words            string
		fatal, exclusive bool
	}{
		{standin.RecoveryAction, 1, "reset", true, false},
		{standin.RecoveryAction, 2, "reboot", true, false},
		{standin.RecoveryAction, 3, "traffic", true, false},
		{standin.RecoveryAction, 4, "once its jobs have ended", false, false},
		{standin.Lost, 1, "lost", true, false},
		{standin.MIG, 1, "MIG mode", false, false},
		{standin.ComputeMode, 2, "PROHIBITED", false, false},
		{standin.ComputeMode, 3, "", false, true},
		{standin.Unified, 1, "", false, false},
	} {
		hardware.Set(uuids[0], c.trait, c.value)
		got := conditionOf(monitor, uuids[0])
		if !strings.Contains(got.Fault, c.words) || (got.Fault == "") != (c.words == "") || got.Fatal != c.fatal || got.Exclusive != c.exclusive {
			t.Errorf("with %s %d got %+v", c.trait, c.value, got)
		}
		hardware.Set(uuids[0], c.trait, 0)
	}
	t.Setenv("MUSTER_STANDIN_DRIVER", "550.54")
	if got := conditionOf(monitor, uuids[0]); got != (Condition{}) {
		t.Errorf("with a driver that has no recovery actions got %+v", got)
	}
}

func TestALostGPUHidesNeitherTheOthersNorTheirXids(t *testing.T) {
	if !standin.Rerun(t, 4, "a") {
		return
	}
	uuids := standin.UUIDs(4, "a")
	hardware, monitor := monitored(t)
	conditionOf(monitor, uuids[0])
	conditionOf(monitor, uuids[2])
	hardware.Set(uuids[0], standin.Lost, 1)
	hardware.Set(uuids[1], standin.MIG, 1)
	hardware.Set(uuids[2], standin.Xid, 48)
	if got := monitor.Xids(); !slices.Equal(got, []Xid{{uuids[2], 48}}) {
		t.Errorf("just after the loss got %v", got)
	}
	if _, err := monitor.Load(uuids[3]); err != nil || conditionOf(monitor, uuids[3]) != (Condition{}) {
		t.Errorf("a sound GPU has %+v, %v", conditionOf(monitor, uuids[3]), err)
	}
	if _, health, err := ReadHealth(uuids[3:]); err != nil || health[0].Lost != nil {
		t.Errorf("a sound GPU has %+v, %v", health, err)
	}
	for _, number := range []int{13, 13, 48} {
		hardware.Set(uuids[3], standin.Xid, number)
	}
	if got, again := monitor.Xids(), monitor.Xids(); !slices.Equal(got, []Xid{{uuids[3], 13}, {uuids[3], 48}}) || again != nil {
		t.Errorf("got %v, and then %v", got, again)
	}
	found, err := Find("all", cuda.GPUs)
	if err != nil || len(found.GPUs) != 2 || len(found.LeftOut) != 2 || !errors.Is(found.LeftOut[1], ErrMIG) {
		t.Errorf("found %+v, %v", found, err)
	}
}

func TestAGPUOnWhichNVMLHangsIsLeftOut(t *testing.T) {
	if !standin.Rerun(t, 3, "a") {
		return
	}
	hardware, _ := monitored(t)
	hardware.Set(standin.UUIDs(3, "a")[1], standin.Hung, 1)
	cards, err := listCards(2 * time.Second)
	if err != nil {
		t.Fatal(err)
	}
	if found, _ := sortOut(cards); len(found.GPUs) != 2 || len(found.GPUs[0].Links) != 1 || !strings.Contains(found.LeftOut[0].Error(), "GPU 1 is left out: NVML hangs") {
		t.Errorf("found %+v", found)
	}
}

func TestXidsThatProgramsCauseBlameNoGPU(t *testing.T) {
	for _, number := range []int{13, 31, 43, 45, 68, 109} {
		if xid := (Xid{Number: number}); xid.BlamesGPU() || !xid.BlamesProgram() {
			t.Errorf("%v is not the program's", xid)
		}
	}
}

func TestMemoryThatIsAlsoTheHostsCountsOnce(t *testing.T) {
	if !standin.Rerun(t, 2, "a") {
		return
	}
	const node = "sys/devices/system/node/node"
	hostFS = fstest.MapFS{
		"proc/meminfo":     {Data: []byte("MemTotal: 104857600 kB\n")},
		node + "0/cpulist": {Data: []byte("0-71\n")}, node + "0/meminfo": {Data: []byte("Node 0 MemTotal: 88080384 kB\n")},
		node + "1/cpulist": {Data: []byte("\n")}, node + "1/meminfo": {Data: []byte("Node 1 MemTotal: 16777216 kB\nNode 1 MemFree: 5 kB\n")},
	}
	uuids, holdings := standin.UUIDs(2, "a"), standin.NewHoldings(t)
	setenv(t, holdings.Env())
	hardware, monitor := monitored(t)
	hardware.Set(uuids[0], standin.Unified, 1)
	hardware.Set(uuids[1], standin.NUMANode, 1)
	for i, want := range []struct{ total, free, host int64 }{{100 << 30, 74 << 30, 100 << 30}, {standin.Memory, standin.Memory - 1<<30, 84 << 30}} {
		holdings.Set(uuids[i], 7, 1<<30)
		gpus, err := GPUs(uuids[i])
		if err != nil {
			t.Fatal(err)
		}
		host, _ := HostMemory(gpus...)
		usage, _ := monitor.Usage(uuids[i])
		load, _ := monitor.Load(uuids[i])
		if gpus[0].Memory != want.total || gpus[0].Free != want.free || host != want.host || usage.Used != 1<<30 || load.MemoryTotal != want.total {
			t.Errorf("got %+v with %+v and %+v, on a host of %d", gpus[0], usage, load, host)
		}
	}
}

func TestGPUIsSoundAndCanBeLetGo(t *testing.T) {
	seen, err := cuda.GPUs()
	gputest.Need(t, err)
	gpus, err := GPUs(seen[0].UUID)
	if err != nil {
		t.Fatal(err)
	}
	monitor, err := OpenMonitor()
	for range 2 {
		if err != nil {
			t.Fatal(err)
		}
		if condition, xids := conditionOf(monitor, gpus[0].UUID), monitor.Xids(); condition.Fault != "" {
			t.Errorf("got %+v and %v", condition, xids)
		}
		t.Logf("its Xids are watched: %t", monitor.handles[gpus[0].UUID].events != nil)
		monitor.Close()
		err = monitor.Open()
	}
	monitor.Close()
	_, err = os.Stat("/sys/bus/pci/devices/" + gpus[0].BusID)
	t.Logf("its memory is of kind %d; on the bus: %q, %v", gpus[0].MemoryKind, gpus[0].BusID, err)
}
