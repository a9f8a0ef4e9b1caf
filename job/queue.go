package job

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/muster-gpu/muster/internal/duration"
)

const (
	maxPriority     = 1_000_000
	maxListed       = 1000
	maxListedLength = 128
)

// queueSettings say when and where a job may run.
var queueSettings = []Setting{
	{"time", "DURATION", "stop the job after this long; a job with a limit can start early, in a gap", setTime},
	{"priority", "N", "higher goes first (default 0)", setPriority},
	{"preemptible", "", "let a job of higher priority stop this one, which then runs again", func(s *Spec, v string) error { return setSwitch(&s.Preemptible, v) }},
	{"after", "JOB[,...]", "wait for these jobs to succeed, and be cancelled if one does not", func(s *Spec, v string) error { return addList(&s.After, v) }},
	{"after_any", "JOB[,...]", "wait for these jobs to end", func(s *Spec, v string) error { return addList(&s.AfterAny, v) }},
	{"array", "A-B[%N]", "run the command once for each index, at most N at once", setArray},
	{"array_args", "FILE", "run the command once for each line, with the line's words as more arguments", func(s *Spec, v string) error { s.ArrayArgsFile = v; return nil }},
	{"on", "LABEL=VALUE[,...]", "run only on nodes with these labels", setOn},
	{"nodelist", "NODE[,...]", "run only on nodes among these", func(s *Spec, v string) error { return addList(&s.NodeList, v) }},
	{"exclude", "NODE[,...]", "keep off these nodes", func(s *Spec, v string) error { return addList(&s.Exclude, v) }},
}

// takesList reports whether the setting's value is a list with commas.
func (s Setting) takesList() bool { return strings.HasSuffix(s.Value, "[,...]") }

func setNodes(s *Spec, text string) error {
	least, most, elastic := strings.Cut(text, ":")
	s.MaxNodes = 0
	if err := setCount(&s.Nodes, least, 1); err != nil || !elastic {
		return err
	}
	return setCount(&s.MaxNodes, most, s.Nodes)
}

func setTime(s *Spec, text string) (err error) {
	if s.Time, err = duration.Parse(text); err == nil && s.Time == 0 {
		return errors.New("the limit must be above 0; leave it out for none")
	}
	return err
}

func setPriority(s *Spec, text string) (err error) {
	if s.Priority, err = strconv.Atoi(text); err != nil {
		return fmt.Errorf("%q is not a whole number", text)
	}
	return nil
}

func addList(list *[]string, text string) error {
	for item := range strings.SplitSeq(text, ",") {
		if item = strings.TrimSpace(item); !isWord(item) {
			return fmt.Errorf("%q is not a list of names with commas between them", text)
		}
		*list = append(*list, item)
	}
	return nil
}

func setOn(s *Spec, text string) error {
	if s.On == nil {
		s.On = Labels{}
	}
	return s.On.Set(text)
}

// Labels describe a node, as in rack=a.
type Labels map[string]string

// Set adds each LABEL=VALUE of a list with commas. It makes Labels that are not nil a [flag.Value].
func (l Labels) Set(text string) error {
	for item := range strings.SplitSeq(text, ",") {
		label, value, _ := strings.Cut(strings.TrimSpace(item), "=")
		if !isWord(label) || !isWord(value) {
			return fmt.Errorf("%q is not LABEL=VALUE, each of 1 to %d printable bytes", item, maxListedLength)
		}
		if other, given := l[label]; given && other != value {
			return fmt.Errorf("%s cannot be both %s and %s; a node has one value for each label", label, other, value)
		}
		l[label] = value
	}
	return nil
}

// String lists the labels in their order, as Set takes them.
func (l Labels) String() string {
	if len(l) == 0 {
		return ""
	}
	items := make([]string, 0, len(l))
	for label, value := range l {
		items = append(items, label+"="+value)
	}
	slices.Sort(items)
	return strings.Join(items, ",")
}

// isWord reports whether text can be an item of a list with commas, and is safe in a terminal.
func isWord(text string) bool {
	return text != "" && len(text) <= maxListedLength && utf8.ValidString(text) &&
		!strings.ContainsFunc(text, func(r rune) bool { return r == ',' || unicode.IsControl(r) })
}

func (s *Spec) checkQueue() error {
	names := slices.Concat(s.After, s.AfterAny, s.NodeList, s.Exclude)
	for label, value := range s.On {
		names = append(names, label, value)
	}
	switch {
	case s.MaxNodes != 0 && (s.MaxNodes < s.Nodes || s.MaxNodes < 0 || s.MaxNodes > maxRanks):
		return fmt.Errorf("--nnodes is %d:%d; the second number must be from the first to %d", s.Nodes, s.MaxNodes, maxRanks)
	case s.Time < 0 || s.Time > duration.Max || s.GracePeriod() > duration.Max:
		return errors.New("--time and --grace are from 0 to 100 years")
	case s.Priority < -maxPriority || s.Priority > maxPriority:
		return fmt.Errorf("--priority is %d; it must be from %d to %d", s.Priority, -maxPriority, maxPriority)
	case len(names) > maxListed || slices.ContainsFunc(names, func(name string) bool { return !isWord(name) }):
		return fmt.Errorf("--after, --after-any, --on, --nodelist and --exclude take up to %d names in all, each of 1 to %d printable bytes", maxListed, maxListedLength)
	case len(s.NodeList) > 0 && len(s.NodeList) < s.Nodes:
		return fmt.Errorf("the job needs %d nodes, and --nodelist names only %d", s.Nodes, len(s.NodeList))
	}
	return nil
}
