package calls

import (
	"time"
)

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
