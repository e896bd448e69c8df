package sandbox

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/twokey/twokey/policy/calls"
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

// arguments puts the host's file blank in the place of each hidden file of the workspace.
func (b Bubblewrap) arguments(command Command, blank string) []string {
	user, scratch := strconv.Itoa(nobody), strconv.FormatInt(command.Limits.TmpBytes, 10)
	return slices.Concat(
		// By itself, --unshare-all goes on without a user namespace if it cannot have one.
		[]string{"--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL"},
		[]string{"--uid", user, "--gid", user, "--hostname", "sandbox", "--die-with-parent", "--new-session"},
		[]string{"--seccomp", strconv.Itoa(filterFD), "--json-status-fd", strconv.Itoa(reportFD)},
		[]string{"--clearenv", "--setenv", "PATH", searchPath, "--setenv", "HOME", "/tmp", "--setenv", "LANG", "C.UTF-8"},
		b.systemMounts(),
		[]string{"--dev", "/dev", "--size", scratch, "--tmpfs", "/dev/shm", "--size", scratch, "--tmpfs", "/tmp"},
		workspaceMounts(command, blank),
		[]string{"--remount-ro", "/dev", "--remount-ro", "/", "--chdir", calls.WorkDir, "--"},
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
		if info, err := os.Stat(path); err == nil && !within(covered, path) {
			mounts = append(mounts, cover(Hidden{Path: path, Folder: info.IsDir()}, os.DevNull)...)
			covered = append(covered, path)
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

// workspaceMounts mounts beneath folders that commands control. Bubblewrap before 0.12 would follow a link
// there out of the sandbox, which is why no link may lead to what is hidden.
func workspaceMounts(command Command, blank string) (mounts []string) {
	for _, root := range command.Roots {
		mounts = append(mounts, "--bind", root.Host, root.At)
	}
	for _, hidden := range command.Hidden {
		mounts = append(mounts, cover(hidden, blank)...)
	}
	return mounts
}

// cover puts an empty folder over a folder, and blank over a file. Neither can be changed, moved or removed.
func cover(hidden Hidden, blank string) []string {
	if hidden.Folder {
		return []string{"--tmpfs", hidden.Path, "--remount-ro", hidden.Path}
	}
	return []string{"--ro-bind", blank, hidden.Path}
}

// blankFile returns what stands in for hidden files until remove is called. It is an empty file, so that a
// search of the workspace succeeds. Git would commit that as a change, so it gets a device, which it refuses.
func blankFile(command Command) (path string, remove func(), err error) {
	if len(command.Hidden) == 0 || command.Argv[0] == "git" {
		return os.DevNull, func() {}, nil
	}
	folder := os.TempDir()
	if os.Geteuid() == 0 {
		folder = stagingFolder
	}
	file, err := os.CreateTemp(folder, "twokey-blank-")
	if err != nil {
		return "", nil, err
	}
	defer release(file)
	remove = func() { _ = os.Remove(file.Name()) } // At worst, an empty file stays behind.
	if err := file.Chmod(0o444); err != nil {
		remove()
		return "", nil, err
	}
	return file.Name(), remove, nil
}

// limited returns the prefix that sets a command's limits. It runs inside the sandbox, where the
// kernel counts this command's processes alone; outside, it would count all of the host user's.
func limited(limits calls.SandboxLimits) []string {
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
