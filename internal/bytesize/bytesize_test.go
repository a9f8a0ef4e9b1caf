package bytesize

import "testing"

func TestParse(t *testing.T) {
	for text, want := range map[string]int64{"0": 0, "8B": 8, "1k": 1 << 10, "20G": 20 << 30, "20GB": 20 << 30, "1.5 GiB": 3 << 29, "2Mi": 2 << 20} {
		if got, err := Parse(text); got != want || err != nil {
			t.Errorf("Parse(%q) = %d, %v; want %d", text, got, err, want)
		}
	}
	for _, text := range []string{"", "G", "-1G", "1.5", "1e3", "1X", "1GG", "1..2K", "9999999P"} {
		if got, err := Parse(text); err == nil {
			t.Errorf("Parse(%q) = %d, want an error", text, got)
		}
	}
}

func TestFormat(t *testing.T) {
	for size, want := range map[int64]string{0: "0 B", 1023: "1023 B", 1 << 10: "1 KiB", 1000 << 20: "1000 MiB", 5 << 28: "1.25 GiB"} {
		if got := Format(size); got != want {
			t.Errorf("Format(%d) = %q, want %q", size, got, want)
		}
	}
}
