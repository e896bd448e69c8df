package sandbox

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/twokey/twokey/policy"
)

const (
	filterFD = 3
	reportFD = 4

	// nobody is who a command is inside the sandbox, and on the host for want of another user than root.
	nobody = 65534

	searchPath = "/usr/local/bin:/usr/bin:/bin"
)

// systemPaths is all that a command sees of the host. There is no /proc, which would tell it where its workspace is.
var systemPaths = []string{"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc/alternatives", "/etc/ld.so.cache"}

func (b Bubblewrap) arguments(command Command) []string {
	user, scratch := strconv.Itoa(nobody), strconv.FormatInt(command.Limits.TmpBytes, 10)
	return slices.Concat(
		// By itself, --unshare-all goes on without a user namespace if it cannot have one.
		[]string{"--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL"},
		[]string{"--uid", user, "--gid", user, "--hostname", "sandbox", "--die-with-parent", "--new-session"},
		[]string{"--seccomp", strconv.Itoa(filterFD), "--json-status-fd", strconv.Itoa(reportFD)},
		[]string{"--clearenv", "--setenv", "PATH", searchPath, "--setenv", "HOME", "/tmp", "--setenv", "LANG", "C.UTF-8"},
		b.systemMounts(),
		[]string{"--dev", "/dev", "--size", scratch, "--tmpfs", "/dev/shm", "--size", scratch, "--tmpfs", "/tmp"},
		workspaceMounts(command.Roots),
		[]string{"--remount-ro", "/dev", "--remount-ro", "/", "--chdir", policy.WorkDir, "--"},
		limited(command.Limits),
		command.Argv,
	)
}

func (b Bubblewrap) systemMounts() (mounts []string) {
	for _, path := range systemPaths {
		if target, err := os.Readlink(path); err == nil {
			mounts = append(mounts, "--symlink", target, path)
		} else {
			mounts = append(mounts, "--ro-bind-try", path, path)
		}
	}
	var covered []string
	for _, path := range b.hiddenInSystem() {
		switch info, err := os.Stat(path); {
		case err != nil || within(covered, path):
		case info.IsDir():
			mounts, covered = append(mounts, "--tmpfs", path, "--remount-ro", path), append(covered, path)
		default:
			mounts = append(mounts, "--ro-bind", os.DevNull, path)
		}
	}
	return mounts
}

// hiddenInSystem returns the real paths of what must be covered, each folder before what it holds.
func (b Bubblewrap) hiddenInSystem() (paths []string) {
	for _, path := range b.Hidden {
		path, err := filepath.Abs(path)
		if err == nil {
			path, err = filepath.EvalSymlinks(path)
		}
		if err == nil && within(systemPaths, path) {
			paths = append(paths, path)
		}
	}
	slices.Sort(paths)
	return paths
}

func within(folders []string, path string) bool {
	return slices.ContainsFunc(folders, func(folder string) bool { return strings.HasPrefix(path, folder+"/") })
}

func workspaceMounts(roots []policy.Root) (mounts []string) {
	for _, root := range roots {
		mounts = append(mounts, "--bind", root.Host, root.At)
	}
	return mounts
}

// limited returns the prefix that sets a command's limits. It runs inside the sandbox, where the
// kernel counts this command's processes alone; outside, it would count all of the host user's.
func limited(limits policy.SandboxLimits) []string {
	option := func(name string, resource int, value int64) string {
		ceiling := unix.Rlimit{Max: unix.RLIM_INFINITY}
		_ = unix.Getrlimit(resource, &ceiling) // Without an answer, prlimit is the one to refuse.
		return fmt.Sprintf("--%s=%d", name, min(uint64(max(value, 0)), ceiling.Max))
	}
	return []string{
		"prlimit", "--core=0",
		option("as", unix.RLIMIT_AS, limits.MemoryBytes),
		option("fsize", unix.RLIMIT_FSIZE, limits.FileBytes),
		option("nproc", unix.RLIMIT_NPROC, int64(limits.Processes)+1), // One is the sandbox's init.
		"--",
	}
}
