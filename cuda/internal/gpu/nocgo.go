//go:build !cgo

package gpu

import (
	"github.com/muster-gpu/muster/cuda/internal/driver"
	"github.com/muster-gpu/muster/internal/dl"
)

// List fails: there is no way to call the driver.
func List() ([]driver.Info, error) { return nil, driver.Classed(driver.ErrUnavailable, dl.ErrNoCgo) }

// Open fails: there is no way to call the driver.
func Open(int, uintptr) (driver.Device, error) {
	return nil, driver.Classed(driver.ErrUnavailable, dl.ErrNoCgo)
}
