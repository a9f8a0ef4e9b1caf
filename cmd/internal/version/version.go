// Package version says which build of Muster this is.
package version

import (
	"runtime/debug"
	"slices"
)

// release is set by scripts/release.sh, which may build a tree that git knows nothing of.
var release string

// String returns the release's version, else the module's as the Go toolchain stamped it, else "devel".
func String() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}

// HasCgo reports whether this build can load C libraries.
func HasCgo() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "CGO_ENABLED", Value: "1"})
}
