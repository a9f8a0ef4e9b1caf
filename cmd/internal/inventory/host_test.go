package inventory

import (
	"runtime"
	"testing"
	"testing/fstest"
)

func TestHostLimits(t *testing.T) {
	const unified = "30 24 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw\n"
	for name, c := range map[string]struct {
		files  map[string]string
		memory int64
		cpus   int
	}{
		"no cgroups": {nil, 64 << 30, 16},
		"no limits": {map[string]string{
			"proc/self/mountinfo": unified, "proc/self/cgroup": "0::/a\n",
			"sys/fs/cgroup/a/memory.max": "max\n", "sys/fs/cgroup/a/cpu.max": "max 100000\n",
		}, 64 << 30, 16},
		"an ancestor's limits": {map[string]string{
			"proc/self/mountinfo": unified, "proc/self/cgroup": "0::/job/step\n",
			"sys/fs/cgroup/job/memory.max": "4096\n", "sys/fs/cgroup/job/step/memory.max": "8192\n",
			"sys/fs/cgroup/job/cpu.max": "250000 100000\n", "sys/fs/cgroup/other/cpu.max": "1 100000\n",
		}, 4096, 3},
		"a container's own namespace": {map[string]string{
			"proc/self/mountinfo": unified, "proc/self/cgroup": "0::/\n",
			"sys/fs/cgroup/memory.max": "4096\n", "sys/fs/cgroup/cpu.max": "50000 100000\n",
		}, 4096, 1},
		"version 1, mounted in part": {map[string]string{
			"proc/self/mountinfo": "1 2 0:1 /docker/x /cg/mem ro - cgroup cgroup rw,memory\n" +
				"1 2 0:2 /docker/x /cg/cpu ro - cgroup cgroup rw,cpu,cpuacct\n",
			"proc/self/cgroup":             "5:memory:/docker/x\n4:cpu,cpuacct:/docker/x\n3:cpuset:/\n",
			"cg/mem/memory.limit_in_bytes": "4096\n", "cg/cpu/cpu.cfs_quota_us": "400000\n", "cg/cpu/cpu.cfs_period_us": "100000\n",
		}, 4096, 4},
		"version 1 without limits": {map[string]string{
			"proc/self/mountinfo": "1 2 0:1 / /cg ro - cgroup cgroup rw,memory,cpu\n", "proc/self/cgroup": "5:memory,cpu:/\n",
			"cg/memory.limit_in_bytes": "9223372036854771712\n", "cg/cpu.cfs_quota_us": "-1\n", "cg/cpu.cfs_period_us": "100000\n",
		}, 64 << 30, 16},
	} {
		root := fstest.MapFS{"proc/meminfo": {Data: []byte("MemTotal:       67108864 kB\nMemFree: 1 kB\n")}}
		for path, text := range c.files {
			root[path] = &fstest.MapFile{Data: []byte(text)}
		}
		memory, err := hostMemory(root)
		if count := cpus(root, 16); err != nil || memory != c.memory || count != c.cpus {
			t.Errorf("%s: got %d bytes and %d CPUs (%v), want %d and %d", name, memory, count, err, c.memory, c.cpus)
		}
	}
}

func TestThisHost(t *testing.T) {
	memory, err := HostMemory()
	if err != nil || memory < 1<<20 || CPUs() < 1 || CPUs() > runtime.NumCPU() {
		t.Errorf("got %d bytes and %d CPUs: %v", memory, CPUs(), err)
	}
}
