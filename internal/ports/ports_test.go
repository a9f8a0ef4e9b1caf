package ports

import (
	"net"
	"slices"
	"strings"
	"syscall"
	"testing"
)

func TestParse(t *testing.T) {
	if got, err := Parse("20000-20999"); got != (Range{20000, 20999}) || err != nil {
		t.Errorf("got %v, %v", got, err)
	}
	for _, text := range []string{"", "80", "0-9", "9-1", "1-70000", "a-b"} {
		if _, err := Parse(text); err == nil {
			t.Errorf("%q passed", text)
		}
	}
}

func TestTryVisitsEachPortOnce(t *testing.T) {
	var tried []int
	err := Range{10, 13}.Try(func(port int) error {
		tried = append(tried, port)
		return syscall.EADDRINUSE
	})
	if slices.Sort(tried); err == nil || !slices.Equal(tried, []int{10, 11, 12, 13}) {
		t.Errorf("tried %v: %v", tried, err)
	}
}

func TestAFullRangeSaysWhatToDo(t *testing.T) {
	taken, err := Range{}.Listen("127.0.0.1")
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	port := taken.Addr().(*net.TCPAddr).Port
	if _, err := (Range{port, port}).Listen("127.0.0.1"); err == nil || !strings.Contains(err.Error(), "--port-range") {
		t.Errorf("got %v", err)
	}
}
