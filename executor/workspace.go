package executor

import (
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
		if slices.ContainsFunc(e.config.Protected, func(own string) bool { return overlap(host, own) }) {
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
