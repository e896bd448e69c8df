package app

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
)

// createWhole has fill write a draft in a private folder, and then gives it its name. The file
// appears whole or not at all, is on disk when this returns, and never replaces another.
func createWhole(path string, fill func(draft string) error) (err error) {
	folder, err := os.MkdirTemp(filepath.Dir(path), ".twokey-draft-")
	if err != nil {
		return fmt.Errorf("write %s: %w", path, errors.Unwrap(err))
	}
	defer func() { err = errors.Join(err, os.RemoveAll(folder)) }()
	draft := filepath.Join(folder, "draft")
	if err := fill(draft); err != nil {
		return err
	}
	if err := flush(draft); err != nil {
		return err
	}
	if err := os.Link(draft, path); err != nil {
		return fmt.Errorf("write %s: %w", path, errors.Unwrap(err))
	}
	return flush(filepath.Dir(path))
}

// flush waits until a file, or a folder's list of names, is on disk.
func flush(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

func copyFile(from, to string) (err error) {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, source.Close()) }()
	target, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(target, source)
	return errors.Join(err, target.Close())
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
