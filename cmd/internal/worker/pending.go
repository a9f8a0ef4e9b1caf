package worker

import "os"

// IsChild reports whether this process was started by a Keeper. If so, main must call Main and nothing else.
func IsChild() bool { return len(os.Args) > 0 && os.Args[0] == processName }

// Main is the worker. It has no device runtime to open yet, and so fails.
func Main() int { return exitFailed }
