package sandbox

import (
	"cmp"
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/twokey/twokey/policy"
)

// userFor chooses who a root worker's command is on the host: the first owner of a root who is not
// root, or else nobody. Root without capabilities would still own the host's files.
func userFor(roots []policy.Root) (*syscall.Credential, error) {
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

// stage mounts the roots where that user can reach them, though the folders above them are root's
// alone. Descriptors would not do, since bubblewrap turns them back into paths. The mounts are in a
// namespace of the calling thread's own, so the host never sees them, and they end with the thread.
func stage(roots []policy.Root) ([]policy.Root, error) {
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
	if err := unix.Mount("tmpfs", "/tmp", "tmpfs", 0, "mode=0755"); err != nil {
		return nil, fmt.Errorf("%w: %w", errCannotMount, err)
	}
	staged := make([]policy.Root, len(roots))
	for i, folder := range folders {
		staged[i] = policy.Root{At: roots[i].At, Host: fmt.Sprintf("/tmp/%d", i)}
		if err := os.Mkdir(staged[i].Host, 0o700); err != nil {
			return nil, err
		}
		if err := unix.Mount(fmt.Sprintf("/proc/self/fd/%d", folder.Fd()), staged[i].Host, "", unix.MS_BIND|unix.MS_REC, ""); err != nil {
			return nil, fmt.Errorf("mount %s: %w", folder.Name(), err)
		}
	}
	return staged, nil
}
