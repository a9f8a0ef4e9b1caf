package compile

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/muster-gpu/muster/internal/lazy"
)

// A source's macros, such as N or T, would rewrite each built-in header that is read after
// them: the prelude follows the -D options, and the appendix follows the whole source.
// So such a header starts with hide.h, and ends with restore.h if the source goes on.

var (
	// notCode matches comments, strings and directives, but of a #define only the directive itself.
	notCode    = lazy.Regexp(`(?m)//.*|"[^"\n]*"|^#define|^#.*`)
	ownMacro   = lazy.Regexp(`(?m)^#(?:define|ifdef|ifndef) (\w+)`)
	identifier = lazy.Regexp(`\b[A-Za-z_]\w*`)
	plainName  = lazy.Regexp(`\b[A-Za-z]\w*`)
)

// macroHeaders returns the text of hide.h and restore.h, by path.
var macroHeaders = sync.OnceValue(func() map[string]string {
	var hide, restore strings.Builder
	for _, name := range builtinNames() {
		fmt.Fprintf(&hide, "#pragma push_macro(%q)\n#undef %s\n", name, name)
		fmt.Fprintf(&restore, "#pragma pop_macro(%q)\n", name)
	}
	return map[string]string{"__muster/hide.h": hide.String(), "__muster/restore.h": restore.String()}
})

// builtinNames lists the words of the built-in headers that a source is free to define as macros.
func builtinNames() []string {
	names := map[string]bool{}
	for _, name := range plainName().FindAllString(notCode().ReplaceAllString(builtinText(), " "), -1) {
		names[name] = true
	}
	for _, macro := range ownMacro().FindAllStringSubmatch(builtinText(), -1) {
		delete(names, macro[1])
	}
	// C++ spells operators with these, and refuses to undefine them.
	for operator := range strings.FieldsSeq("and and_eq bitand bitor compl not not_eq or or_eq xor xor_eq") {
		delete(names, operator)
	}
	return slices.Sorted(maps.Keys(names))
}

// hideNames undefines the words in the names of the kernels and variables, which the appendix spells out.
// A source may define one as a macro further down, and the appendix would then describe or launch something else.
func hideNames(image *Image) string {
	var names, hide strings.Builder
	for _, k := range image.Kernels {
		fmt.Fprintln(&names, spell(k.Symbol))
	}
	for _, v := range image.Variables {
		fmt.Fprintln(&names, v.Name)
	}
	for _, word := range identifier().FindAllString(names.String(), -1) {
		if word != "defined" { // which no macro can be called
			fmt.Fprintf(&hide, "#undef %s\n", word)
		}
	}
	return hide.String()
}
