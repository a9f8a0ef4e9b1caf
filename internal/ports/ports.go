// Package ports picks the ports that a node and its ranks listen on.
package ports

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"strings"
	"syscall"
)

// Range holds the ports from First to Last. The zero Range leaves the choice to the kernel.
type Range struct{ First, Last int }

// ErrExhausted reports a Range whose every port is taken.
var ErrExhausted = errors.New("no port is free")

// Parse reads "A-B".
func Parse(text string) (Range, error) {
	a, b, _ := strings.Cut(text, "-")
	first, errFirst := strconv.ParseUint(a, 10, 16)
	last, errLast := strconv.ParseUint(b, 10, 16)
	if errFirst != nil || errLast != nil || first == 0 || first > last {
		return Range{}, fmt.Errorf("%q is not a range of ports; write one like 20000-20999", text)
	}
	return Range{int(first), int(last)}, nil
}

// Try calls bind with one port after another, for as long as it fails with EADDRINUSE.
// It starts at random, so that processes that start together rarely meet.
func (r Range) Try(bind func(port int) error) error {
	if r == (Range{}) {
		return bind(0)
	}
	count := r.Last - r.First + 1
	start := rand.IntN(count)
	for i := range count {
		if err := bind(r.First + (start+i)%count); !errors.Is(err, syscall.EADDRINUSE) {
			return err
		}
	}
	return fmt.Errorf("%w from %d to %d; widen --port-range", ErrExhausted, r.First, r.Last)
}

// Listen listens on a free TCP port of the range.
func (r Range) Listen(ip string) (listener net.Listener, err error) {
	err = r.Try(func(port int) error {
		listener, err = net.Listen("tcp", net.JoinHostPort(ip, strconv.Itoa(port)))
		return err
	})
	return listener, err
}
