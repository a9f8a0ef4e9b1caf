//go:build !cgo

package nccl

import (
	"fmt"

	"github.com/muster-gpu/muster/cuda"
	"github.com/muster-gpu/muster/internal/dl"
)

type handle = uintptr

var errNoCgo = fmt.Errorf("load NCCL: %w", dl.ErrNoCgo)

func load() error                                          { return errNoCgo }
func getVersion() (int, error)                             { return 0, errNoCgo }
func getUniqueID() (ID, error)                             { return ID{}, errNoCgo }
func initRank(uintptr, ID, int, int, bool) (handle, error) { return 0, errNoCgo }
func destroy(uintptr, handle, bool) error                  { return errNoCgo }
func asyncError(uintptr, handle) error                     { return errNoCgo }
func enqueue(cuda.Handles, handle, []request) error        { return errNoCgo }
