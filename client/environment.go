package client

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/muster-gpu/muster/internal/wire"
	"github.com/muster-gpu/muster/job"
)

// environmentOf returns the variables that a job's ranks take from this process and from the spec. Later ones win.
func environmentOf(spec *job.Spec) ([]string, error) {
	env := slices.DeleteFunc(os.Environ(), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		if len(spec.Command) == 0 {
			// Ranks that are not the user's processes have no use for the rest, which may hold secrets.
			return spec.ExportNone || !wire.Inheritable(name) || !strings.HasPrefix(name, "NCCL_")
		}
		return !wire.Inheritable(name) || spec.ExportNone && name != "PATH"
	})
	var given []string
	for _, path := range spec.EnvFiles {
		variables, err := readEnvFile(path)
		if err != nil {
			return nil, &job.InvalidError{Err: fmt.Errorf("--env-file: %w", err)}
		}
		given = append(given, variables...)
	}
	for _, variable := range append(given, spec.Env...) {
		name, _, hasValue := strings.Cut(variable, "=")
		value, isSet := os.LookupEnv(name)
		switch {
		case name == wire.TokenVariable:
			return nil, &job.InvalidError{Err: fmt.Errorf("the job sets %s, and ranks never hold the cluster's token", name)}
		case hasValue:
			env = append(env, variable)
		case isSet:
			env = append(env, name+"="+value)
		default:
			return nil, &job.InvalidError{Err: fmt.Errorf("the job passes on %s, which is not set here; give it a value with %s=VALUE", name, name)}
		}
	}
	return env, nil
}

// readEnvFile reads lines of K=V, as Docker and dotenv do, and expands nothing. Its errors never quote a value.
func readEnvFile(path string) (variables []string, err error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	if slices.Contains(text, 0) {
		return nil, fmt.Errorf("%s is not UTF-8 text; save it as that", path)
	}
	lines := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(strings.TrimPrefix(string(text), "\ufeff"))
	for number, line := range strings.Split(lines, "\n") {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		name, value, hasValue := strings.Cut(strings.TrimPrefix(line, "export "), "=")
		name = strings.TrimSpace(name)
		if name == "" || strings.Trim(strings.ToUpper(name), "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.") != "" {
			return nil, fmt.Errorf("%s:%d: the line is not NAME=VALUE", path, number+1)
		}
		if hasValue {
			value, whole := unquote(strings.TrimSpace(value))
			if !whole {
				return nil, fmt.Errorf("%s:%d: the quotes around the value of %s do not end with its line", path, number+1, name)
			}
			name += "=" + value
		}
		variables = append(variables, name)
	}
	return variables, nil
}

// unquote takes off a value's quotes, and a comment after it.
func unquote(value string) (_ string, whole bool) {
	if value == "" || value[0] != '"' && value[0] != '\'' {
		value, _, _ = strings.Cut(value, " #")
		return strings.TrimSpace(value), true
	}
	var inside strings.Builder
	for i := 1; i < len(value); i++ {
		if value[i] == value[0] {
			rest := strings.TrimSpace(value[i+1:])
			return inside.String(), rest == "" || rest[0] == '#'
		}
		if value[0] == '"' && (strings.HasPrefix(value[i:], `\"`) || strings.HasPrefix(value[i:], `\\`)) {
			i++
		}
		inside.WriteByte(value[i])
	}
	return "", false
}
