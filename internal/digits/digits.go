// Package digits cuts a measurement down to the three digits that it is good for.
package digits

import "strconv"

// Round returns value to three significant digits.
func Round(value float64) float64 {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(value, 'e', 2, 64), 64) // It parses what it wrote.
	return rounded
}

// Format writes value to three significant digits, with no exponent.
func Format(value float64) string { return strconv.FormatFloat(Round(value), 'f', -1, 64) }
