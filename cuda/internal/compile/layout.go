package compile

import (
	"bytes"
	"encoding/binary"

	"github.com/muster-gpu/muster/dtype"
)

// Layout says where the numbers of a value lie.
type Layout struct {
	Size, Align int
	RowSize     int // the bytes of a row, if the values lie in an array of arrays
	// Fields lists the numbers in the order of their declaration. It is nil unless the type holds nothing else.
	Fields  []Field
	Pointer bool // the type is itself a pointer
	Void    bool // it has no size
}

// Field is one number within a value.
type Field struct {
	Offset int
	Code   Code
}

// Code is the type of a number: a dtype.Type, or one of the three below, as in layout.h.
type Code uint8

// The types of number that have no dtype.
const (
	Int16 Code = 13 + iota
	Uint16
	Bool
)

// Size returns a number's bytes, or 0 if c is no code.
func (c Code) Size() int {
	switch c {
	case Int16, Uint16:
		return 2
	case Bool:
		return 1
	}
	return dtype.Type(c).Size()
}

// record is what layout.h tells of one type.
type record struct {
	Layout
	constant bool
	class    bool // it is a struct or a union, and no vector
}

// readLayouts decodes a table of layout.h.
func readLayouts(table []byte) []record {
	const headerSize = 64
	const constant, pointer, sizeless = 1, 2, 4
	var records []record
	for len(table) > headerSize { // The last header only keeps the table from being empty.
		word := func(i int) int { return int(binary.LittleEndian.Uint32(table[4*i:])) }
		size, flags, lanes, count, align, rowSize := word(0), word(1), Code(word(2)), word(3), word(4), word(5)
		table = table[headerSize:]
		void := flags&sizeless != 0
		if void {
			size, align = 0, 0
		}
		r := record{Layout{Size: size, Align: align, RowSize: rowSize, Pointer: flags&pointer != 0, Void: void}, flags&constant != 0, lanes == 0 && flags&pointer == 0}
		for offset := 0; lanes.Size() > 0 && offset < size; offset += lanes.Size() {
			r.Fields = append(r.Fields, Field{offset, lanes})
		}
		if count > 0 {
			padded := (size + headerSize - 1) / headerSize * headerSize
			if padded > len(table) {
				return nil
			}
			r.Fields = markedFields(table[:size], count)
			table = table[padded:]
		}
		records = append(records, r)
	}
	return records
}

// markedFields reads a struct in which the bytes of each number name its type.
// It returns nil unless they make exactly count whole numbers, which bit-fields do not.
func markedFields(sample []byte, count int) []Field {
	const marked = 0x80
	var fields []Field
	for offset := 0; offset < len(sample); {
		mark := sample[offset]
		if mark == 0 {
			offset++
			continue
		}
		code := Code(mark ^ marked)
		if mark == 1 {
			code = Bool
		}
		if code.Size() == 0 || !bytes.HasPrefix(sample[offset:], bytes.Repeat([]byte{mark}, code.Size())) {
			return nil
		}
		fields = append(fields, Field{offset, code})
		offset += code.Size()
	}
	if len(fields) != count {
		return nil
	}
	return fields
}
