//go:build cgo

package compile

/*
#include <stdlib.h>

// NVRTC's functions take few shapes, and each returns its status.
static int call1(void *f, void *a) { return ((int (*)(void *))f)(a); }
static int call2(void *f, void *a, void *b) { return ((int (*)(void *, void *))f)(a, b); }
static int create(void *f, void **program, char *text, char *name) {
	return ((int (*)(void **, char *, char *, int, char **, char **))f)(program, text, name, 0, NULL, NULL);
}
static int compile(void *f, void *program, int count, char **options) {
	return ((int (*)(void *, int, char **))f)(program, count, options);
}
static const char *describe(void *f, int status) { return ((const char *(*)(int))f)(status); }
*/
import "C"

import (
	"fmt"
	"strings"
	"unsafe"

	"github.com/muster-gpu/muster/internal/dl"
)

// The values of nvrtcResult that blame the caller's input.
const (
	nvrtcInvalidOption = 5
	nvrtcCompilation   = 6
)

type nvrtc struct {
	path      string
	functions map[string]unsafe.Pointer
}

func openNVRTC() (*nvrtc, error) {
	lib, err := dl.Open(dl.NVRTC)
	if err != nil {
		return nil, err
	}
	rtc := &nvrtc{lib.Path(), map[string]unsafe.Pointer{}}
	for name := range strings.FieldsSeq(`CreateProgram DestroyProgram CompileProgram AddNameExpression GetErrorString
		GetNumSupportedArchs GetSupportedArchs GetProgramLog GetProgramLogSize GetPTX GetPTXSize GetCUBIN GetCUBINSize`) {
		if rtc.functions[name], err = lib.Symbol("nvrtc" + name); err != nil {
			return nil, err
		}
	}
	return rtc, nil
}

func (n *nvrtc) architectures() []int {
	var count C.int
	if C.call1(n.functions["GetNumSupportedArchs"], unsafe.Pointer(&count)) != 0 || count <= 0 { //nolint:gocritic // it misreads cgo's pointer check
		return nil
	}
	raw := make([]C.int, count)
	C.call1(n.functions["GetSupportedArchs"], unsafe.Pointer(&raw[0]))
	archs := make([]int, count)
	for i, arch := range raw {
		archs[i] = int(arch)
	}
	return archs
}

func (n *nvrtc) compile(name, text string, options, instances []string) (nvrtcOutput, error) {
	var owned []*C.char
	cString := func(s string) *C.char {
		owned = append(owned, C.CString(s))
		return owned[len(owned)-1]
	}
	defer func() {
		for _, s := range owned {
			C.free(unsafe.Pointer(s))
		}
	}()

	var program unsafe.Pointer
	if status := C.create(n.functions["CreateProgram"], &program, cString(text), cString(name)); status != 0 { //nolint:gocritic // it misreads cgo's pointer check
		return nvrtcOutput{}, n.failure(status, "")
	}
	defer C.call1(n.functions["DestroyProgram"], unsafe.Pointer(&program)) //nolint:gocritic // it misreads cgo's pointer check
	for _, instance := range instances {
		if status := C.call2(n.functions["AddNameExpression"], program, unsafe.Pointer(cString(instance))); status != 0 {
			return nvrtcOutput{}, n.failure(status, instance)
		}
	}
	argv := make([]*C.char, len(options))
	for i, option := range options {
		argv[i] = cString(option)
	}
	status := C.compile(n.functions["CompileProgram"], program, C.int(len(argv)), unsafe.SliceData(argv))
	out := nvrtcOutput{log: strings.TrimRight(string(n.result(program, "GetProgramLog")), "\x00")}
	switch status {
	case 0:
		out.ptx, out.cubin = n.result(program, "GetPTX"), n.result(program, "GetCUBIN")
	case nvrtcInvalidOption, nvrtcCompilation:
	default:
		return out, n.failure(status, out.log)
	}
	return out, nil
}

// result calls one of the getters that come paired with a getter of the size.
func (n *nvrtc) result(program unsafe.Pointer, getter string) []byte {
	var size C.size_t
	if C.call2(n.functions[getter+"Size"], program, unsafe.Pointer(&size)) != 0 || size == 0 { //nolint:gocritic // it misreads cgo's pointer check
		return nil
	}
	data := make([]byte, size)
	if C.call2(n.functions[getter], program, unsafe.Pointer(&data[0])) != 0 {
		return nil
	}
	return data
}

func (n *nvrtc) failure(status C.int, detail string) error {
	return fmt.Errorf("%s %s", C.GoString(C.describe(n.functions["GetErrorString"], status)), detail)
}
