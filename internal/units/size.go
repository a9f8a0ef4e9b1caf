// Package units reads and writes sizes and durations as people do, and rounds measurements.
package units

import (
	"fmt"
	"math"
	"strconv"
	"strings"
)

const prefixes = "KMGTP"

// ParseSize reads a size such as "512", "20G", "20GB" or "1.5 GiB". Every unit is binary.
func ParseSize(text string) (int64, error) {
	unit := strings.TrimLeft(strings.TrimSpace(text), "0123456789.")
	number := strings.TrimSuffix(strings.TrimSpace(text), unit)
	scale, known := scaleOf(strings.ToUpper(strings.TrimSpace(unit)))
	value, err := strconv.ParseFloat(number, 64)
	if err != nil || !known || scale == 1 && value != math.Trunc(value) {
		return 0, fmt.Errorf("%q is not a size; write one like 512M or 20G", text)
	}
	value *= scale
	if value >= 1<<62 {
		return 0, fmt.Errorf("the size %q is too large", text)
	}
	return int64(value), nil
}

// leastBareMemory is the smallest number with no unit that is taken for bytes of memory.
const leastBareMemory = 10_000_000

// ParseMemory is ParseSize for an amount of memory. It refuses a small number with no unit, by which Slurm would mean MiB.
func ParseMemory(text string) (int64, error) {
	size, err := ParseSize(text)
	if _, notBare := strconv.ParseFloat(strings.TrimSpace(text), 64); err == nil && notBare == nil && size > 0 && size < leastBareMemory {
		return 0, fmt.Errorf("%d has no unit, and as bytes it is too little; write %[1]dM for MiB, or %[1]dG for GiB", size)
	}
	return size, err
}

func scaleOf(unit string) (scale float64, known bool) {
	if unit == "" || unit == "B" {
		return 1, true
	}
	power := strings.IndexByte(prefixes, unit[0]) + 1
	suffix := unit[1:]
	return math.Ldexp(1, 10*power), power > 0 && (suffix == "" || suffix == "B" || suffix == "IB" || suffix == "I")
}

// FormatSize writes a size for people, to about three digits: "512 B", "1.25 GiB".
func FormatSize(size int64) string {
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

// FormatApart writes two sizes for a message that compares them. Where FormatSize would make different ones look
// the same, it uses MiB or bytes. The smaller is then rounded down, so that what it says can be asked for.
func FormatApart(larger, smaller int64) (string, string) {
	const mib = 1 << 20
	switch {
	case larger <= smaller || FormatSize(larger) != FormatSize(smaller):
		return FormatSize(larger), FormatSize(smaller)
	case smaller < 100*mib:
		return fmt.Sprintf("%d B", larger), fmt.Sprintf("%d B", smaller)
	}
	return fmt.Sprintf("%d MiB", (larger+mib-1)/mib), fmt.Sprintf("%d MiB", smaller/mib)
}
