//go:build cgo && !gorgonia

package inventory

import (
	"fmt"
	"maps"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/muster-gpu/muster/cuda"
	"github.com/muster-gpu/muster/internal/testrig/gputest"
	"github.com/muster-gpu/muster/internal/testrig/standin"
)

func TestSelection(t *testing.T) {
	const mask, breaks = "CUDA_VISIBLE_DEVICES=", "MUSTER_STANDIN_BREAK="
	uuids := standin.UUIDs(4, "a")
	for name, c := range map[string]struct {
		env  string
		want map[string]string // by selection: the numbers, or a part of the error
	}{
		"plain": {"A=B", map[string]string{
			"all": "[0 1 2 3]", "none": "[]", "3, 1": "[1 3]", strings.ToUpper(uuids[2]) + ",0": "[0 2]", "4": `no GPU is "4"`,
			"1,": `no GPU is ""`, "1," + uuids[1]: "GPU 1 is listed twice", uuids[0][:12]: "UUIDs of 4 GPUs",
		}},
		"CUDA's numbers":   {mask + "0,2", map[string]string{"all": "[1 3]", "3": "[3]", "0": "GPU 0 is hidden by CUDA_VISIBLE_DEVICES=0,2"}},
		"UUIDs":            {mask + uuids[3] + "," + uuids[0], map[string]string{"all": "[0 3]", "1": "hidden"}},
		"all hidden":       {mask, map[string]string{"all": "[]", "0": "hidden"}},
		"mask is wrong":    {mask + "7", map[string]string{"all": "CUDA_VISIBLE_DEVICES=7: "}},
		"MIG":              {mask + "MIG-1234", map[string]string{"all": "MIG instances are not supported"}},
		"broken driver":    {breaks + "driver", map[string]string{"all": "version mismatch; to do without them, use --gpus none", "none": "[]"}},
		"one GPU lost":     {breaks + "2", map[string]string{"all": "[0 1 3]", "0,3": "[0 3]", uuids[2] + "," + uuids[3]: "[3]", "2": "GPU 2: open it: GPU is lost"}},
		"setting is wrong": {"MUSTER_LIBNVML=/absent", map[string]string{"all": "MUSTER_LIBNVML is /absent"}},
	} {
		t.Run(name, func(t *testing.T) {
			if !standin.Rerun(t, 4, "a", c.env) {
				return
			}
			for selection, want := range c.want {
				gpus, err := GPUs(selection)
				var numbers []int
				for _, gpu := range gpus {
					numbers = append(numbers, gpu.Index)
					if !reflect.DeepEqual(gpu, GPU{
						UUID: uuids[gpu.Index], Name: standin.Name, Index: gpu.Index, Minor: standin.FirstMinor + gpu.Index,
						BusID: fmt.Sprintf("57a9:a%d:00.0", gpu.Index), Memory: standin.Memory, Free: standin.Memory, Links: gpu.Links,
					}) {
						t.Errorf("%q: got %+v", selection, gpu)
					}
				}
				if err == nil && fmt.Sprint(numbers) != want || err != nil && !strings.Contains(err.Error(), want) {
					t.Errorf("%q: got %v, %v; want %s", selection, numbers, err, want)
				}
			}
		})
	}
}

func TestLinks(t *testing.T) {
	if !standin.Rerun(t, 6, "a") {
		return
	}
	u := standin.UUIDs(6, "a")
	gpus, err := GPUs("1")
	if want := map[string]int{u[0]: 3, u[2]: 3, u[3]: 10, u[4]: 1, u[5]: 1}; err != nil || !maps.Equal(gpus[0].Links, want) {
		t.Errorf("got %+v, %v", gpus, err)
	}
}

func TestMonitor(t *testing.T) {
	for _, driver := range []string{"580.1", "535.54.03"} { // the second writes longer entries in its list of processes
		t.Run(driver, func(t *testing.T) {
			if standin.Rerun(t, 2, "a", "MUSTER_STANDIN_DRIVER="+driver) {
				testMonitor(t)
			}
		})
	}
}

func testMonitor(t *testing.T) {
	uuids, holdings := standin.UUIDs(2, "a"), standin.NewHoldings(t)
	name, path, _ := strings.Cut(holdings.Env(), "=")
	t.Setenv(name, path)
	monitor, err := OpenMonitor()
	if err != nil {
		t.Fatal(err)
	}
	expect := func(uuid string, want Usage) {
		t.Helper()
		if got, err := monitor.Usage(uuid); err != nil || got.Used != want.Used || !maps.Equal(got.ByPID, want.ByPID) {
			t.Errorf("got %+v, %v; want %+v", got, err, want)
		}
	}
	for pid, bytes := range map[int]int64{7: 100, 8: 20, 9: standin.Unknown} {
		holdings.Set(uuids[1], pid, bytes)
	}
	expect(uuids[0], Usage{})
	expect(uuids[1], Usage{120, map[int]int64{7: 100, 8: 20}})
	if gpus, err := GPUs("1"); err != nil || gpus[0].Free != standin.Memory-120 {
		t.Errorf("beside the monitor, got %+v, %v", gpus, err)
	}
	holdings.Set(uuids[1], 7, 0)
	expect(uuids[1], Usage{20, map[int]int64{8: 20}})
	if _, err := monitor.Usage("GPU-absent"); err == nil {
		t.Error("an absent GPU gave no error")
	}
	monitor.Close()
	if _, err := monitor.Usage(uuids[0]); err == nil {
		t.Error("a closed monitor gave no error")
	}
}

func TestTheLoadSaysWhatThrottlesAGPU(t *testing.T) {
	if !standin.Rerun(t, 2, "a", "MUSTER_STANDIN_BREAK=health") {
		return
	}
	monitor, err := OpenMonitor()
	if err != nil {
		t.Fatal(err)
	}
	defer monitor.Close()
	for i, want := range []string{"[thermal]", "[power_cap]"} {
		if load, err := monitor.Load(standin.UUIDs(2, "a")[i]); err != nil || fmt.Sprint(load.Throttled) != want {
			t.Errorf("GPU %d: got %v, %v; want %s", i, load.Throttled, err, want)
		}
	}
}

func TestGPUMonitorSeesAnOpenContext(t *testing.T) {
	device, err := cuda.Open("cuda:0", cuda.Options{})
	gputest.Need(t, err)
	defer device.Close()
	monitor, err := OpenMonitor()
	if err != nil {
		t.Fatal(err)
	}
	defer monitor.Close()
	usage, err := monitor.Usage(device.Info().UUID)
	if err != nil || usage.Used < max(1, usage.ByPID[os.Getpid()]) {
		t.Errorf("with a context open, got %+v, %v", usage, err)
	}
	t.Logf("pid %d: %+v", os.Getpid(), usage)
}

func TestNoDriverMeansNone(t *testing.T) {
	if _, err := listCards(ReadingTimeout); err == nil || HasNVIDIAHardware() {
		t.Skip("this host has NVIDIA's driver or hardware")
	}
	if gpus, err := GPUs("all"); gpus != nil || err != nil {
		t.Errorf("all gave %v, %v", gpus, err)
	}
	if _, err := GPUs("0"); err == nil {
		t.Error("GPU 0 was not missed")
	}
}

func TestGPUsAgreeWithCUDA(t *testing.T) {
	seen, err := cuda.GPUs()
	gputest.Need(t, err)
	gpus, err := GPUs("all")
	if err != nil || len(gpus) != len(seen) {
		t.Fatalf("got %v, %v; CUDA sees %v", gpus, err, seen)
	}
	for _, info := range seen {
		gpus, err := GPUs(info.UUID)
		if err != nil {
			t.Fatal(err)
		}
		gpu := gpus[0]
		if gpu.Name != info.Name || gpu.Free > info.Memory || info.Memory > gpu.Memory {
			t.Errorf("got %+v; CUDA sees %+v", gpu, info)
		}
		t.Logf("%+v", gpu)
	}
}
