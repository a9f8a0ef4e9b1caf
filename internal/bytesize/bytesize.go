// Package bytesize reads and writes sizes in binary units.
package bytesize

import (
	"fmt"
	"math"
	"strconv"
	"strings"
)

const prefixes = "KMGTP"

// Parse reads a size such as "512", "20G", "20GB" or "1.5 GiB". Every unit is binary.
func Parse(text string) (int64, error) {
	unit := strings.TrimLeft(strings.TrimSpace(text), "0123456789.")
	number := strings.TrimSuffix(strings.TrimSpace(text), unit)
	scale, known := scaleOf(strings.ToUpper(strings.TrimSpace(unit)))
	value, err := strconv.ParseFloat(number, 64)
	if err != nil || !known || scale == 1 && value != math.Trunc(value) {
		return 0, fmt.Errorf("%q is not a size; write one like 512M or 20G", text)
	}
	if value *= scale; value >= 1<<62 {
		return 0, fmt.Errorf("the size %q is too large", text)
	}
	return int64(value), nil
}

func scaleOf(unit string) (scale float64, known bool) {
	if unit == "" || unit == "B" {
		return 1, true
	}
	power := strings.IndexByte(prefixes, unit[0]) + 1
	suffix := unit[1:]
	return math.Ldexp(1, 10*power), power > 0 && (suffix == "" || suffix == "B" || suffix == "IB" || suffix == "I")
}

// Format writes a size for people, to about three digits: "512 B", "1.25 GiB".
func Format(size int64) string {
	value, power := float64(size), 0
	for math.Abs(value) >= 1024 && power < len(prefixes) {
		value, power = value/1024, power+1
	}
	if power == 0 {
		return fmt.Sprintf("%d B", size)
	}
	if math.Abs(value) >= 100 {
		return fmt.Sprintf("%.0f %ciB", value, prefixes[power-1])
	}
	return fmt.Sprintf("%.3g %ciB", value, prefixes[power-1])
}
