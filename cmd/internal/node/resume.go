package node

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/muster-gpu/muster/cmd/internal/node/cgroup"
	"github.com/muster-gpu/muster/cmd/internal/node/folder"
	"github.com/muster-gpu/muster/cmd/internal/node/rank"
	"github.com/muster-gpu/muster/cmd/internal/node/step"
	"github.com/muster-gpu/muster/cmd/internal/node/supervisor"
	"github.com/muster-gpu/muster/cmd/internal/node/uptime"
	"github.com/muster-gpu/muster/internal/backoff"
	"github.com/muster-gpu/muster/internal/wire"
)

// A daemon that is killed or reloaded leaves its supervisors running, and the next one takes its place. That one
// keeps the boot id, so to the coordinator the node was only silent.
//
// A new boot id tells the coordinator that nothing of the old boot runs. So it is taken only after a leave with
// every attempt acknowledged, after a reboot of the host, or else once whatever is left of the old boot has been killed.

const (
	bootFile     = "boot"
	attemptsDir  = "attempts" // has a folder for each attempt, with these files
	recordFile   = "record"
	outcomeFile  = "outcome"
	shutDownFile = "shut-down" // is empty, and there only if a leave has stopped the attempt
)

const supervisorTimeout = 5 * time.Second

// bootRecord is what one daemon hands on to the next.
type bootRecord struct {
	ID           string        `json:"id"`
	Name         string        `json:"name"`
	Boot         string        `json:"boot"`
	Born         time.Duration `json:"born"`
	Term         uint64        `json:"term"`
	Coordinators []string      `json:"coordinators"`
}

// record is enough of an attempt to finish it.
type record struct {
	ID         wire.AttemptID  `json:"id"`
	Assignment wire.Assignment `json:"assignment"` // on the disk without its Env, which may hold secrets
	Index      int             `json:"index"`
	Cgroup     cgroup.Dir      `json:"cgroup"` // which the next daemon might look for elsewhere
}

// outcome is an attempt that is Done.
type outcome struct {
	Report wire.AttemptReport `json:"report"`
	Stuck  []stuckProcess     `json:"stuck"`
}

// saveBoot is called by one goroutine at a time.
func (n *Node) saveBoot(term uint64, coordinators []string) error {
	return folder.Save(n.dir.Path, bootFile, &bootRecord{ID: n.id, Name: n.config.Name, Boot: n.boot, Born: n.born, Term: term, Coordinators: coordinators})
}

func (a *attempt) saveRecord() error {
	r := record{ID: a.group.Attempt, Assignment: *a.group.Assignment, Index: a.group.Index, Cgroup: a.group.Cgroup}
	r.Assignment.Env = nil
	if err := os.Mkdir(a.folder, 0o700); err != nil {
		return err
	}
	return folder.Save(a.folder, recordFile, &r)
}

func (a *attempt) saveOutcome() {
	a.node.mu.Lock()
	stuck := slices.Clone(a.stuck)
	a.node.mu.Unlock()
	err := folder.Save(a.folder, outcomeFile, &outcome{Report: a.recorder.snapshot(), Stuck: stuck})
	if err != nil && !errors.Is(err, fs.ErrNotExist) { // one that was refused has no folder
		a.log.Warn("cannot store how a job ended", "error", err)
	}
}

// markShutDown comes before a leave stops the ranks, so that whichever daemon reports their exits names the node as the cause.
func (a *attempt) markShutDown() {
	if a.stopping() || a.ranksGone.Err() != nil {
		return
	}
	a.recorder.update(func(r *wire.AttemptReport) { r.ShutDown = true })
	err := os.WriteFile(filepath.Join(a.folder, shutDownFile), nil, 0o600)
	if err == nil || errors.Is(err, fs.ErrNotExist) { // one without a folder has no ranks yet
		return
	}
	// Without the mark only a new boot id keeps the next daemon from passing the exits off as the job's own.
	a.log.Warn("cannot store that the node is stopping a job", "error", errors.Join(err, os.Remove(a.node.dir.Join(bootFile))))
}

func (a *attempt) deleteRecord() {
	// The record goes first, so that what a crash leaves is not taken for an attempt that has yet to end.
	_ = os.Remove(filepath.Join(a.folder, recordFile))
	if err := os.RemoveAll(a.folder); err != nil {
		a.log.Warn("cannot remove a job's record", "error", err)
	}
}

// findAttempts settles the boot id, and returns the attempts that earlier daemons left.
func (n *Node) findAttempts() (found []*attempt, err error) {
	dir := n.dir.Join(attemptsDir)
	if err := errors.Join(os.MkdirAll(dir, 0o700), os.MkdirAll(n.scratch(), 0o700)); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var damaged []string
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		r, err := folder.Load[record](path, recordFile)
		switch {
		case errors.Is(err, fs.ErrNotExist): // it was never reported, or is over
			n.killAll(entry.Name())
			_ = os.RemoveAll(path) // the next start tries again
		case err != nil || r.ID.String() != entry.Name() || r.Index < 0 || r.Index >= len(r.Assignment.Gang):
			damaged = append(damaged, entry.Name())
		default:
			found = append(found, n.attemptOf(r))
		}
	}
	last, err := folder.Load[bootRecord](n.dir.Path, bootFile)
	if err == nil && last.ID == n.id && last.Name == n.config.Name && len(damaged) == 0 {
		n.boot, n.born, n.term, n.coordinatorAddrs = last.Boot, last.Born, last.Term, last.Coordinators
	} else {
		n.boot, n.born = rand.Text(), uptime.Now()
	}
	for _, a := range found {
		if a.group.ID != n.id { // The host has rebooted, or this directory is a copy and the cgroup is the original's.
			a.group.Cgroup = ""
		}
		if a.group.Boot != n.boot {
			n.killAll(a.group.Attempt.String())
			n.removeCgroup(a.group.Cgroup)
		}
	}
	for _, name := range damaged {
		if err := n.setAside(name); err != nil {
			return nil, err
		}
	}
	if last == nil || last.Boot != n.boot {
		if err := n.saveBoot(0, nil); err != nil {
			return nil, fmt.Errorf("store the node's boot id: %w", err)
		}
	}
	return found, n.sweepScratch(found)
}

// setAside ends an attempt whose record cannot be read, and keeps its files for its user.
func (n *Node) setAside(name string) error {
	n.killAll(name)
	kept := n.dir.Join("damaged-job-" + name)
	dir := filepath.Join(n.scratch(), name)
	for _, path := range append(step.Parcels(dir), dir) {
		if err := os.Rename(path, kept+strings.TrimPrefix(path, dir)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	n.config.Log.Warn("the record of an attempt is damaged, so the node has ended all its jobs", "attempt", name, "files", kept)
	return os.RemoveAll(filepath.Join(n.dir.Join(attemptsDir), name))
}

// sweepScratch removes what belongs to no attempt, such as the files of a device worker that was killed.
func (n *Node) sweepScratch(attempts []*attempt) error {
	entries, err := os.ReadDir(n.scratch())
	for _, entry := range entries {
		path := filepath.Join(n.scratch(), entry.Name())
		if !slices.ContainsFunc(attempts, func(a *attempt) bool { return a.group.Dir == path }) {
			if err := step.Sweep(path); err != nil { // a user can see to that, so it must not keep the node from starting
				n.config.Log.Warn("cannot remove a job's files", "error", err)
			}
		}
	}
	return err
}

// resume takes up an attempt that an earlier daemon left. Its supervisor is directed at once,
// but its steps are finished only once the node is connected.
func (n *Node) resume(a *attempt) error {
	over, err := folder.Load[outcome](a.folder, outcomeFile)
	if err == nil {
		a.recorder.report = over.Report
		a.finish()
		if a.group.ID == n.id { // or else the host has rebooted
			a.stuck = over.Stuck
		}
	} else {
		a.recorder.enter(wire.Started)
	}
	if _, err := os.Stat(filepath.Join(a.folder, shutDownFile)); err == nil {
		a.recorder.report.ShutDown = true
		a.advance(wire.Stop)
	}
	a.holdsGrant = true
	if !a.group.InWorkers() {
		config := a.supervisorConfig()
		if over != nil {
			config.Changed = func(*supervisor.State) {}
		}
		handle, err := supervisor.Attach(config)
		if err != nil {
			return fmt.Errorf("reach the supervisor of job %s: %w", a.group.Attempt.Job, err)
		}
		a.adopt(handle)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.track(a, func() {
		a.log.Info("found a job again")
		if over != nil || a.finishResumed() {
			a.conclude()
		} else if handle := a.handle(); handle != nil {
			handle.Close()
		}
	})
	return nil
}

// awaitSupervisors gives those of the resumed attempts a moment to tell their state. Until then one that is suspended seems to hold its GPUs.
func (n *Node) awaitSupervisors(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, supervisorTimeout)
	defer cancel()
	for range (backoff.Policy{First: time.Millisecond, Longest: 50 * time.Millisecond}).Tries(ctx) {
		n.mu.Lock()
		unheard := slices.ContainsFunc(n.liveAttempts(), func(a *attempt) bool { return !a.listed.Load() && a.done.Err() == nil })
		n.mu.Unlock()
		if !unheard {
			return
		}
	}
}

// finishResumed waits for the ranks, and finishes the steps. It returns false if the daemon closes first.
func (a *attempt) finishResumed() bool {
	n, lost := a.node, a.lostGPU()
	if lost != "" {
		a.blameGPU(lost, "it was lost while the node's daemon was down")
		a.advance(wire.Kill)
	}
	if handle := a.handle(); handle != nil {
		select {
		case <-handle.Ended():
			a.afterSupervisor(handle)
		case <-n.ctx.Done():
			return false
		}
	} else {
		a.endRemaining(rank.Lost("its node's daemon was restarted, and the device's worker with it"))
		a.endRanks()
	}
	a.listed.Store(true)
	select {
	case <-n.connected:
	case <-n.ctx.Done():
		return false
	}
	steps := append([]step.Step{a.logStep(), step.Directory(a.group, a.log), a.cgroupStep()}, a.startSteps()...)
	for _, s := range slices.Backward(steps) {
		if s.After != nil {
			s.After()
		}
	}
	a.lastLook()
	a.saveOutcome()
	return true
}

// reclaimAttempts does for the resumed attempts what had to wait for the connection.
func (n *Node) reclaimAttempts(resumed []*attempt) {
	for _, a := range resumed {
		if a.done.Err() != nil {
			continue
		}
		if err := a.logStep().Before(); err != nil {
			a.log.Warn("cannot open a job's log again", "error", err)
		}
		if a.group.Address != n.offer.Address && a.ranksGone.Err() == nil {
			a.disown("its node has come back at another address")
		}
	}
	n.logs.EndOrphans()
	close(n.connected)
}
