//go:build !amd64

package reduce

import "github.com/muster-gpu/muster/dtype"

func vector(dtype.Type, Op, []byte, []byte, [][]byte, bool) int { return 0 }

// Instructions names the vector instructions in use.
func Instructions() string { return "portable" }
