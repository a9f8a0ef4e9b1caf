package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
)

// descendant is a process that a rig has started, or that one of those has.
type descendant struct {
	pid          int
	command, env string // with NUL after each word
}

func (d descendant) proc(name string) string {
	return filepath.Join("/proc", strconv.Itoa(d.pid), name)
}

func (d descendant) openFiles() (targets []string) {
	links, _ := filepath.Glob(d.proc("fd/*"))
	for _, link := range links {
		target, _ := os.Readlink(link)
		targets = append(targets, target)
	}
	return targets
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

func (r *rig) expectNoProcess() {
	r.t.Helper()
	r.eventually(func() error {
		if left := r.descendants(); len(left) > 0 {
			return fmt.Errorf("process %d is left: %q", left[0].pid, left[0].command)
		}
		return nil
	})
}

func (r *rig) expectGone(pid int) {
	r.t.Helper()
	if err := syscall.Kill(pid, 0); err == nil {
		r.t.Errorf("process %d outlived its job", pid)
	}
}
