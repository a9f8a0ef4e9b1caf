package driver

import "errors"

// The classes of failure. Package cuda exports and documents them.
var (
	ErrOutOfMemory = errors.New("out of memory")
	ErrPoisoned    = errors.New("the device is poisoned")
	ErrUnavailable = errors.New("unavailable")
)

// Classed returns an error that reads like cause and also matches class.
func Classed(class, cause error) error { return &classedError{class, cause} }

type classedError struct{ class, cause error }

func (e *classedError) Error() string   { return e.cause.Error() }
func (e *classedError) Unwrap() []error { return []error{e.class, e.cause} }
