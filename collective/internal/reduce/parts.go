package reduce

// PartAlignment keeps elements, vectors and cache lines whole where a buffer is cut into parts.
const PartAlignment = 256

// Part returns the bounds of the index-th of count nearly equal parts of size bytes. The last ones may be empty.
func Part(size, index, count int) (from, to int) {
	part := ((size+count-1)/count + PartAlignment - 1) &^ (PartAlignment - 1)
	return min(index*part, size), min((index+1)*part, size)
}
