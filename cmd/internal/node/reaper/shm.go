package reaper

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/muster-gpu/muster/cmd/internal/hang"
)

const (
	shmDir = "/dev/shm"
	// samplePause is the time between notes of what a running job holds, for the case that the kernel kills it.
	samplePause = 2 * time.Second
	// lookTimeout bounds the reading of processes' mappings, which waits while one is stuck in a driver.
	lookTimeout = time.Second
	// trackerTimeout is how long Python's resource trackers may outlive the order to kill.
	trackerTimeout = 3 * time.Second
	maxShmFiles    = 100_000
)

// fileID names a file whatever its path. A semaphore is mapped under another name than it ends up with.
type fileID struct{ device, inode uint64 }

func idOf(info fs.FileInfo) fileID {
	stat := info.Sys().(*syscall.Stat_t)
	return fileID{stat.Dev, stat.Ino}
}

// shmFiles holds paths below shmDir.
type shmFiles map[fileID]string

// sharedMemory removes what killed processes leave in /dev/shm, where it would take up memory until the host restarts.
//
// Nothing records who made a file there. So one is removed only if it belongs to the job's user, has appeared since the
// job began, was mapped or open for writing by a process when that was killed, and is then open nowhere on
// the host. What a job has written and closed stays, like any other file. A /dev/shm of the job's own would need root,
// and would hide what a user has put there for it.
type sharedMemory struct {
	before   map[string]bool // the names in shmDir when the job began
	claimed  shmFiles
	borrowed bool // a killed process had mapped a file that was there before, or is another user's
	// interrupted is set if the ranks did not end by themselves. Otherwise a file that a leftover has open only for writing may be their result.
	interrupted bool
	sampled     atomic.Pointer[shmFiles]

	trackers     members
	trackersHeld time.Time
}

func watchSharedMemory() *sharedMemory {
	s := &sharedMemory{before: map[string]bool{}, claimed: shmFiles{}}
	entries, _ := os.ReadDir(shmDir)
	for _, entry := range entries {
		s.before[entry.Name()] = true
	}
	go func() { // for as long as the reaper runs
		for range time.Tick(samplePause) {
			var held shmFiles
			if fresh := s.newFiles(); len(fresh) > 0 {
				held, _ = heldBy(readMembers(nil), fresh, true)
			}
			s.sampled.Store(&held)
		}
	}()
	return s
}

// newFiles lists this user's files that have appeared since the job began, also in new folders.
func (s *sharedMemory) newFiles() shmFiles {
	found, seen := shmFiles{}, 0
	_ = fs.WalkDir(os.DirFS(shmDir), ".", func(path string, entry fs.DirEntry, err error) error {
		if seen++; seen > maxShmFiles {
			return fs.SkipAll
		}
		if err != nil || path == "." {
			return nil //nolint:nilerr // what cannot be read is not removed
		}
		var info fs.FileInfo
		if !s.before[path] {
			info, _ = entry.Info()
		}
		switch isOwn := info != nil && int(info.Sys().(*syscall.Stat_t).Uid) == os.Geteuid(); {
		case !isOwn && entry.IsDir():
			return fs.SkipDir
		case isOwn && info.Mode().IsRegular():
			found[idOf(info)] = path
		}
		return nil
	})
	return found
}

// heldBy returns those of the files that the processes may write to as shared memory, and whether they map any other in shmDir.
// With writeOnly, that includes those that they cannot read, unless as standard output or error, which makes a file a log.
func heldBy(f members, files shmFiles, writeOnly bool) (held shmFiles, others bool) {
	held = shmFiles{}
	for _, m := range f {
		for line := range strings.Lines(m.read("maps")) {
			if !strings.Contains(line, " "+shmDir+"/") {
				continue
			}
			var span, access, offset string
			var major, minor uint32
			var inode uint64
			_, _ = fmt.Sscanf(line, "%s %s %s %x:%x %d", &span, &access, &offset, &major, &minor, &inode)
			if id := (fileID{unix.Mkdev(major, minor), inode}); files[id] == "" {
				others = others || !strings.HasSuffix(line, " (deleted)\n")
			} else if access == "rw-s" {
				held[id] = files[id]
			}
		}
		descriptors, _ := numberedEntries(fmt.Sprintf("/proc/%d/fd", m.PID))
		for _, fd := range descriptors {
			link := fmt.Sprintf("/proc/%d/fd/%d", m.PID, fd)
			if target, _ := os.Readlink(link); !strings.HasPrefix(target, shmDir+"/") {
				continue
			}
			opened, err := os.Lstat(link) // the link's mode shows how the file was opened
			info, statErr := os.Stat(link)
			if err != nil || statErr != nil || files[idOf(info)] == "" {
				continue
			}
			if access := opened.Mode() & 0o600; access == 0o600 || access == 0o200 && writeOnly && fd > syscall.Stderr {
				held[idOf(info)] = files[idOf(info)]
			}
		}
	}
	return held, others
}

// claim notes the files of processes that are about to be killed.
func (s *sharedMemory) claim(f members) {
	if len(f) == 0 {
		return
	}
	fresh := s.newFiles()
	if len(fresh) == 0 {
		return
	}
	var held shmFiles
	var others bool
	interrupted := s.interrupted
	if !hang.ReturnsWithin(lookTimeout, func() { held, others = heldBy(f, fresh, interrupted) }) {
		s.borrowed = true // for all that is known
		return
	}
	maps.Copy(s.claimed, held)
	s.borrowed = s.borrowed || others
}

// rankEnded claims what the job held a moment ago, if the kernel has killed the rank or, by a shell's exit code, the program in it.
func (s *sharedMemory) rankEnded(code int) {
	switch syscall.Signal(code - codeSignalled) {
	case syscall.SIGKILL, syscall.SIGSEGV, syscall.SIGBUS, syscall.SIGABRT:
		if held := s.sampled.Load(); held != nil {
			maps.Copy(s.claimed, *held)
		}
	default:
	}
}

// holdTrackers stops Python's resource trackers, so that they can run after the other processes are dead.
// A tracker knows of the segments that its program has made and closed, and removes them when that ends.
func (s *sharedMemory) holdTrackers(f members) {
	if s.borrowed || len(s.newFiles()) == 0 {
		return
	}
	for _, m := range f {
		if (m.ignored|m.blocked).has(syscall.SIGTERM, syscall.SIGINT) && strings.Contains(m.read("cmdline"), "resource_tracker") {
			s.trackers, s.trackersHeld = append(s.trackers, m), time.Now()
			_ = m.signal(syscall.SIGSTOP)
		}
	}
}

func (s *sharedMemory) sparedTrackers() (spared []Identity) {
	for _, m := range s.trackers {
		if time.Since(s.trackersHeld) < trackerTimeout {
			spared = append(spared, m.Identity)
		}
	}
	return spared
}

// releaseTrackers lets them run, unless a file is still in use: a tracker also removes what its program had only attached to.
func (s *sharedMemory) releaseTrackers() {
	if len(s.trackers) == 0 {
		return
	}
	if !s.eachUnused(func(*os.Root, string) {}) {
		s.trackers = nil
	}
	for _, m := range s.trackers {
		_ = m.signal(syscall.SIGCONT)
	}
}

// removeClaimed is called once none of the job's processes is left.
func (s *sharedMemory) removeClaimed() {
	s.eachUnused(func(root *os.Root, path string) {
		for path != "." && root.Remove(path) == nil { // and the folders that it leaves empty
			path = filepath.Dir(path)
		}
	})
}

// eachUnused visits the claimed files that nobody has open or mapped, and reports whether that was all that still exist.
// The kernel grants a write lease on no other file, whoever has it open and in whatever container.
func (s *sharedMemory) eachUnused(visit func(root *os.Root, path string)) (all bool) {
	if len(s.claimed) == 0 {
		return true
	}
	root, err := os.OpenRoot(shmDir)
	if err != nil {
		return false
	}
	defer root.Close()
	all = true
	for id, path := range s.claimed {
		file, err := root.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
		if err != nil {
			continue
		}
		if info, err := file.Stat(); err == nil && idOf(info) == id {
			if _, err := unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_WRLCK); err == nil {
				visit(root, path)
			} else {
				all = false
			}
		}
		file.Close()
	}
	return all
}
