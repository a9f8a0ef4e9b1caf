package naming

import (
	"fmt"
	"testing"
)

func TestFind(t *testing.T) {
	known := []string{"max_restarts", "Rate", "rate", "grid"}
	for name, want := range map[string]string{
		"maxRestarts": "0 <nil>",
		"rate":        "2 <nil>",
		"RATE":        `-1 unknown key "RATE"; did you mean "Rate"?`,
		"gird":        `-1 unknown key "gird"; did you mean "grid"?`,
		"max":         `-1 unknown key "max"; did you mean "max_restarts"?`,
		"x":           `-1 unknown key "x"; use one of max_restarts, Rate, rate, grid`,
	} {
		if got := fmt.Sprint(Find("key", name, known)); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestNearestGoesByMeaningAndMakesNoWildGuess(t *testing.T) {
	known := []string{"sum", "prod", "min", "max", "avg", "totals"}
	for name, want := range map[string]string{
		"mean": "avg", "Average": "avg", "add": "sum", "mul": "prod", "product": "prod", "maximum": "max",
		"total": "totals", "mni": "min", "mx": "max",
		"and": "", "band": "", "mulsum": "", "": "",
	} {
		if got, _ := Nearest(name, known); got != want {
			t.Errorf("%q: got %q, want %q", name, got, want)
		}
	}
	if got, found := Nearest("mean", []string{"min"}); found {
		t.Errorf("with no avg, got %q", got)
	}
}
