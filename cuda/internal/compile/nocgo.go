//go:build !cgo

package compile

import (
	"context"
	"unsafe"

	"github.com/muster-gpu/muster/internal/dl"
)

type nvrtc struct{ path string }

func openNVRTC() (*nvrtc, error) { return nil, dl.ErrNoCgo }

func (*nvrtc) architectures() []int { return nil }

func (*nvrtc) compile(_, _ string, _, _ []string) (nvrtcOutput, error) {
	return nvrtcOutput{}, dl.ErrNoCgo
}

func runGrid(context.Context, Kernel, unsafe.Pointer, Launch) error { return dl.ErrNoCgo }
