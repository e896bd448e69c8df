package executor

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/policy/calls"
)

// workspaceOwner is the user and the group that a worker running as root gives private workspaces to.
const workspaceOwner = 65534

// rootsOf returns the workspace's folders on this host, by their absolute paths. With create, it makes
// a private one that is missing. A configured root that must not be used is a *calls.Refusal.
func (e *Executor) rootsOf(workspace calls.Workspace, create bool) ([]calls.Root, error) {
	if workspace.Private != "" {
		host, err := filepath.Abs(filepath.Join(e.config.Workspaces, workspace.Private))
		if err == nil && create {
			err = makePrivate(host)
		}
		if err != nil {
			return nil, withoutPath("the workspace could not be made", err)
		}
		return []calls.Root{{At: calls.WorkDir, Host: host}}, nil
	}
	roots := slices.Clone(workspace.Roots)
	for i, root := range roots {
		host, err := filepath.EvalSymlinks(root.Host)
		if info, statErr := os.Stat(host); err != nil || statErr != nil || !info.IsDir() {
			return nil, calls.Refusef(api.CodePolicyError, "The folder configured for %s is missing on the worker. Ask an operator to check the profile's roots.", root.At)
		}
		if slices.ContainsFunc(slices.Concat(e.config.Protected, e.serviceKeys()), func(own string) bool { return overlap(host, own) }) {
			return nil, calls.Refusef(api.CodePolicyError, "The folder configured for %s overlaps Twokey's own files. Ask an operator to move one of them.", root.At)
		}
		roots[i].Host = host
	}
	return roots, nil
}

func makePrivate(host string) error {
	if err := os.MkdirAll(host, 0o700); err != nil || os.Geteuid() != 0 {
		return err
	}
	return os.Lchown(host, workspaceOwner, workspaceOwner)
}

// overlap reports whether a root lies in one of Twokey's own paths, or holds it. A root that holds
// only a step on the way counts too: whoever can replace that step chooses what the path names.
func overlap(root, own string) bool {
	if own == "" {
		return false
	}
	own, err := filepath.Abs(own)
	return err != nil || liesIn(root, own) || slices.ContainsFunc(lineage(own), func(step string) bool {
		resolved, err := filepath.EvalSymlinks(step)
		return err == nil && liesIn(resolved, root)
	})
}

// liesIn compares files and not names, which differ across bind mounts and where case is ignored.
func liesIn(resolved, folder string) bool {
	outer, err := os.Stat(folder)
	return err == nil && slices.ContainsFunc(lineage(resolved), func(step string) bool {
		info, err := os.Stat(step)
		return err == nil && os.SameFile(info, outer)
	})
}

// lineage returns an absolute path and every folder above it.
func lineage(path string) []string {
	if parent := filepath.Dir(path); parent != path {
		return append(lineage(parent), path)
	}
	return []string{path}
}

// checkOperands returns a *calls.Refusal if the jail refuses a path that a command names.
// A missing one passes, for the command to make or to report.
func (e *Executor) checkOperands(workspace calls.Workspace, paths []string) error {
	j, err := e.jailOf(workspace, false)
	if err != nil {
		return err
	}
	for _, path := range paths {
		if err := j.check(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return explain(path, err)
		}
	}
	return nil
}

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
