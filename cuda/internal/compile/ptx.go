package compile

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

var (
	ptxComment = regexp.MustCompile(`"[^"\n]*"|//[^\n]*|(?s:/\*.*?\*/)`)
	ptxVersion = regexp.MustCompile(`(?m)^\s*\.version\s`)
	ptxEntry   = regexp.MustCompile(`(\.extern\s+)?\.entry\s+([\w$%]+)\s*(?:\(([^)]*)\))?[^{;]*([{;])`)
	ptxParam   = regexp.MustCompile(`(?s)^\s*\.param\b.*?\.[busf](8|16|32|64|128)\b[^\[]*(?:\[\s*(\d{1,6})\s*\]\s*)?$`)
)

// PTXKernels lists the kernels that PTX defines. PTX keeps no types, so every parameter is of kind Other.
func PTXKernels(ptx []byte) ([]Kernel, error) {
	text := ptxComment.ReplaceAllString(string(ptx), " ")
	if !ptxVersion.MatchString(text) {
		return nil, errors.New("this is not PTX: it has no .version directive")
	}
	var kernels []Kernel
	for _, entry := range ptxEntry.FindAllStringSubmatch(text, -1) {
		if declaration := entry[1] != "" || entry[4] == ";"; declaration {
			continue
		}
		params, err := ptxParams(entry[3])
		if err != nil {
			return nil, fmt.Errorf("PTX kernel %s: %w", entry[2], err)
		}
		kernels = append(kernels, Kernel{Symbol: entry[2], Params: params})
	}
	nameKernels(kernels)
	return kernels, nil
}

func ptxParams(list string) ([]Param, error) {
	if strings.TrimSpace(list) == "" {
		return nil, nil
	}
	var params []Param
	for text := range strings.SplitSeq(list, ",") {
		match := ptxParam.FindStringSubmatch(text)
		if match == nil {
			return nil, fmt.Errorf("cannot tell the size of parameter %q", strings.TrimSpace(text))
		}
		bits, _ := strconv.Atoi(match[1])
		count, _ := strconv.Atoi(match[2])
		params = append(params, Param{Size: bits / 8 * max(count, 1)})
	}
	return params, nil
}

// ptxVariable returns the initial value of a global that PTX declares as an array of bytes.
func ptxVariable(ptx []byte, name string) ([]byte, error) {
	match := regexp.MustCompile(`\.[bu]8\s+` + name + `\[(\d{1,6})\]\s*(?:=\s*\{([^}]*)\})?`).FindSubmatch(ptx)
	if match == nil {
		return nil, fmt.Errorf("NVRTC's PTX has no array %s", name)
	}
	size, _ := strconv.Atoi(string(match[1]))
	var data []byte
	for field := range strings.FieldsSeq(strings.ReplaceAll(string(match[2]), ",", " ")) {
		value, err := strconv.ParseUint(field, 0, 8)
		if err != nil {
			return nil, fmt.Errorf("array %s in NVRTC's PTX: %w", name, err)
		}
		data = append(data, byte(value))
	}
	return append(data, make([]byte, max(size-len(data), 0))...), nil // trailing zeros are left out
}
