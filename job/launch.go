package job

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// launchSettings say how a job's ranks are started.
var launchSettings = []Setting{
	{"chdir", "DIR", "run the command in this directory on the nodes (default: the current one)", func(s *Spec, v string) error { s.Chdir = v; return nil }},
	{"env", "K[=V]", "set a variable for the ranks, or pass on your own", func(s *Spec, v string) error { s.Env = append(s.Env, v); return nil }},
	{"export", "all|none", "whether ranks inherit your environment (default all)", setExport},
}

func setExport(s *Spec, text string) error {
	s.ExportNone = strings.EqualFold(text, "none")
	if !s.ExportNone && !strings.EqualFold(text, "all") {
		return fmt.Errorf("%q is neither all nor none", text)
	}
	return nil
}

func (s *Spec) checkLaunch() error {
	for _, text := range slices.Concat([]string{s.Chdir}, s.Command, s.Env) {
		if strings.ContainsRune(text, 0) {
			return errors.New("an argument, directory or variable of the job holds a NUL byte")
		}
	}
	for _, variable := range s.Env {
		if variable == "" || variable[0] == '=' {
			return errors.New("--env needs a name: write K=V, or K to pass on your own value")
		}
	}
	return nil
}
