package execute

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/muster-gpu/muster/cuda"
	"github.com/muster-gpu/muster/internal/naming"
	"github.com/muster-gpu/muster/internal/plan"
)

// library is a job's loaded sources.
type library struct {
	sources []plan.Source
	modules []*cuda.Module
}

func loadKernels(ctx context.Context, device *cuda.Device, sources []plan.Source, layout *plan.Layout) (*library, error) {
	l := &library{sources: sources, modules: make([]*cuda.Module, len(sources))}
	for i, source := range sources {
		var err error
		switch {
		case !source.Compiled():
			l.modules[i], err = device.Compile(ctx, translationUnit(source, layout))
		case !device.Info().GPU:
			err = fmt.Errorf("%s runs only on GPUs; CPUs need its .cu source", source.Name)
		default:
			if l.modules[i], err = device.Load(ctx, source.Text); err != nil {
				err = fmt.Errorf("%s: %w", source.Name, err)
			}
		}
		if err != nil {
			return nil, err
		}
	}
	return l, nil
}

// translationUnit asks for each template instance that a step names, such as scale<float>, if source has the template.
func translationUnit(source plan.Source, layout *plan.Layout) cuda.Source {
	unit := cuda.Source{Name: source.Name, Text: string(source.Text), Headers: source.Includes}
	for step := range plan.All(layout.Steps) {
		if step.Call == nil || slices.Contains(unit.Instances, step.Call.Kernel) {
			continue
		}
		template, _, isInstance := strings.Cut(step.Call.Kernel, "<")
		if !isInstance {
			continue
		}
		template = strings.TrimSpace(template[strings.LastIndex(template, ":")+1:])
		declaration, err := regexp.Compile(`__global__[^;{]*\b` + regexp.QuoteMeta(template) + `\s*\(`)
		if err != nil {
			continue
		}
		declared := declaration.MatchString(unit.Text)
		for _, header := range source.Includes {
			declared = declared || declaration.MatchString(header)
		}
		if declared {
			unit.Instances = append(unit.Instances, step.Call.Kernel)
		}
	}
	return unit
}

func (l *library) kernel(name string) (*cuda.Kernel, error) {
	var found *cuda.Kernel
	var in string
	var known []string
	for i, module := range l.modules {
		known = append(known, module.Kernels()...)
		kernel, err := module.Kernel(name)
		if err != nil {
			continue
		}
		if found != nil {
			return nil, fmt.Errorf("both %s and %s define it", in, l.sources[i].Name)
		}
		found, in = kernel, l.sources[i].Name
	}
	if found == nil {
		return nil, fmt.Errorf("no __global__ function has that name; %s", naming.Suggest(name, known))
	}
	return found, nil
}
