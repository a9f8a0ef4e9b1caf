package codec

import (
	"errors"
	"fmt"
)

const maxDepth = 100

var errTruncated = errors.New("message claims more data than it holds")

// check walks data without allocating. The decoder trusts lengths and recurses
// freely, so five forged bytes would otherwise end the process.
func check(data []byte) error {
	rest, err := skip(data, 1)
	if err == nil && len(rest) > 0 {
		return fmt.Errorf("%d bytes follow the message", len(rest))
	}
	return err
}

// skip returns what follows the first value in data.
func skip(data []byte, depth int) ([]byte, error) {
	if depth > maxDepth {
		return nil, fmt.Errorf("message is nested more than %d deep", maxDepth)
	}
	if len(data) == 0 {
		return nil, errTruncated
	}
	if data[0] == 0xc1 {
		return nil, errors.New("message holds the unused code 0xc1")
	}
	s, data := shapeOf(data[0]), data[1:]
	if len(data) < s.lengthBytes {
		return nil, errTruncated
	}
	length := s.length
	for _, b := range data[:s.lengthBytes] {
		length = length<<8 | uint64(b)
	}
	data = data[s.lengthBytes:]
	if s.valuesEach == 0 {
		if length += s.extra; length > uint64(len(data)) {
			return nil, errTruncated
		}
		return data[length:], nil
	}
	for range length * s.valuesEach {
		var err error
		if data, err = skip(data, depth+1); err != nil {
			return nil, err
		}
	}
	return data, nil
}

// shape says what follows a value's first byte.
type shape struct {
	length      uint64 // when the first byte fixes it
	lengthBytes int    // when it is spelled out
	extra       uint64 // bytes that the length leaves out
	valuesEach  uint64 // 1 for an array, 2 for a map, 0 when the length counts bytes
}

func shapeOf(code byte) shape {
	switch {
	case code <= 0x7f || code >= 0xe0: // small integer
		return shape{}
	case code <= 0x8f:
		return shape{length: uint64(code & 0x0f), valuesEach: 2}
	case code <= 0x9f:
		return shape{length: uint64(code & 0x0f), valuesEach: 1}
	case code <= 0xbf: // short string
		return shape{length: uint64(code & 0x1f)}
	case code <= 0xc3: // nil, false, true
		return shape{}
	case code <= 0xc6: // bytes
		return shape{lengthBytes: 1 << (code - 0xc4)}
	case code <= 0xc9: // extension
		return shape{lengthBytes: 1 << (code - 0xc7), extra: 1}
	case code <= 0xcb: // float
		return shape{length: 4 << (code - 0xca)}
	case code <= 0xd3: // integer
		return shape{length: 1 << (code & 3)}
	case code <= 0xd8: // fixed extension
		return shape{length: 1 << (code - 0xd4), extra: 1}
	case code <= 0xdb: // string
		return shape{lengthBytes: 1 << (code - 0xd9)}
	case code <= 0xdd:
		return shape{lengthBytes: 2 << (code - 0xdc), valuesEach: 1}
	default:
		return shape{lengthBytes: 2 << (code - 0xde), valuesEach: 2}
	}
}
