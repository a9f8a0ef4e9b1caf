//go:build !cgo

package doctor

import "github.com/muster-gpu/muster/internal/dl"

func nvrtcVersion(*dl.Library) (major, minor int, err error) { return 0, 0, dl.ErrNoCgo }
