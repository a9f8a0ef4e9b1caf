package main

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/muster-gpu/muster/cluster"
)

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
	r.env = append(r.env, "MUSTER_TOKEN="+cluster.NewToken().Secret())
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
	l.addr = strings.Join(addrs, ",")
	l.env = append(l.env, "MUSTER_ADDR="+l.addr)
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

func (m *machine) changeAddr() {
	m.addr = m.lan.newAddr()
	m.ip("addr flush dev eth0", "addr add "+m.addr+"/24 dev eth0")
}

// descendant is a process that a rig has started, or that one of those has.
type descendant struct {
	pid          int
	command, env string // with NUL after each word
}

func (d descendant) proc(name string) string {
	return filepath.Join("/proc", strconv.Itoa(d.pid), name)
}

func (r *rig) descendants() (found []descendant) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, _ := strconv.Atoi(entry.Name())
		d := descendant{pid: pid}
		if env, _ := os.ReadFile(d.proc("environ")); bytes.Contains(env, []byte(r.marker()+"\x00")) {
			command, _ := os.ReadFile(d.proc("cmdline"))
			found = append(found, descendant{pid, string(command), string(env)})
		}
	}
	return found
}

func (m *machine) holds(d descendant) bool {
	ours, _ := os.Readlink("/proc/" + m.pid + "/ns/net")
	theirs, _ := os.Readlink(d.proc("ns/net"))
	return ours == theirs
}

func (d descendant) openFiles() (targets []string) {
	links, _ := filepath.Glob(d.proc("fd/*"))
	for _, link := range links {
		target, _ := os.Readlink(link)
		targets = append(targets, target)
	}
	return targets
}
