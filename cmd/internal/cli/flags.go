package cli

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/muster-gpu/muster/job"
)

// parsedFlag is a flag that hands each of its values to a function.
type parsedFlag struct {
	placeholder string
	set         func(string) error
}

func (f parsedFlag) Set(text string) error { return f.set(text) }
func (f parsedFlag) Type() string          { return f.placeholder }
func (f parsedFlag) String() string        { return "" }

// into returns a flag that parses its value into target.
func into[T any](target *T, placeholder string, parse func(string) (T, error)) parsedFlag {
	return parsedFlag{placeholder, func(text string) (err error) {
		*target, err = parse(text)
		return err
	}}
}

func parsePositive(text string) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n < 1 || n > 1<<20 {
		return 0, fmt.Errorf("%q is not a whole number from 1 to %d", text, 1<<20)
	}
	return n, nil
}

func parseIP(text string) (netip.Addr, error) {
	ip, err := netip.ParseAddr(text)
	if err != nil || ip.IsUnspecified() {
		return ip, fmt.Errorf("%q is not an IP address at which others could reach this host", text)
	}
	return ip, nil
}

// assignment is a value for a named thing.
type assignment struct{ name, value string }

func assignments(target *[]assignment, placeholder string) parsedFlag {
	return parsedFlag{placeholder, func(text string) error {
		name, value, found := strings.Cut(text, "=")
		if !found || name == "" {
			return fmt.Errorf("write it as %s", placeholder)
		}
		*target = append(*target, assignment{name, value})
		return nil
	}}
}

// settingFlags are the flags that describe a job. They are kept until the job file has been read, which they override.
type settingFlags []assignment

// register adds a flag for each of job.Settings that keep accepts.
func (s *settingFlags) register(flags *pflag.FlagSet, shorthands map[string]string, keep func(key string) bool) {
	for _, setting := range job.Settings() {
		if !keep(setting.Key) {
			continue
		}
		value := parsedFlag{setting.Value, func(text string) error {
			*s = append(*s, assignment{setting.Key, text})
			return new(job.Spec).Set(setting.Key, text) // so that the error names the flag
		}}
		if setting.Value == "" {
			value.placeholder = "bool"
		}
		flag := flags.VarPF(value, strings.ReplaceAll(setting.Key, "_", "-"), shorthands[setting.Key], setting.Usage)
		if setting.Value == "" {
			flag.NoOptDefVal = "true"
		}
	}
}

func (s settingFlags) has(key string) bool {
	return slices.ContainsFunc(s, func(setting assignment) bool { return setting.name == key })
}

func (s settingFlags) applyTo(spec *job.Spec) error {
	// Both say where the command runs, so either flag overrides either key.
	if s.has("chdir") || s.has("upload") {
		spec.Chdir, spec.Upload = "", ""
	}
	if s.has("on") {
		spec.On = nil
	}
	// A flag that is repeated adds to itself, and not to the file's list.
	for key, list := range map[string]*[]string{"after": &spec.After, "after_any": &spec.AfterAny, "nodelist": &spec.NodeList, "exclude": &spec.Exclude} {
		if s.has(key) {
			*list = nil
		}
	}
	for _, setting := range s {
		if err := spec.Set(setting.name, setting.value); err != nil {
			return usageErrorf("--%s: %w", strings.ReplaceAll(setting.name, "_", "-"), err)
		}
	}
	return nil
}
