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
	{"upload", "DIR", "send this directory to the nodes, and run the command in the copy", func(s *Spec, v string) error { s.Upload = v; return nil }},
	{"env", "K[=V]", "set a variable for the ranks, or pass on your own", func(s *Spec, v string) error { s.Env = append(s.Env, v); return nil }},
	{"env_file", "FILE", "set the variables of a file of K=V lines", func(s *Spec, v string) error { s.EnvFiles = append(s.EnvFiles, v); return nil }},
	{"export", "all|none", "whether ranks inherit your environment (default all)", setExport},
	{"pty", "", "give rank 0 a terminal", func(s *Spec, v string) error { return setSwitch(&s.PTY, v) }},
	{"jax", "", "set what a bare jax.distributed.initialize() looks for", func(s *Spec, v string) error { return setSwitch(&s.JAX, v) }},
	{"virtual_local_rank", "", "show each rank only its own GPU, and a LOCAL_RANK of 0", func(s *Spec, v string) error { return setSwitch(&s.VirtualLocalRank, v) }},
}

func setExport(s *Spec, text string) error {
	s.ExportNone = strings.EqualFold(text, "none")
	if !s.ExportNone && !strings.EqualFold(text, "all") {
		return fmt.Errorf("%q is neither all nor none", text)
	}
	return nil
}

func (s *Spec) checkLaunch() error {
	if len(s.Command) == 0 && (s.Chdir != "" || s.Upload != "" || s.Stdin || s.PTY || s.JAX || s.VirtualLocalRank) {
		return errors.New("--chdir, --upload, --pty, --jax and --virtual-local-rank are for commands, and this job has none")
	}
	if s.Chdir != "" && s.Upload != "" {
		return errors.New("with --upload the command runs in the copy, so it takes no --chdir")
	}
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
