package job

import (
	"math"
	"slices"
	"strings"
	"testing"
)

func TestBenchSizes(t *testing.T) {
	for _, c := range []struct {
		bench Bench
		want  []int64
	}{
		{Bench{MinBytes: 8, MaxBytes: 100, StepFactor: 3}, []int64{8, 24, 72}},
		{Bench{MinBytes: 0, MaxBytes: 4, StepFactor: 2}, []int64{0, 1, 2, 4}},
		{Bench{MinBytes: 0, MaxBytes: 0, StepFactor: 2}, []int64{0}},
		{Bench{MinBytes: 10, MaxBytes: 30, StepFactor: 1, StepBytes: 10}, []int64{10, 20, 30}},
		{Bench{MinBytes: 1 << 62, MaxBytes: math.MaxInt64, StepFactor: 4}, []int64{1 << 62}},
	} {
		if got := c.bench.Sizes(); !slices.Equal(got, c.want) {
			t.Errorf("%+v gave %v", c.bench, got)
		}
	}
}

func TestBenchValidateNamesTheSetting(t *testing.T) {
	for words, spoil := range map[string]func(*Bench){
		`unknown collective "x"`: func(b *Bench) { b.Collective = "x" },
		`(-o) "xor"`:             func(b *Bench) { b.Op = "xor" },
		"-d":                     func(b *Bench) { b.Type = 0 },
		"(-e 4)":                 func(b *Bench) { b.MaxBytes = 4 },
		"more than any device":   func(b *Bench) { b.MaxBytes = math.MaxInt64 },
		"never grow":             func(b *Bench) { b.StepFactor, b.StepBytes = 1, 0 },
		"raise -i":               func(b *Bench) { b.StepFactor, b.StepBytes = 1, 1 },
		"-n 0":                   func(b *Bench) { b.Iterations = 0 },
		"negative":               func(b *Bench) { b.Root = -2 },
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
