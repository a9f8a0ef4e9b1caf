package client

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/muster-gpu/muster/job"
)

func TestSplitWords(t *testing.T) {
	for line, want := range map[string][]string{
		"--lr  0.1\t-v":      {"--lr", "0.1", "-v"},
		`'' a"b c"'d' e\ f`:  {"", "ab cd", "e f"},
		`"\"\n" '\' $x *`:    {`"\n`, `\`, "$x", "*"},
		"caf\xe9 it\\'s #no": {"caf\xe9", "it's", "#no"},
		`it's`:               nil,
		`--lr 0.1 \`:         nil,
		`a\\`:                {`a\`},
	} {
		if got, err := splitWords(line); !slices.Equal(got, want) || (err != nil) != (want == nil) {
			t.Errorf("%s: got %q, %v", line, got, err)
		}
	}
}

func TestArrayArgsAsEditorsSaveThem(t *testing.T) {
	for _, text := range []string{
		"a 1\nb\n", "a 1\r\nb", "a 1\rb\r", "\ufeff# sweep\ra 1\r\n\n\ufeffb\n\x1a", "\xff\xfea\x00 \x001\x00\r\x00\n\x00b\x00",
	} {
		spec := job.Spec{ArrayArgsFile: filepath.Join(t.TempDir(), "args")}
		if err := os.WriteFile(spec.ArrayArgsFile, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		err := readArrayArgs(&spec)
		if err != nil || !slices.EqualFunc(spec.ArrayArgs, [][]string{{"a", "1"}, {"b"}}, slices.Equal) {
			t.Errorf("%q: got %q, %v", text, spec.ArrayArgs, err)
		}
	}
}
