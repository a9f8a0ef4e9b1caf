package doctor

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/muster-gpu/muster/internal/datadir"
	"github.com/muster-gpu/muster/internal/dl"
	"github.com/muster-gpu/muster/internal/wire"
	"github.com/muster-gpu/muster/job"
)

func TestMain(m *testing.M) {
	if IsChild() {
		hostChecks[1].run = map[string]func(*examination) []job.Finding{
			"crash": func(*examination) []job.Finding { panic("as a driver might") },
			"hang": func(*examination) []job.Finding {
				_ = os.WriteFile(os.Getenv("MARK"), nil, 0o600)
				select {}
			},
		}[os.Getenv("FAULT")]
		os.Exit(Main())
	}
	os.Exit(m.Run())
}

// expect takes, for each finding, its level and then some of its words.
func expect(t *testing.T, findings []job.Finding, want ...string) {
	t.Helper()
	if len(findings) != len(want) {
		t.Fatalf("got %+v, want %q", findings, want)
	}
	for i, f := range findings {
		level, words, _ := strings.Cut(want[i], " ")
		if string(f.Level) != level || !strings.Contains(f.Node+" "+f.Detail+"; "+f.Advice, words) {
			t.Errorf("got %+v, want %q", f, want[i])
		}
	}
}

func TestACheckThatCrashesOrHangsIsNamed(t *testing.T) {
	for fault, want := range map[string]string{"crash": "fail the check crashed", "hang": "fail the check hung"} {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		mark := filepath.Join(t.TempDir(), "hangs")
		go func() {
			for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
				if _, err := os.Stat(mark); err == nil {
					cancel()
				}
			}
		}()
		found := Examine(ctx, Host{DataDir: t.TempDir(), Env: []string{"FAULT=" + fault, "MARK=" + mark}})
		cancel()
		expect(t, found[len(found)-1:], want)
		if len(found) != 2 || found[1].Check != checkShared {
			t.Errorf("got %+v", found)
		}
	}
}

func TestNCCLThatIsNotInstalled(t *testing.T) {
	if _, err := dl.Open(dl.NCCL); !errors.Is(err, dl.ErrNotInstalled) {
		t.Skipf("this host has NCCL, or cannot look for it: %v", err)
	}
	e := new(examination)
	expect(t, e.checkNCCL(), "skip not needed without a GPU")
	e.GPUs, e.driver.CUDA = []string{"GPU-1"}, 12080
	expect(t, e.checkNCCL(), "fail pip install nvidia-nccl-cu12 in the environment that the node starts in")
}

func TestInfiniBandAndMemlock(t *testing.T) {
	for _, c := range []struct {
		states          []string
		verbs           bool
		ports, lowLimit string
	}{
		{nil, false, "skip no ports", "ok 64 KiB, which matters only with InfiniBand"},
		{[]string{"4: ACTIVE"}, false, "warn --device /dev/infiniband", "ok matters only"},
		{[]string{"4: ACTIVE", "1: DOWN"}, true, "ok active: mlx5_0:1 (InfiniBand, 400 Gb/sec); down: mlx5_1:1", "fail LimitMEMLOCK=infinity"},
		{[]string{"1: DOWN"}, true, "warn every port is down", "ok matters only"},
		{[]string{"2: INIT"}, true, "warn subnet manager", "ok matters only"},
	} {
		root := fstest.MapFS{}
		for card, state := range c.states {
			for file, text := range map[string]string{"state": state, "rate": "400 Gb/sec (4X NDR)", "link_layer": "InfiniBand"} {
				root[fmt.Sprintf("sys/class/infiniband/mlx5_%d/ports/1/%s", card, file)] = &fstest.MapFile{Data: []byte(text + "\n")}
			}
		}
		if c.verbs {
			root["dev/infiniband/uverbs0"] = &fstest.MapFile{}
		}
		f := readFabric(root)
		expect(t, []job.Finding{f.judge(), judgeMemlock(64<<10, false, f.usable())}, c.ports, c.lowLimit)
	}
	expect(t, []job.Finding{judgeMemlock(64<<10, true, true), judgeMemlock(1<<64-1, false, true)}, "ok CAP_IPC_LOCK", "ok unlimited")
}

func TestRoomOnDisksAndInSharedMemory(t *testing.T) {
	expect(t, []job.Finding{
		judgeDisk("/d", datadir.Disk{Size: 1 << 40, Free: 1 << 20}),
		judgeDisk("/d", datadir.Disk{Size: 1 << 40, Free: 1 << 30}),
		judgeDisk("/d", datadir.Disk{Size: 1 << 40, Free: 1 << 35, NFS: true}),
		judgeDisk("/d", datadir.Disk{Size: 1 << 40, Free: 1 << 35}),
		judgeSharedMemory(datadir.Disk{Size: 64 << 20, Free: 64 << 20}, nil),
		judgeSharedMemory(datadir.Disk{Size: 1 << 34, Free: 1 << 33}, nil),
	}, "fail only 1 MiB free under /d", "warn --data-dir", "warn NFS", "ok 32 GiB free", "warn --shm-size", "ok 8 GiB free")
}

func TestOnlyTheOddClockIsNamed(t *testing.T) {
	clocks := func(seconds ...int) (checkups []job.Checkup) {
		for i, ahead := range seconds {
			checkups = append(checkups, job.Checkup{Node: string(rune('a' + i)), ClockAhead: time.Duration(ahead) * time.Second})
		}
		return checkups
	}
	expect(t, judgeClocks(clocks(0, -90)), "ok a", "warn b 1m30s behind")
	expect(t, judgeClocks(clocks(5)), "warn a 5s ahead of")
	expect(t, judgeClocks(clocks(60, 60, 60)), "ok a", "ok b", "ok c")
	expect(t, judgeClocks([]job.Checkup{{ClockAhead: 2 * time.Second, ClockDoubt: 2 * time.Second}}), "skip too slowly")
}

func TestDifferentVersionsAreListedRarestFirst(t *testing.T) {
	var findings []job.Finding
	for i, version := range []string{"2.28.3", "2.21.5", "2.28.3", ""} {
		node := string(rune('a' + i))
		findings = append(findings, job.Finding{Node: node, Check: checkNCCL, Value: version}, job.Finding{Node: node, Check: checkDriver, Value: "580"})
	}
	expect(t, judgeAgreement(findings), "warn NCCL differs: 2.21.5 on b; 2.28.3 on a, c", "ok agree on the driver")
}

func TestTheFewestNodesAreBlamedForTheNetwork(t *testing.T) {
	network := func(nodes string, cuts ...string) (checkups []job.Checkup) {
		for _, node := range strings.Split(nodes, "") {
			checkup := job.Checkup{Node: node, Address: "192.0.2.1:9", Unreached: map[string]string{}}
			for _, cut := range cuts {
				if to, ours := strings.CutPrefix(cut, node); ours {
					checkup.Unreached[to] = "no answer"
				}
			}
			checkups = append(checkups, checkup)
		}
		return checkups
	}
	expect(t, judgeNetwork(network("a")))
	expect(t, judgeNetwork(network("ab", "ab")), "fail b cannot be reached at 192.0.2.1:9 from a (no answer);")
	expect(t, judgeNetwork(network("abc", "ab", "ac")), "fail a cannot reach b, c (no answer);", "ok b", "ok c")
	expect(t, judgeNetwork(network("abcd", "ac", "bc", "dc", "ca")), "fail c cannot be reached at 192.0.2.1:9 from a, b, d (no answer), and cannot reach a", "ok a", "ok b", "ok d")
	loopback := network("ab", "ab")
	loopback[1].Address = "127.0.0.1:9"
	expect(t, judgeNetwork(loopback), "fail --advertise")
}

func TestABeaconIsKnownByItsGreetingAndGoesOut(t *testing.T) {
	beacon := &Beacon{IP: "127.0.0.1"}
	defer beacon.Close()
	address, greeting, err := beacon.Light(time.Minute)
	if again, _, _ := beacon.Light(time.Minute); err != nil || again != address {
		t.Fatalf("lit at %s and at %s: %v", address, again, err)
	}
	beacons := []wire.Beacon{{Node: "self"}, {Node: "right", Address: address, Greeting: greeting}, {Node: "wrong", Address: address, Greeting: "other"}}
	if got := fmt.Sprint(Reach(t.Context(), "self", beacons)); got != "map[wrong:something else answers at that address]" {
		t.Errorf("got %s", got)
	}
	if _, _, err := beacon.Light(0); err != nil {
		t.Fatal(err)
	}
	beacon.serving.Wait()
	beacons[1].Address, beacons[1].Greeting, err = beacon.Light(time.Minute)
	if unreached := Reach(t.Context(), "self", beacons[:2]); err != nil || len(unreached) > 0 {
		t.Errorf("lit again: %v, %v", unreached, err)
	}
	beacon.Close()
	if _, _, err := beacon.Light(time.Minute); !errors.Is(err, net.ErrClosed) {
		t.Errorf("lit after Close: %v", err)
	}
}

func TestTwoHundredNodesMakeAShortTable(t *testing.T) {
	var findings []job.Finding
	for i := range 200 {
		node := fmt.Sprint("n", i)
		findings = append(findings, attribute(node, checkNCCL, fail("missing", "install it"))...)
		findings = append(findings, attribute(node, checkDisk, ok(fmt.Sprint(i, " GiB free")))...)
	}
	report := NewReport("cluster", findings)
	want := "[[disk ok 200 nodes on n0: 0 GiB free; --json has the others] [nccl fail n0, n1, n2, n3, n4 and 195 more missing] [      fix: install it]]"
	if got := fmt.Sprint(report.Rows()[1:]); got != want || report.OK || report.Summary() != "200 failures, 0 warnings." {
		t.Errorf("got %s, and %s", got, report.Summary())
	}
}
