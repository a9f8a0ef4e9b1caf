package main

import (
	"io"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"golang.org/x/sys/unix"
)

// onTerminal returns what a command shows on a terminal of that width.
func (r *rig) onTerminal(t *testing.T, columns uint16, args ...string) string {
	user, terminal := pseudoTerminal(t)
	if err := unix.IoctlSetWinsize(int(terminal.Fd()), unix.TIOCSWINSZ, &unix.Winsize{Row: 24, Col: columns}); err != nil {
		t.Fatal(err)
	}
	cmd := exec.CommandContext(t.Context(), filepath.Join(binDir, "muster"), args...)
	cmd.Env, cmd.Stdout = r.env, terminal
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	terminal.Close()
	shown, _ := io.ReadAll(user) // a terminal ends with an error
	if err := cmd.Wait(); err != nil {
		t.Fatalf("%q: %v", args, err)
	}
	return strings.ReplaceAll(string(shown), "\r\n", "\n")
}

func TestATerminalGetsWhatFitsAndAPipeGetsPlainText(t *testing.T) {
	t.Parallel()
	r := newCluster(t)
	const label, name = "purpose=a-label-that-is-too-long-for-a-narrow-terminal", "a-job-with-quite-a-long-name"
	r.startNode("a", "--label", label)
	r.submit("--name", name, "--wait-for-nodes", "-N", "9", "true")
	for line, whole := range map[string]string{"nodes": label, "jobs": name, "run --help": "", "--help": ""} {
		args := strings.Fields(line)
		shown, piped := r.onTerminal(t, 72, args...), r.muster(args...)
		for row := range strings.SplitSeq(shown, "\n") {
			if utf8.RuneCountInString(row) > 72 {
				t.Errorf("%s shows a line that does not fit: %s", line, row)
			}
		}
		control := strings.ContainsFunc(piped, func(c rune) bool { return unicode.IsControl(c) && c != '\n' })
		if shown == "" || shown == piped || control || !strings.Contains(piped, whole) {
			t.Errorf("%s shows\n%s\nand pipes %q", line, shown, piped)
		}
	}
}
