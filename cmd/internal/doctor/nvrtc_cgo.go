//go:build cgo

package doctor

// static int call(void *f, int *version) { return ((int (*)(int *, int *))f)(version, version + 1); }
import "C"

import (
	"fmt"

	"github.com/muster-gpu/muster/internal/dl"
)

func nvrtcVersion(library *dl.Library) (major, minor int, err error) {
	function, err := library.Symbol("nvrtcVersion")
	if err != nil {
		return 0, 0, err
	}
	var version [2]C.int
	if status := C.call(function, &version[0]); status != 0 {
		return 0, 0, fmt.Errorf("%s: nvrtcVersion gave error %d", library.Path(), status)
	}
	return int(version[0]), int(version[1]), nil
}
