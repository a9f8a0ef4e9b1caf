// Package test tests the whole system: real daemons, command lines and ranks, on loopback or in network namespaces.
package test

import (
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"testing"
)

// helpers are the programs that the tests run beside Muster. Each is this test binary under another name.
var helpers = map[string]func() int{
	"nats-server":  natsServer,
	"as-account":   asAccount,
	"cuda-devices": cudaDevices,
	"visible-gpus": visibleGPUs,
	"testrank":     asRank(reduceRanks),
	"survivor":     together(asRank(survive)),
	"latecomer":    together(asRank(comeLate)),
	"steprank":     asRank(stepTogether),
}

// programs are Muster's own, which TestMain builds.
var programs = []string{"muster", "node", "coordinator"}

// binDir holds the programs and the helpers, and cacheDir the kernels that all tests share.
var binDir, cacheDir string

func TestMain(m *testing.M) {
	if helper := helpers[filepath.Base(os.Args[0])]; helper != nil {
		os.Exit(helper())
	}
	// Under nohup the tests' processes would ignore SIGHUP too. A signal that is caught here has its default action in them.
	if signal.Ignored(syscall.SIGHUP) {
		signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP)
	}
	// These tests mostly wait, so a small host runs more of them at once than it has cores. -parallel overrides this.
	_ = flag.Set("test.parallel", strconv.Itoa(max(runtime.GOMAXPROCS(0), 4))) // package testing defines the flag
	code, err := runTests(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

func runTests(m *testing.M) (int, error) {
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	if binDir, err = os.MkdirTemp("", "muster-test-"); err != nil {
		return 0, err
	}
	defer os.RemoveAll(binDir)
	cacheDir = filepath.Join(binDir, "cache")
	for name := range helpers {
		if err := os.Symlink(self, filepath.Join(binDir, name)); err != nil {
			return 0, err
		}
	}
	if built := os.Getenv("MUSTER_TEST_BINARY"); built != "" {
		err = linkPrograms(built)
	} else {
		err = buildPrograms()
	}
	if err != nil {
		return 0, err
	}
	return m.Run(), nil
}

// buildPrograms builds with the race detector if the tests have it, so that it covers the daemons too.
func buildPrograms() error {
	args := []string{"build", "-buildvcs=false", "-ldflags=-w", "-o", binDir}
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		args = append(args, "-race")
	}
	for _, name := range programs {
		args = append(args, checkout+"/cmd/"+name)
	}
	if output, err := exec.Command("go", args...).CombinedOutput(); err != nil {
		return fmt.Errorf("go build: %w\n%s", err, output)
	}
	return nil
}

// linkPrograms serves a host without Go, such as a GPU host, from one muster that was built elsewhere.
func linkPrograms(muster string) error {
	err := os.Symlink(muster, filepath.Join(binDir, "muster"))
	for _, verb := range programs[1:] {
		script := fmt.Sprintf("#!/bin/sh\nexec %s/muster %s \"$@\"\n", binDir, verb)
		err = errors.Join(err, os.WriteFile(filepath.Join(binDir, verb), []byte(script), 0o755))
	}
	return err
}

// listSources keeps go test from reusing a result after a change to the programs, which these tests do not import.
// It notices a change in any folder that was listed while a test ran, so every rig calls this.
var listSources = sync.OnceFunc(func() {
	_ = filepath.WalkDir(checkout, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && (entry.Name() == ".git" || path == checkout+"/build") {
			return fs.SkipDir
		}
		return nil
	})
})
