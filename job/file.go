package job

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"go.yaml.in/yaml/v3"
)

const maxFileSize = 1 << 20

// Load reads a job file. Every error is an *InvalidError that names the file and, where it can, the line.
func Load(path string) (*Spec, error) {
	text, err := readJobFile(path)
	if err != nil {
		return nil, &InvalidError{Err: err}
	}
	spec, err := parseFile(text)
	if located, ok := errors.AsType[*lineError](err); ok {
		return nil, &InvalidError{Err: fmt.Errorf("%s:%d: %w", path, located.line, located.err)}
	} else if err != nil {
		return nil, &InvalidError{Err: fmt.Errorf("%s: %w", path, err)}
	}
	if spec.Kernel != nil {
		spec.Kernel.File = path
	}
	dir, err := filepath.Abs(filepath.Dir(path))
	if err != nil {
		return nil, &InvalidError{Err: err}
	}
	paths := []*string{&spec.Chdir, &spec.Upload}
	for i := range spec.EnvFiles {
		paths = append(paths, &spec.EnvFiles[i])
	}
	for _, named := range paths {
		if *named != "" && !filepath.IsAbs(*named) {
			*named = filepath.Join(dir, *named)
		}
	}
	return spec, nil
}

func readJobFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("job file %s: %w", path, fs.ErrNotExist)
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxFileSize+1))
	if len(text) > maxFileSize {
		return nil, fmt.Errorf("%s is over 1 MiB, which is too large for a job file", path)
	}
	return text, err
}

func parseFile(text []byte) (*Spec, error) {
	root, err := parseDocument(text)
	if err != nil {
		return nil, err
	}
	spec, kernel := &Spec{}, &Kernel{}
	kernelKeys := kernel.keys()
	keys := append([]fileKey{{"command", spec.readCommand}}, kernelKeys...)
	for _, setting := range Settings() {
		keys = append(keys, fileKey{setting.Key, func(node *yaml.Node) error { return spec.readSetting(setting.Key, node) }})
	}
	given, err := readKeys(root, keys)
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(kernelKeys, func(key fileKey) bool { return given[key.name] != nil }) {
		if command := given["command"]; command != nil {
			return nil, errorAt(command, "a job has either a command, or kernels and steps")
		}
		spec.Kernel = kernel
	}
	return spec, nil
}

func (s *Spec) readCommand(node *yaml.Node) error {
	if node.Kind != yaml.SequenceNode {
		return errors.New("write a list, such as [python, train.py]; for a shell, [sh, -c, ...]")
	}
	return listTo(&s.Command)(node)
}

// readSetting sets each item of a list, and each entry of a map as K=V. Only env and env_file take several.
func (s *Spec) readSetting(key string, node *yaml.Node) error {
	if key != "env" && key != "env_file" {
		value, err := readText(node)
		if err != nil {
			return err
		}
		return s.Set(key, value)
	}
	if key == "env" && node.Kind == yaml.MappingNode {
		return eachEntry(node, func(name, value *yaml.Node) error {
			if isNull(value) {
				return s.Set(key, name.Value)
			} else if value.Kind != yaml.ScalarNode {
				return errorAt(value, "the variable %s needs a single value", name.Value)
			}
			return s.Set(key, name.Value+"="+value.Value)
		})
	}
	return eachItem(node, func(item *yaml.Node) error {
		value, err := readText(item)
		if err != nil {
			return err
		}
		return s.Set(key, value)
	})
}
