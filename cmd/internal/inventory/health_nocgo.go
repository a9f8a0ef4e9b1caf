//go:build !cgo

package inventory

import "github.com/muster-gpu/muster/internal/dl"

// ReadHealth fails in a build without cgo.
func ReadHealth([]string) (Driver, []Health, error) { return Driver{}, nil, dl.ErrNoCgo }
