package main

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

// The tutorial's files are saved and its commands typed, just as a reader would.
func TestTheTutorial(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../../docs/tutorial.md")
	if err != nil {
		t.Skipf("the docs are not beside this binary: %v", err)
	}
	r := newRig(t)
	for _, file := range regexp.MustCompile("(?s)as `([^`]+)`:\n\n```\\w+\n(.*?)```").FindAllSubmatch(page, -1) {
		r.write(string(file[1]), string(file[2]))
	}
	commands := regexp.MustCompile("(?m)^\\$ (.*)\n((?:[^$`].*\n)*)").FindAllSubmatch(page, -1)
	if len(commands) == 0 {
		t.Fatal("the tutorial has no commands")
	}
	for _, command := range commands {
		words := strings.Fields(string(command[1]))
		if got := r.start(words[0], words[1:]...).expect(0).stdout.String(); got != string(command[2]) {
			t.Errorf("%s printed %q, and the tutorial shows %q", command[1], got, command[2])
		}
	}
}
