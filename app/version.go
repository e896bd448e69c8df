package app

import "runtime/debug"

// version is set by scripts/build, through the linker.
var version string

// Version names this build: as git described it to scripts/build, or else as the go command recorded it.
func Version() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
