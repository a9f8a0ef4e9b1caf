package job

import (
	"errors"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

func (k *Kernel) keys() []fileKey {
	return []fileKey{
		{"kernels", listTo(&k.Sources)},
		{"params", namedTo(&k.Params)},
		{"arrays", func(node *yaml.Node) error { return eachEntry(node, k.readArray) }},
		{"steps", stepsTo(&k.Steps)},
		{"outputs", namedTo(&k.Outputs)},
	}
}

func namedTo(field *map[string]string) func(*yaml.Node) error {
	return func(node *yaml.Node) error {
		*field = map[string]string{}
		return eachEntry(node, func(name, value *yaml.Node) (err error) {
			(*field)[name.Value], err = readText(value)
			return locate(name, err)
		})
	}
}

func (k *Kernel) readArray(name, node *yaml.Node) error {
	a := KernelArray{Name: name.Value, Line: name.Line}
	stream, header := true, false
	given, err := readKeys(node, []fileKey{
		{"file", textTo(&a.File)}, {"shape", listTo(&a.Shape)}, {"fill", textTo(&a.Fill)}, {"dtype", textTo(&a.Type)},
		{"shard", switchTo(&a.Shard)}, {"stream", switchTo(&stream)}, {"on_nodes", switchTo(&a.OnNodes)},
		{"tensor", textTo(&a.Tensor)}, {"columns", listTo(&a.Columns)}, {"header", switchTo(&header)},
		{"delimiter", textTo(&a.Delimiter)}, {"decimal", textTo(&a.Decimal)},
	})
	if a.Resident = !stream; given["header"] != nil {
		a.Header = &header
	}
	k.Arrays = append(k.Arrays, a)
	return err
}

func stepsTo(steps *[]KernelStep) func(*yaml.Node) error {
	return func(node *yaml.Node) error {
		return eachItem(node, func(item *yaml.Node) error {
			*steps = append(*steps, KernelStep{Line: item.Line})
			return (*steps)[len(*steps)-1].read(item)
		})
	}
}

func (s *KernelStep) read(node *yaml.Node) error {
	// Each kind of step is named by its first key, and may have the others.
	kinds := [][]fileKey{
		{
			{"kernel", textTo(&s.Kernel)}, {"threads", textTo(&s.Threads)}, {"grid", listTo(&s.Grid)},
			{"block", listTo(&s.Block)}, {"shared", textTo(&s.Shared)}, {"args", s.readArgs},
		},
		{{"zero", listTo(&s.Zero)}},
		{{"allreduce", listTo(&s.Allreduce)}, {"op", textTo(&s.Op)}},
		{{"broadcast", listTo(&s.Broadcast)}, {"root", textTo(&s.Root)}},
		{{"allgather", textTo(&s.Allgather)}, {"into", textTo(&s.Into)}},
		{{"print", listTo(&s.Print)}},
		{{"repeat", textTo(&s.Repeat)}, {"steps", stepsTo(&s.Steps)}, {"until", s.readUntil}, {"checkpoint_every", textTo(&s.CheckpointEvery)}},
	}
	given, err := readKeys(node, slices.Concat(kinds...))
	if err != nil {
		return err
	}
	var names, chosen []string
	for _, kind := range kinds {
		if names = append(names, kind[0].name); given[kind[0].name] != nil {
			chosen = append(chosen, kind[0].name)
		}
	}
	if len(chosen) == 0 {
		return errorAt(node, "a step needs one of %s", strings.Join(names, ", "))
	} else if len(chosen) > 1 {
		return errorAt(node, "one step has both %s and %s; start each step with a dash", chosen[0], chosen[1])
	}
	for _, kind := range kinds {
		for _, key := range kind[1:] {
			if given[key.name] != nil && kind[0].name != chosen[0] {
				return errorAt(given[key.name], "%s belongs to %s steps, not to %s", key.name, kind[0].name, chosen[0])
			}
		}
	}
	return nil
}

func (s *KernelStep) readArgs(node *yaml.Node) error {
	return eachItem(node, func(item *yaml.Node) error {
		spelled := ""
		if item.Kind == yaml.MappingNode && len(item.Content) == 2 {
			spelled, item = item.Content[0].Value+": ", item.Content[1]
		}
		if item.Kind != yaml.ScalarNode || isNull(item) {
			return errorAt(item, "an argument is an array, a value, or a value with its type, such as {float32: 2}")
		}
		s.Args = append(s.Args, spelled+item.Value)
		return nil
	})
}

func (s *KernelStep) readUntil(node *yaml.Node) error {
	if node.Kind == yaml.MappingNode {
		if _, err := readKeys(node, []fileKey{{"array", textTo(&s.Until)}, {"below", textTo(&s.Below)}}); err != nil {
			return err
		}
	}
	if s.Until == "" || s.Below == "" {
		return errors.New("write {array: NAME, below: VALUE}")
	}
	return nil
}
