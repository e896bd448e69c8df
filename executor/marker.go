package executor

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// WorkspaceMarker returns a random text that is kept beside the private workspaces, and makes it the
// first time. Workers that get different ones do not share them. The error is not for agents.
func (e *Executor) WorkspaceMarker() (string, error) {
	// It is a link's target, which appears whole or not at all, and which a second worker cannot replace.
	link := filepath.Join(e.config.Workspaces, ".marker")
	if marker, err := os.Readlink(link); !errors.Is(err, fs.ErrNotExist) {
		return marker, err
	}
	if err := os.MkdirAll(e.config.Workspaces, 0o700); err != nil {
		return "", err
	}
	if err := os.Symlink(rand.Text(), link); err != nil && !errors.Is(err, fs.ErrExist) {
		return "", err
	}
	return os.Readlink(link)
}
