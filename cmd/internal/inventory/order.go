package inventory

import "math"

// Order lists the UUIDs of all the GPUs that NVML shows this process, by NVML's numbers. One that cannot be used has "".
// It waits for as long as NVML hangs, so that a caller can keep to one such call at a time.
func Order() ([]string, error) {
	cards, err := listCards(math.MaxInt64)
	uuids := make([]string, len(cards))
	for i, c := range cards {
		if c.unusable == nil {
			uuids[i] = c.UUID
		}
	}
	return uuids, err
}
