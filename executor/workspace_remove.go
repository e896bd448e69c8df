package executor

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// discardedFolder holds the private workspaces that wait to be purged.
const discardedFolder = ".discarded"

// PrivateFolders is the folder that holds the private workspaces. No configured root can lie in it.
// Its errors hold paths of the host, and are not for agents.
type PrivateFolders string

// PrivateFolders returns where this executor keeps private workspaces.
func (e *Executor) PrivateFolders() PrivateFolders { return PrivateFolders(e.config.Workspaces) }

// Has reports false only if there is certainly no workspace of that name.
func (p PrivateFolders) Has(name string) bool {
	_, err := os.Lstat(filepath.Join(string(p), name))
	return !errors.Is(err, fs.ErrNotExist)
}

// Discard takes a workspace out of use in one quick step, and leaves its files for Purge.
func (p PrivateFolders) Discard(name string) error {
	discarded, workspace := filepath.Join(string(p), discardedFolder), filepath.Join(string(p), name)
	if err := os.MkdirAll(discarded, 0o700); err != nil {
		return err
	}
	// Only a writable folder can be moved, and a command may have changed that.
	if info, err := os.Lstat(workspace); err == nil && info.IsDir() {
		_ = os.Chmod(workspace, 0o700) // If it matters, the move says so.
	}
	if err := os.Rename(workspace, filepath.Join(discarded, rand.Text())); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Purge removes the files of every discarded workspace. It follows no link.
func (p PrivateFolders) Purge() error {
	discarded, err := os.OpenRoot(filepath.Join(string(p), discardedFolder))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer func() { _ = discarded.Close() }()
	workspaces, err := fs.ReadDir(discarded.FS(), ".")
	for _, workspace := range workspaces {
		if discarded.RemoveAll(workspace.Name()) == nil {
			continue
		}
		// Commands leave folders that cannot be written to, as Go's module cache is. RemoveAll reports what stays wrong.
		_ = fs.WalkDir(discarded.FS(), workspace.Name(), func(name string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				_ = discarded.Chmod(name, 0o700)
			}
			return nil
		})
		err = errors.Join(err, discarded.RemoveAll(workspace.Name()))
	}
	return err
}
