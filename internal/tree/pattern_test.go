package tree

import (
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

func TestPatternsLeaveOutWhatGitDoes(t *testing.T) {
	if _, err := exec.LookPath("git"); err != nil {
		t.Skip("there is no git to compare with")
	}
	rules := []string{"a/**\n!a/x.py", "a/**\n!a/**/\n!*.py", "**/a/b", "a/**.py", "[!x].py", "[[:digit:]]", "x[-.]py", "x[.-]py", `\[!x]`, "x.py  ", `x\ `}
	globs := []string{"a", "b", "*", "**", "**", "*.py", "?", "[!a]", "x.py"}
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	for range 150 {
		text := ""
		for range 1 + random.IntN(3) {
			text += pick("", "", "!") + pick("", "", "/") + pick(globs...)
			for range random.IntN(3) {
				text += "/" + pick(globs...)
			}
			text += pick("", "", "/") + "\n"
		}
		rules = append(rules, text)
	}

	files := map[string]string{}
	for i, text := range rules {
		files[strconv.Itoa(i)+"/.gitignore"] = text
		for _, name := range []string{"x.py", "y.py", "x ", "7", "[!x]", "a/x.py", "a/y.py", "a/7", "a/a/b", "a/b/x.py", "a/b/a/7", "b/a", "b/b/x.py"} {
			files[strconv.Itoa(i)+"/"+name] = ""
		}
	}
	dir := makeDir(t, files)
	git := exec.CommandContext(t.Context(), "sh", "-c", "git init -q && git ls-files -z --others --exclude-per-directory=.gitignore")
	git.Dir, git.Env = dir, []string{"PATH=" + os.Getenv("PATH")}
	listed, err := git.Output()
	must(t, err)
	ours, theirs := names(t, dir), strings.Split(string(listed), "\x00")
	for name := range files {
		if sent := slices.Contains(ours, name); filepath.Base(name) != ".gitignore" && sent != slices.Contains(theirs, name) {
			folder, _, _ := strings.Cut(name, "/")
			t.Errorf("%q: sent is %t under %q", name, sent, files[folder+"/.gitignore"])
		}
	}
}

func TestMusterignoreWinsOverADeeperGitignore(t *testing.T) {
	dir := makeDir(t, map[string]string{
		".musterignore": "!model.pt\n*.key\n", "sub/.gitignore": "*.pt\n!test.key\n", "sub/model.pt": "", "sub/old.pt": "", "sub/test.key": "",
	})
	if got := names(t, dir); !slices.Equal(got, []string{"sub/model.pt"}) {
		t.Errorf("got %q", got)
	}
}
