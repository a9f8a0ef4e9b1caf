package nccl

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// journal is an anonymous file to which NCCL writes how it connects, having no call that tells.
// It is nil where the user has asked for NCCL's log.
var journal *os.File

// environment returns the defaults to set before NCCL reads its variables.
func environment() map[string]string {
	variables := map[string]string{}
	if os.Getenv("NCCL_RUNTIME_CONNECT") == "" {
		variables["NCCL_RUNTIME_CONNECT"] = "0"
	}
	if level := os.Getenv("NCCL_DEBUG"); level != "" && !strings.EqualFold(level, "VERSION") || os.Getenv("NCCL_DEBUG_FILE") != "" {
		return variables
	}
	if fd, err := unix.MemfdCreate("nccl-log", unix.MFD_CLOEXEC); err == nil {
		journal = os.NewFile(uintptr(fd), "NCCL's log")
		variables["NCCL_DEBUG"], variables["NCCL_DEBUG_SUBSYS"] = "INFO", "INIT"
		variables["NCCL_DEBUG_FILE"] = fmt.Sprintf("/proc/self/fd/%d", fd)
	}
	return variables
}

func journalLength() int64 {
	info, err := journal.Stat()
	if err != nil {
		return 0
	}
	return info.Size()
}

func transportsSince(start int64) []string {
	if journal == nil {
		return nil
	}
	text, _ := io.ReadAll(io.NewSectionReader(journal, start, journalLength()-start))
	return parseTransports(string(text))
}

var connectionLine = regexp.MustCompile(`Channel .* via ([A-Za-z0-9]+/[A-Za-z]\w*)`)

func parseTransports(log string) (names []string) {
	for _, match := range connectionLine.FindAllStringSubmatch(log, -1) {
		names = append(names, match[1])
	}
	slices.Sort(names)
	return slices.Compact(names)
}
