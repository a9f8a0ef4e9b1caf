package reduce

import "testing"

func TestEveryInstructionSetMatchesASerialReduction(t *testing.T) {
	defer func(set instructionSet) { best = set }(best)
	for _, best = range instructionSets {
		t.Run(best.name, func(t *testing.T) {
			if !best.available {
				t.Skip("the processor lacks these instructions")
			}
			checkAgainstSerial(t)
		})
	}
}
