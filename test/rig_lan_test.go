package test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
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
	return h.rig.start("nsenter", append([]string{"--target", h.pid, "--net", programPath(name)}, args...)...)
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

// lan is hosts on one switch. The switch is in the head host, where clients run.
type lan struct {
	*rig
	head host
	last int // the last byte of the address that was last given out
}

// machine is a host of a lan, with the one daemon that it runs.
type machine struct {
	host
	lan        *lan
	name, addr string
	command    []string
	daemon     *process
}

func newLAN(r *rig) *lan {
	if output, err := exec.Command("unshare", "--net", "nsenter", "ip", "link", "add", "type", "bridge").CombinedOutput(); err != nil {
		r.t.Skipf("cannot make network namespaces, which takes root, ip, unshare and nsenter: %v: %s", err, output)
	}
	l := &lan{rig: r, head: newHost(r)}
	l.head.ip("link add main type bridge", "addr add "+l.newAddr()+"/24 dev main", "link set main up", "link add island type bridge", "link set island up")
	return l
}

func (l *lan) newAddr() string {
	l.last++
	return fmt.Sprint("192.0.2.", l.last)
}

func (l *lan) add(name string) *machine {
	m := &machine{host: newHost(l.rig), lan: l, name: name, addr: l.newAddr()}
	m.plug(l.head, "main", "eth0", m.addr+"/24")
	return m
}

// serve starts the cluster's coordinators, and points clients at them.
func (l *lan) serve(count int, args ...string) (coordinators []*machine) {
	var addrs []string
	for i := range count {
		coordinators = append(coordinators, l.add(fmt.Sprint("coordinator", i)))
		addrs = append(addrs, coordinators[i].addr+":7400")
	}
	l.foundCluster(strings.Join(addrs, ","))
	if count > 1 {
		args = append(args, "--peers", l.addr)
	}
	for _, m := range coordinators {
		m.command = append([]string{"coordinator", "--data-dir", m.name}, args...)
		m.boot().await("is ready")
	}
	return coordinators
}

func (l *lan) addNode(name string, cpus int) *machine {
	m := l.add(name)
	m.command = []string{"node", "--join", l.addr, "--name", name, "--data-dir", name, "--cpus", strconv.Itoa(cpus), "--memory", "1G"}
	m.boot().await("is ready")
	return m
}

// ask runs a client that must succeed, and returns its standard output.
func (l *lan) ask(args ...string) string {
	l.t.Helper()
	return l.head.start("muster", args...).expect(0).stdout.String()
}

func (m *machine) boot() *process {
	m.daemon = m.start(m.command[0], m.command[1:]...)
	return m.daemon
}

// moveTo plugs the machine into the switch "main" or "island". Packets between the two vanish, as behind a broken uplink.
func (m *machine) moveTo(bridge string) {
	m.lan.head.ip("link set eth0-" + m.pid + " master " + bridge)
}

// dropPacketsTo addresses them to a network card that does not exist.
func (m *machine) dropPacketsTo(others ...*machine) (undo func()) {
	for _, other := range others {
		m.ip("neigh replace " + other.addr + " dev eth0 lladdr 02:00:00:00:00:01")
	}
	return func() { m.ip("neigh flush dev eth0 nud permanent") }
}

// needShaping skips the test unless narrow can work.
func (l *lan) needShaping() {
	if output, err := exec.Command("unshare", "--net", "tc", "qdisc", "add", "dev", "lo", "root", "tbf", "rate", "1gbit", "burst", "64kb", "latency", "50ms").CombinedOutput(); err != nil {
		l.t.Skipf("cannot slow a link, which takes tc and its tbf: %v: %s", err, output)
	}
}

// These rates are far below what a starved CPU can send, and far apart, so that a busy host does not change which link is slow.
const soundRate, slowRate = "160mbit", "20mbit"

// narrow limits what the machine sends.
func (m *machine) narrow(rate string) {
	m.start("tc", "qdisc", "replace", "dev", "eth0", "root", "tbf", "rate", rate, "burst", "64kb", "latency", "50ms").expect(0)
}

func (m *machine) changeAddr() {
	m.addr = m.lan.newAddr()
	m.ip("addr flush dev eth0", "addr add "+m.addr+"/24 dev eth0")
}

func (m *machine) holds(d descendant) bool {
	ours, _ := os.Readlink("/proc/" + m.pid + "/ns/net")
	theirs, _ := os.Readlink(d.proc("ns/net"))
	return ours == theirs
}

func list[T any](l *lan, args ...string) (items []T, err error) {
	client := l.head.start("muster", append(args, "--json")...)
	if client.wait() != 0 {
		return nil, errors.New(client.String())
	}
	return items, json.Unmarshal([]byte(client.stdout.String()), &items)
}
