// Package slurm reads the #SBATCH lines of a script, which Muster does not obey, so that a job does not run in silence
// with less than they ask for. script.go finds and parses the lines, and translate.go turns them into `muster run`'s flags.
// flags.go names those for someone who types an option of Slurm's.
package slurm

import (
	"bufio"
	"bytes"
	"cmp"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/muster-gpu/muster/internal/lazy"
	"github.com/muster-gpu/muster/job"
)

// maxHeader is how much of a script is searched for #SBATCH lines.
const maxHeader = 1 << 20

// Script is a file with #SBATCH lines.
type Script struct {
	Name    string            // as the command has it
	options map[string]string // by long name; as in Slurm, the last of a name wins
	// StartsMPI is set if it calls mpirun, and shows no sign of doing so on only one rank.
	StartsMPI bool
}

var (
	interpreter = lazy.Regexp(`^(sh|bash|dash|zsh|ksh|csh|tcsh|python[0-9.]*)$`)
	// wrappers run the command that follows their own arguments.
	wrappers     = strings.Fields("env timeout nice ionice nohup time stdbuf setsid taskset numactl chrt prlimit exec")
	mpirun       = lazy.Regexp(`(?m)^(?:[^#\n]*[;&|(])?[ \t]*(?:(?:time|exec|then|do|\w+=\S*)[ \t]+)*(?:[^\s#]*/)?mpi(?:run|exec)[.\w]*[ \t]`)
	rankVariable = lazy.Regexp(`\$\{?(?:NODE_|GROUP_)?RANK\b`)
	// word matches a word of a line, which may have quotes in it.
	word = lazy.Regexp(`(?:[^\s"']|"[^"]*"|'[^']*')+`)

	longNames = map[byte]string{
		'A': "account", 'C': "constraint", 'D': "chdir", 'G': "gpus", 'J': "job-name", 'N': "nodes", 'a': "array", 'c': "cpus-per-task",
		'd': "dependency", 'e': "error", 'n': "ntasks", 'o': "output", 'p': "partition", 'q': "qos", 't': "time", 'w': "nodelist", 'x': "exclude",
	}
	synonyms = map[string]string{"tasks-per-node": "ntasks-per-node", "tasks": "ntasks", "node": "nodes"}
)

// Find returns the script that a job's command runs, or nil if it has no #SBATCH lines or cannot be read on this host.
func Find(spec *job.Spec) *Script {
	if spec.Kind() != job.CommandJob {
		return nil
	}
	dir := cmp.Or(spec.Upload, spec.Chdir, spec.CommandDir)
	name, path := scriptOf(spec.Command, dir)
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() { // a pipe must be left for the job
		return nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	var header bytes.Buffer
	options := parse(io.TeeReader(file, &header))
	if len(options) == 0 {
		return nil
	}
	rest, _ := io.ReadAll(io.LimitReader(file, maxHeader)) // what could be read is searched
	text := header.String() + string(rest)
	return &Script{Name: name, options: options, StartsMPI: mpirun().MatchString(text) && !rankVariable().MatchString(text)}
}

// scriptOf returns the file that a command runs, as the command names it and as a path.
func scriptOf(command []string, dir string) (name, path string) {
	inDir := func(name string) string {
		if filepath.IsAbs(name) {
			return name
		}
		return filepath.Join(dir, name)
	}
	for i, name := range command {
		if interpreter().MatchString(filepath.Base(name)) {
			script, isCode := operand(filepath.Base(name), command[i+1:])
			if isCode {
				return scriptOf(strings.FieldsFunc(script, endsWord), dir)
			}
			return script, inDir(script)
		}
		if slices.Contains(wrappers, filepath.Base(name)) {
			continue
		}
		if found, err := exec.LookPath(name); err == nil && !strings.Contains(name, "/") {
			return name, found
		}
		// After a wrapper, a word that names no program is one of its arguments.
		if info, err := os.Stat(inDir(name)); i == 0 || err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
			return name, inDir(name)
		}
	}
	return "", ""
}

// SetNodes overrides the script's number of nodes, as a flag of sbatch does.
func (s *Script) SetNodes(count int) { s.options["nodes"] = strconv.Itoa(count) }

// operand returns the first of an interpreter's arguments that is no option, and whether -c makes it code instead of a file's name.
func operand(program string, args []string) (text string, isCode bool) {
	takeValues := "oO" // as in -euo pipefail
	if strings.HasPrefix(program, "python") {
		takeValues = "WX"
	}
	for i := 0; i < len(args); i++ {
		switch arg := args[i]; {
		case strings.HasPrefix(arg, "--"):
		case !strings.HasPrefix(arg, "-") && !strings.HasPrefix(arg, "+"):
			return arg, isCode
		default:
			at := strings.IndexAny(arg, takeValues)
			isCode = isCode || at < 0 && strings.Contains(arg, "c")
			if at == len(arg)-1 {
				i++
			}
		}
	}
	return "", false
}

// endsWord splits a shell's code well enough to find its first command.
func endsWord(r rune) bool { return strings.ContainsRune(" \t\n\"';&|<>()", r) }

// parse reads the options of the #SBATCH lines. Like sbatch, it stops at the first line that is neither empty nor a comment.
func parse(script io.Reader) map[string]string {
	options := map[string]string{}
	lines := bufio.NewScanner(transform.NewReader(io.LimitReader(script, maxHeader), unicode.BOMOverride(transform.Nop)))
	lines.Buffer(nil, maxHeader)
	for lines.Scan() {
		if text := strings.TrimSpace(lines.Text()); text != "" && text[0] != '#' {
			break
		}
		if text, isDirective := strings.CutPrefix(lines.Text(), "#SBATCH"); isDirective {
			addOptions(options, word().FindAllString(text, -1))
		}
	}
	return options
}

func addOptions(options map[string]string, words []string) {
	if comment := slices.IndexFunc(words, func(word string) bool { return word[0] == '#' }); comment >= 0 {
		words = words[:comment]
	}
	for i, word := range words {
		var name, value string
		switch {
		case strings.HasPrefix(word, "--"):
			name, value, _ = strings.Cut(word[2:], "=")
		case len(word) > 1 && word[0] == '-':
			name, value = cmp.Or(longNames[word[1]], word[1:2]), strings.TrimPrefix(word[2:], "=")
		default:
			continue
		}
		if value == "" && i+1 < len(words) && words[i+1][0] != '-' {
			value = words[i+1]
		}
		value, _, _ = strings.Cut(value, "#")
		options[cmp.Or(synonyms[name], name)] = strings.Trim(value, `"'`)
	}
}
