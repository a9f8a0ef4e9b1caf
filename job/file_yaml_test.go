package job

import (
	"fmt"
	"strings"
	"testing"
)

func TestASyntaxErrorNamesItsOwnLine(t *testing.T) {
	const top = "kernels: k.cu\nsteps:\n  - zero: x\n  - kernel: k\n    threads: 1\n"
	for _, wrong := range []string{"    args: [x.shape[0]]", "    args: [x, y", "   args: [x]", " - zero: x", "  - {zero: x"} {
		_, err := parseFile([]byte(top + wrong + "\noutputs: {x: x.csv}\n"))
		if !strings.HasPrefix(fmt.Sprint(err), "line 6: not valid YAML") {
			t.Errorf("%q: got %v", wrong, err)
		}
	}
}
