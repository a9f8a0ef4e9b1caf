package compile

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/muster-gpu/muster/internal/lazy"
)

// A probe is a line of the second pass that a source may defeat: it can name a private member, or ask for the layout
// of a type that has an odd constructor. A probe that does not compile is left out, and what it asked stays unknown.

const probesName = "<muster probes>"

// probeLine matches a probe's place in a compiler's log. The second form is NVRTC's for an error within a template.
var probeLine = lazy.Regexp(probesName + `[:(](\d+)|line (\d+) of ` + probesName)

// layoutSymbol names the table of layout.h for a variable, or for the parameters of a kernel.
func layoutSymbol(symbol string) string { return "__muster_layout_" + symbol }

// layoutProbes returns the probes that define those tables.
func layoutProbes(image *Image) []string {
	const table = `extern "C" { __MUSTER_EXPORT %s %s = {}; }`
	var probes []string
	for _, k := range image.Kernels {
		probes = append(probes, fmt.Sprintf(table, "decltype(__muster::parameter_records("+k.address()+"))", layoutSymbol(k.Symbol)))
	}
	for _, v := range image.Variables {
		if !v.local() {
			probes = append(probes, fmt.Sprintf(table, "__muster::records<decltype(::"+v.Name+")>", layoutSymbol(v.Symbol)))
		}
	}
	return probes
}

// withProbes runs a pass with an appendix, and with as many of the probes as will compile.
// The first failure drops the probes that the compiler blames, and the second drops them all.
func (t *tree) withProbes(appendix string, probes []string, pass func(appendix string) error) error {
	for range 2 {
		err := pass(fmt.Sprintf("%s#include <__muster/layout.h>\n#line 1 %q\n%s\n", appendix, probesName, strings.Join(probes, "\n")))
		if _, failed := errors.AsType[*Error](err); !failed {
			return err
		}
		blamed := map[string]bool{}
		for _, match := range probeLine().FindAllStringSubmatch(t.failureLog, -1) {
			blamed[match[1]+match[2]] = true
		}
		if len(blamed) == 0 {
			break
		}
		for i := range probes {
			if blamed[fmt.Sprint(i+1)] {
				probes[i] = ""
			}
		}
	}
	return pass(appendix)
}

// describe fills in what the second pass found out, given the tables that it defined.
func (image *Image) describe(source Source, tables map[string][]byte) error {
	if err := readSignatures(image.Kernels, tables); err != nil {
		return err
	}
	for i, k := range image.Kernels {
		n := slices.IndexFunc(k.Params, func(p Param) bool { return p.Kind == reference })
		if n >= 0 {
			return refusal(source, "parameter %d of kernel %s is a reference, which a launch cannot pass; "+
				"take a pointer for an array, or drop the & for a value", n+1, k.Name)
		}
		for _, r := range readLayouts(tables[layoutSymbol(k.Symbol)]) {
			image.Kernels[i].Layouts = append(image.Kernels[i].Layouts, r.Layout)
		}
	}

	var changeable []Variable
	for _, v := range image.Variables {
		records := readLayouts(tables[layoutSymbol(v.Symbol)])
		if len(records) == 1 {
			if records[0].constant && !records[0].class {
				continue
			}
			v.Layout, v.Const = records[0].Layout, records[0].constant
		}
		changeable = append(changeable, v)
	}
	image.Variables = changeable
	return nil
}
