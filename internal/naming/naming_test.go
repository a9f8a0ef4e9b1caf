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
