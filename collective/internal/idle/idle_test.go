package idle

import "testing"

func TestPatienceShrinksWhileSpinsFailAndThenReturns(t *testing.T) {
	var policy Policy
	brief := 0
	for range tryAgainEvery + 2 {
		var spinner Spinner
		for spinner.Spin(&policy) {
			if spinner.patience == briefPatience && spinner.pauses == 1 {
				brief++
			}
		}
	}
	if want := tryAgainEvery + 2 - failuresAtMost - 1; brief != want {
		t.Errorf("%d brief spins, want %d", brief, want)
	}
	var answered, next Spinner
	answered.Spin(&policy)
	if next.Spin(&policy); next.patience != patience {
		t.Errorf("after a spin that was answered, the patience is %v", next.patience)
	}
}
