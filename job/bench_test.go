package job

import (
	"math"
	"strings"
	"testing"
)

func TestBenchValidateNamesTheSetting(t *testing.T) {
	for words, spoil := range map[string]func(*Bench){
		`unknown collective "x"`:      func(b *Bench) { b.Collective = "x" },
		`(-o) "xor"`:                  func(b *Bench) { b.Op = "xor" },
		"-d":                          func(b *Bench) { b.Type = 0 },
		"(-e 4)":                      func(b *Bench) { b.MaxBytes = 4 },
		"more than any device":        func(b *Bench) { b.MaxBytes = math.MaxInt64 },
		"never grow":                  func(b *Bench) { b.StepFactor, b.StepBytes = 1, 0 },
		"raise -i":                    func(b *Bench) { b.StepFactor, b.StepBytes = 1, 1 },
		"(-f -1)":                     func(b *Bench) { b.StepFactor = -1 },
		`"mean"; did you mean "avg"?`: func(b *Bench) { b.Op = "mean" },
		`"mulsum"; use one of`:        func(b *Bench) { b.Op = "mulsum" },
		"-n 0":                        func(b *Bench) { b.Iterations = 0 },
		"negative":                    func(b *Bench) { b.Root = -2 },
	} {
		bench := DefaultBench("allreduce")
		if err := bench.Validate(); err != nil {
			t.Fatal(err)
		}
		spoil(&bench)
		if err := bench.Validate(); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("got %v, want %q", err, words)
		}
	}
}
