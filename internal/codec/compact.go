package codec

// Compact is a value without its field names, at a fraction of its size in memory.
// Only the program that made one can read it, so it is never sent or stored.
type Compact[T any] string

// Shrink panics if T is a type that cannot be encoded.
func Shrink[T any](value *T) Compact[T] {
	data, err := encode(value, false)
	if err != nil {
		panic(err)
	}
	return Compact[T](data)
}

// Expand returns a copy of the value that was shrunk.
func (c Compact[T]) Expand() *T {
	value := new(T)
	if err := decode([]byte(c), value); err != nil {
		panic(err)
	}
	return value
}
