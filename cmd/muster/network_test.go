package main

import (
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/muster-gpu/muster/job"
)

// host is a network namespace, which lives as long as a process of the rig's that sleeps in it.
type host struct {
	rig *rig
	pid string
}

func newHost(r *rig) host {
	sleeper := r.start("unshare", "--net", "sh", "-c", "ip link set lo up && echo up && exec sleep 1000").await("up\n")
	return host{r, strconv.Itoa(sleeper.cmd.Process.Pid)}
}

func (h host) start(name string, args ...string) *process {
	if programs[name] != nil {
		name = filepath.Join(binDir, name)
	}
	return h.rig.start("nsenter", append([]string{"--target", h.pid, "--net", name}, args...)...)
}

func (h host) ip(commands ...string) {
	for _, command := range commands {
		h.start("ip", strings.Fields(command)...).expect(0)
	}
}

// plug joins h to a bridge of the head host.
func (h host) plug(head host, bridge, device, address string) {
	port := device + "-" + h.pid
	head.ip(fmt.Sprintf("link add %s type veth peer name %s netns %s", port, device, h.pid), "link set "+port+" up master "+bridge)
	h.ip("addr add "+address+" dev "+device, "link set "+device+" up")
}

func TestAJobAcrossThreeNetworkNamespaces(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	head := newLAN(r).head
	r.env = append(r.env, "MUSTER_ADDR=192.0.2.1")
	head.ip("link add data type bridge", "link set data up")
	head.start("coordinator").await("ready at 192.0.2.1:7400")

	var hosts []host
	for i, name := range []string{"a", "b"} {
		h := newHost(r)
		h.plug(head, "main", "eth0", fmt.Sprintf("192.0.2.%d/24", 10+i))
		// The coordinator has no address on this network, so only ranks can use it.
		h.plug(head, "data", "fast0", fmt.Sprintf("198.51.100.%d/24", 10+i))
		h.start("node", "--join", "192.0.2.1", "--name", name, "--data-interface", "fast0").await("is ready")
		hosts = append(hosts, h)
	}
	muster := func(args ...string) string { return hosts[1].start("muster", args...).expect(0).stdout.String() }

	r.expectLines(muster("run", "-N", "2", "--", "sh", "-c", `echo $MASTER_ADDR $NCCL_SOCKET_IFNAME $(ip -4 -brief addr show eth0 | grep -o '192[0-9.]*') $(testrank)`),
		"[0] 198.51.100.10 =fast0 192.0.2.10 7 1", "[1] 198.51.100.10 =fast0 192.0.2.11 7 1")
	muster("example", "kmeans")
	muster("run", "-N", "2", "-f", "kmeans/job.yaml")
	if listing := muster("jobs", "-a"); strings.Count(listing, string(job.Succeeded)) != 2 {
		t.Errorf("got %s", listing)
	}
}
