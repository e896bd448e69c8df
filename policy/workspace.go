package policy

import (
	"cmp"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/policy/internal/yamltree"
)

// WorkDir is where an agent sees its workspace.
const WorkDir = "/work"

// Workspace is the files that a call may touch. It has either a private folder or roots.
type Workspace struct {
	// Private names a folder of the worker's. It is one path segment, and no agent's text is in it.
	Private string `json:"private,omitzero"`
	Roots   []Root `json:"roots,omitzero"`
	// DenyNames holds patterns for the names that no segment of a path may have. One that starts with ! is an
	// exception, and the last one that matches decides.
	DenyNames []string `json:"deny_names,omitzero"`
	// MaxBytes is zero for the default. Capacity says what it bounds.
	MaxBytes int64 `json:"max_bytes,omitzero"`
}

const defaultWorkspaceSize = 1 << 30

// Capacity is how many bytes a private folder may hold, and how many one command may add to roots.
func (w Workspace) Capacity() int64 { return cmp.Or(w.MaxBytes, defaultWorkspaceSize) }

// WorkspaceTools returns the names of the built-in tools that work in a workspace.
func WorkspaceTools() []string {
	return []string{string(ReadFile), string(ListDirectory), string(WriteFile), string(DeleteFile), CommandTool}
}

// Root is a folder of the host, which no agent is ever told, and the place where the agent sees it.
type Root struct {
	// At is WorkDir, or a folder directly in it.
	At   string `json:"at"`
	Host string `json:"host"`
}

// Keys names what the workspace is made of, the same way for every profile that shares it.
func (w Workspace) Keys() []string {
	if w.Private != "" {
		return []string{"workspace:" + w.Private}
	}
	keys := make([]string, len(w.Roots))
	for i, root := range w.Roots {
		keys[i] = root.key()
	}
	return keys
}

func (r Root) key() string { return "root:" + shortDigest("root", r.Host) }

// keyOf names one file of the workspace. People see it, so it holds no path of the host.
func (w Workspace) keyOf(file string) string {
	for _, root := range w.Roots {
		if rest, inside := strings.CutPrefix(file, root.At+"/"); inside {
			return rest + " in " + root.key()
		}
	}
	return strings.TrimPrefix(file, WorkDir+"/") + " in workspace:" + w.Private
}

func (p *Policy) workspaceOf(proposal Proposal) Workspace {
	workspace := Workspace{DenyNames: p.denyNames, MaxBytes: p.workspaceSize}
	if profile := p.profiles[proposal.Profile]; profile != nil && len(profile.roots) > 0 {
		workspace.Roots = profile.roots
	} else {
		workspace.Private = PrivateFolder(proposal.Agent, proposal.RunID)
	}
	return workspace
}

// PrivateFolder gives each run a folder of its own, and each agent one for the actions that name no run.
func PrivateFolder(agent, runID string) string {
	if runID == "" {
		return shortDigest("workspace", agent)
	}
	return shortDigest("workspace", agent+" "+runID)
}

// PrivateWorkspace names the folder of a run's files, or is "" if it has none of its own.
func (p *Policy) PrivateWorkspace(agent, profile, runID string) string {
	if !p.UsesWorkspaces() {
		return ""
	}
	return p.workspaceOf(Proposal{Agent: agent, Profile: profile, RunID: runID}).Private
}

func shortDigest(domain, text string) string {
	return strings.TrimPrefix(canon.Digest(domain, text), "sha256:")[:24]
}

// loadRoots reads one folder, which is seen as /work, or a mapping of names to folders, each seen as /work/NAME.
func loadRoots(f field) []Root {
	switch {
	case !f.present():
		return nil
	case f.node.Kind == yamltree.List:
		f.fail("must be one folder, or a mapping of names to folders")
		return nil
	case f.node.Kind != yamltree.Mapping:
		return []Root{{At: WorkDir, Host: hostFolder(f)}}
	case len(f.keys()) == 0:
		f.fail("must not be empty")
	}
	var roots []Root
	for _, name := range names(f) {
		root := Root{At: path.Join(WorkDir, name), Host: hostFolder(f.get(name))}
		if path.Dir(root.At) != WorkDir {
			f.get(name).fail("this name is not valid: use %s", nameHint)
		}
		if slices.ContainsFunc(roots, root.overlaps) {
			f.get(name).fail("this folder overlaps another root")
		}
		roots = append(roots, root)
	}
	return roots
}

func (r Root) overlaps(other Root) bool {
	return strings.HasPrefix(r.Host+"/", other.Host+"/") || strings.HasPrefix(other.Host+"/", r.Host+"/")
}

func hostFolder(f field) string {
	text, ok := f.scalar()
	folder := filepath.Clean(text)
	if ok && (!filepath.IsAbs(folder) || folder == "/") {
		f.fail("must be the absolute path of a folder other than /, not %q", text)
	}
	return folder
}
