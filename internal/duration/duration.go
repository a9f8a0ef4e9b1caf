// Package duration reads lengths of time as people write them.
package duration

import (
	"fmt"
	"strings"
	"time"
)

// Max is 100 years, so that two durations add up with no overflow.
const Max = 100 * 365 * 24 * time.Hour

// Parse reads a duration as time.ParseDuration does, and also days, as in "2d" or "1d12h".
// It refuses a negative one.
func Parse(text string) (time.Duration, error) {
	days, rest, hasDays := strings.Cut(text, "d")
	if !hasDays {
		days, rest = "0", text
	} else if rest == "" {
		rest = "0s"
	}
	whole, errDays := time.ParseDuration(days + "h")
	part, errRest := time.ParseDuration(rest)
	if errDays != nil || errRest != nil || strings.Trim(days, "0123456789.") != "" || part < 0 || part > Max || whole > Max/24 {
		return 0, fmt.Errorf("%q is not a duration; write one with its unit, like 30s, 90m or 2d", text)
	}
	return 24*whole + part, nil
}
