package sandbox

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/twokey/twokey/policy/calls"
)

// stagingFolder is where a root worker puts what bubblewrap must reach.
const stagingFolder = "/tmp"

// userFor chooses who a root worker's command is on the host: the first owner of a root who is not
// root, or else nobody. Root without capabilities would still own the host's files.
func userFor(roots []calls.Root) (*syscall.Credential, error) {
	for _, root := range roots {
		var folder unix.Stat_t
		if err := unix.Stat(root.Host, &folder); err != nil {
			return nil, &os.PathError{Op: "stat", Path: root.Host, Err: err}
		}
		if folder.Uid != 0 {
			return &syscall.Credential{Uid: folder.Uid, Gid: cmp.Or(folder.Gid, nobody)}, nil
		}
	}
	return &syscall.Credential{Uid: nobody, Gid: nobody}, nil
}

// withinReach returns what to hide, with each folder that the user may not enter in place of what it holds.
// Root has looked inside, but bubblewrap runs as that user, and could mount nothing there.
func withinReach(command Command, user *syscall.Credential) []Hidden {
	var reachable []Hidden
	for _, hidden := range command.Hidden {
		for _, root := range command.Roots {
			rest, inside := strings.CutPrefix(hidden.Path, root.At+"/")
			for i := 0; inside && i < len(rest); i++ {
				if rest[i] == '/' && !mayEnter(user, root.Host+"/"+rest[:i]) {
					hidden = Hidden{Path: root.At + "/" + rest[:i], Folder: true}
					break
				}
			}
		}
		if !slices.Contains(reachable, hidden) {
			reachable = append(reachable, hidden)
		}
	}
	return reachable
}

func mayEnter(user *syscall.Credential, path string) bool {
	var folder unix.Stat_t
	switch err := unix.Lstat(path, &folder); {
	case err != nil:
		return false
	case folder.Uid == user.Uid:
		return folder.Mode&unix.S_IXUSR != 0
	case folder.Gid == user.Gid:
		return folder.Mode&unix.S_IXGRP != 0
	}
	return folder.Mode&unix.S_IXOTH != 0
}

// stage mounts the roots where that user can reach them, though the folders above them are root's
// alone. Descriptors would not do, since bubblewrap turns them back into paths. The mounts are in a
// namespace of the calling thread's own, so the host never sees them, and they end with the thread.
func stage(roots []calls.Root) ([]calls.Root, error) {
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return nil, fmt.Errorf("%w: %w", errCannotMount, err)
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return nil, fmt.Errorf("%w: %w", errCannotMount, err)
	}
	// They are opened first, since they may lie in /tmp.
	folders := make([]*os.File, len(roots))
	for i, root := range roots {
		folder, err := os.OpenFile(root.Host, unix.O_PATH|unix.O_DIRECTORY, 0)
		if err != nil {
			return nil, err
		}
		defer release(folder)
		folders[i] = folder
	}
	if err := unix.Mount("tmpfs", stagingFolder, "tmpfs", 0, "mode=0755"); err != nil {
		return nil, fmt.Errorf("%w: %w", errCannotMount, err)
	}
	staged := make([]calls.Root, len(roots))
	for i, folder := range folders {
		staged[i] = calls.Root{At: roots[i].At, Host: fmt.Sprintf("%s/%d", stagingFolder, i)}
		if err := os.Mkdir(staged[i].Host, 0o700); err != nil {
			return nil, err
		}
		if err := unix.Mount(fmt.Sprintf("/proc/self/fd/%d", folder.Fd()), staged[i].Host, "", unix.MS_BIND|unix.MS_REC, ""); err != nil {
			return nil, fmt.Errorf("mount %s: %w", folder.Name(), err)
		}
	}
	return staged, nil
}
