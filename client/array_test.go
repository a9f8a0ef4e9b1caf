package client

import (
	"slices"
	"testing"
)

func TestSplitWords(t *testing.T) {
	for line, want := range map[string][]string{
		"--lr  0.1\t-v":      {"--lr", "0.1", "-v"},
		`'' a"b c"'d' e\ f`:  {"", "ab cd", "e f"},
		`"\"\n" '\' $x *`:    {`"\n`, `\`, "$x", "*"},
		"caf\xe9 it\\'s #no": {"caf\xe9", "it's", "#no"},
		`it's`:               nil,
	} {
		if got, err := splitWords(line); !slices.Equal(got, want) || (err != nil) != (want == nil) {
			t.Errorf("%s: got %q, %v", line, got, err)
		}
	}
}
