//go:build !cgo

package inventory

import "github.com/muster-gpu/muster/internal/dl"

func listCards() ([]card, error) { return nil, dl.ErrNoCgo }
