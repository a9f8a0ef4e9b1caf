package codec

import (
	"runtime"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestCompactValuesComeBackWhicheverPageHoldsThem(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var compactor Compactor[sample]
		sizes := rapid.SliceOf(rapid.OneOf(rapid.IntRange(0, 300), rapid.IntRange(0, 2*pageSize))).Draw(t, "sizes")
		kept := map[int]Compact[sample]{}
		for i, size := range sizes {
			kept[i] = compactor.Shrink(&sample{Text: strings.Repeat("x", size), Number: int64(i)})
		}
		for range 2 {
			for i, compact := range kept {
				if got := compact.Expand(); compact.IsZero() || got.Number != int64(i) || got.Text != strings.Repeat("x", sizes[i]) {
					t.Fatalf("value %d came back as %d, with %d bytes", i, got.Number, len(got.Text))
				}
			}
			runtime.GC() // takes the inflated pages
		}
	})
}

func TestInflateRefusesWhatIsTooLargeOrCutShort(t *testing.T) {
	deflated := Deflate(make([]byte, 1000))
	if data, err := Inflate(deflated, 1000); err != nil || len(data) != 1000 {
		t.Errorf("got %d bytes, %v", len(data), err)
	}
	if _, err := Inflate(deflated, 999); err == nil {
		t.Error("the limit was passed")
	}
	if _, err := Inflate(deflated[:len(deflated)-1], 1000); err == nil {
		t.Error("a cut stream passed")
	}
}
