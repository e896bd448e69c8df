package policy

// FileOp is what a file tool does.
type FileOp string

// The file tools, by name.
const (
	ReadFile      FileOp = "read_file"
	WriteFile     FileOp = "write_file"
	ListDirectory FileOp = "list_directory"
	DeleteFile    FileOp = "delete_file"
)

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

// loadFiles reads the `files` section. It also sets the names that commands are denied.
func (p *Policy) loadFiles(field) []builtin { return nil }
