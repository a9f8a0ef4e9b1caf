package codec

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

const (
	maxFrame    = 16 << 20
	headerBytes = 4
)

// WriteFrame sends value, behind its length, in a single Write.
func WriteFrame[T any](w io.Writer, value *T) error {
	body, err := Marshal(value)
	if err != nil {
		return err
	}
	if len(body) > maxFrame {
		return fmt.Errorf("send %T: %d bytes exceed the limit of %d", value, len(body), maxFrame)
	}
	frame := binary.BigEndian.AppendUint32(make([]byte, 0, headerBytes+len(body)), uint32(len(body)))
	_, err = w.Write(append(frame, body...))
	return err
}

// ReadFrame receives what WriteFrame sent. It returns io.EOF only between frames.
func ReadFrame[T any](r io.Reader) (*T, error) {
	var header [headerBytes]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return nil, err
	}
	size := binary.BigEndian.Uint32(header[:])
	if size > maxFrame {
		return nil, fmt.Errorf("a frame of %d bytes exceeds the limit of %d", size, maxFrame)
	}
	body := make([]byte, size)
	if _, err := io.ReadFull(r, body); err != nil {
		if errors.Is(err, io.EOF) {
			err = io.ErrUnexpectedEOF
		}
		return nil, err
	}
	return Unmarshal[T](body)
}
