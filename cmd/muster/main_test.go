package main

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/muster-gpu/muster/cmd/internal/cli"
	"github.com/muster-gpu/muster/cmd/internal/node"
)

// The tests run real processes. Each is this test binary under another name, so the race
// detector covers the daemons, and a GPU host needs nothing but this one file.
var programs = map[string]func() int{
	"muster":      cli.Muster,
	"node":        cli.Node,
	"coordinator": cli.Coordinator,
	"nats-server": natsServer,
	"testrank":    asRank(reduceRanks),
	"survivor":    asRank(survive),
	"latecomer":   asRank(comeLate),
	"steprank":    asRank(stepTogether),
}

// binDir holds a link for each of programs, and cacheDir the kernels that all tests share.
var binDir, cacheDir string

func TestMain(m *testing.M) {
	node.RunIfChild()
	if program := programs[filepath.Base(os.Args[0])]; program != nil {
		os.Exit(program())
	}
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
	for name := range programs {
		if err := os.Symlink(self, filepath.Join(binDir, name)); err != nil {
			return 0, err
		}
	}
	return m.Run(), nil
}
