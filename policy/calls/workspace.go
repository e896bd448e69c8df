package calls

import (
	"cmp"
	"path"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"

	"github.com/twokey/twokey/internal/canon"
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

// KeyOf names one file of the workspace. People see it, so it holds no path of the host.
func (w Workspace) KeyOf(file string) string {
	for _, root := range w.Roots {
		if rest, inside := strings.CutPrefix(file, root.At+"/"); inside {
			return rest + " in " + root.key()
		}
	}
	return strings.TrimPrefix(file, WorkDir+"/") + " in workspace:" + w.Private
}

// PrivateFolder gives each run a folder of its own, and each agent one for the actions that name no run.
// So has each person who uses the agent with an access token, whom identity names.
func PrivateFolder(agent, identity, runID string) string {
	if part := cmp.Or(runID, identity); part != "" {
		return shortDigest("workspace", agent+" "+part)
	}
	return shortDigest("workspace", agent)
}

func shortDigest(domain, text string) string {
	return strings.TrimPrefix(canon.Digest(domain, text), "sha256:")[:24]
}

// Limits on a path, in bytes.
const (
	maxPath = 1024
	maxName = 255
)

// Resolve returns the clean, absolute form of a path that an agent wrote, which is WorkDir
// or lies in it. It looks at the text alone, and its error is a *Refusal.
func (w Workspace) Resolve(written string) (string, error) {
	clean := path.Clean(written)
	if !path.IsAbs(clean) {
		clean = path.Join(WorkDir, clean)
	}
	switch {
	case written == "":
		return "", Violationf("The path is empty. Name a place in %s.", WorkDir)
	case max(len(written), len(clean)) > maxPath:
		return "", Violationf("The path is longer than %d bytes. Use a shorter one.", maxPath)
	case !utf8.ValidString(written) || strings.ContainsFunc(written, Hidden):
		return "", Violationf("The path has a control character in it. Use printable characters only.")
	case strings.HasPrefix(written, "~"):
		return "", Violationf("There is no home folder for ~ to stand for. Use a path in %s.", WorkDir)
	case !strings.HasPrefix(clean+"/", WorkDir+"/"):
		return "", Violationf("The path %q is outside the workspace. Use a path in %s.", written, WorkDir)
	}
	denied := w.Denied()
	for _, name := range strings.Split(clean, "/")[2:] {
		if len(name) > maxName {
			return "", Violationf("A name in the path is longer than %d bytes. Use a shorter one.", maxName)
		}
		if denied(name) {
			return "", Violationf("Policy denies files and folders named %q. Go on without it, or ask the user for what you need.", name)
		}
	}
	return clean, nil
}

// Denied returns a test of whether a file or folder of some name is off limits. Keep it to test many names.
func (w Workspace) Denied() func(name string) bool {
	patterns := make([]string, len(w.DenyNames))
	for i, pattern := range w.DenyNames {
		patterns[i] = foldName(pattern)
	}
	return func(name string) bool {
		name = foldName(name)
		denied, listed := lastMatch(patterns, name)
		if original := originalOf(name); !listed && original != name {
			denied, _ = lastMatch(patterns, original)
		}
		return denied
	}
}

func lastMatch(patterns []string, name string) (denied, listed bool) {
	for _, pattern := range slices.Backward(patterns) {
		glob, exception := strings.CutPrefix(pattern, "!")
		if matched, err := path.Match(glob, name); matched || err != nil {
			return !exception || err != nil, true
		}
	}
	return false, false
}

// originalOf returns the name of the file that a person's or an editor's backup copies, or else the name itself.
func originalOf(name string) string {
	if slices.Contains([]string{".bak", ".backup", ".old", ".orig", ".save"}, path.Ext(name)) {
		return strings.TrimSuffix(name, path.Ext(name))
	}
	return strings.Trim(name, "#~")
}

// foldName gives one spelling to the names that some file systems take for the same.
func foldName(name string) string { return norm.NFC.String(cases.Fold().String(name)) }

// Hidden reports whether a character can make text look to a reviewer like something it is not.
func Hidden(r rune) bool {
	return unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// FileOp is what a file tool does.
type FileOp string

// The file tools, by name.
const (
	ReadFile      FileOp = "read_file"
	WriteFile     FileOp = "write_file"
	ListDirectory FileOp = "list_directory"
	DeleteFile    FileOp = "delete_file"
)

// CommandTool names the built-in tool that runs commands.
const CommandTool = "run_shell"

// WorkspaceTools returns the names of the built-in tools that work in a workspace.
func WorkspaceTools() []string {
	return []string{string(ReadFile), string(ListDirectory), string(WriteFile), string(DeleteFile), CommandTool}
}

// FileTarget names the one target that a built-in tool can have.
const FileTarget = "file"

// File is a call of a file tool.
type File struct {
	Op        FileOp    `json:"op"`
	Workspace Workspace `json:"workspace"`
	// Path is clean, and is WorkDir or lies in it.
	Path    string `json:"path"`
	Content string `json:"content,omitzero"`
	// MaxBytes bounds what is read and written.
	MaxBytes int64 `json:"max_bytes"`
}

// FileState is the document of a file that is about to be written or deleted.
type FileState struct {
	Exists bool  `json:"exists"`
	Size   int64 `json:"size"`
	// Text is the content. It is nil for a file that is absent, too large or not text.
	Text *string `json:"text"`
}

// Command is a call of run_shell.
type Command struct {
	Workspace Workspace `json:"workspace"`
	// Argv is exactly what runs, in WorkDir.
	Argv []string `json:"argv"`
	// Paths holds the operands that name files, each clean and in WorkDir.
	Paths  []string      `json:"paths"`
	Limits SandboxLimits `json:"limits"`
}

// SandboxLimits bounds one command.
type SandboxLimits struct {
	TimeoutMillis int64 `json:"timeout_ms"`
	MemoryBytes   int64 `json:"memory_bytes"`
	Processes     int   `json:"processes"`
	// OutputBytes bounds standard output and standard error together.
	OutputBytes int64 `json:"output_bytes"`
	// FileBytes bounds each file that the command writes, and TmpBytes all that it keeps in /tmp.
	FileBytes int64 `json:"file_bytes"`
	TmpBytes  int64 `json:"tmp_bytes"`
}

// Timeout is how long the command may run.
func (l SandboxLimits) Timeout() time.Duration {
	return time.Duration(l.TimeoutMillis) * time.Millisecond
}
