package driver

import "unsafe"

// Bytes returns host memory that lies outside Go's heap.
func Bytes(addr uintptr, size int64) []byte {
	return unsafe.Slice(*(**byte)(unsafe.Pointer(&addr)), size)
}
