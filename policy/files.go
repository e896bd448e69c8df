package policy

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
)

const maxFileSize = 1 << 20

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

// loadFiles reads the `files` section. Its denied names and its workspace size bind commands too.
func (p *Policy) loadFiles(f field) []builtin {
	f.only("deny_names", "max_size", "workspace_size")
	p.denyNames = loadDenyNames(f.get("deny_names"))
	p.workspaceSize = f.get("workspace_size").size(0, 1<<40)
	if !f.present() {
		return nil
	}
	maxBytes := f.get("max_size").size(maxFileSize, maxFileSize)
	return []builtin{{
		name: string(ReadFile), effect: effectRead, plan: ReadFile.planner(maxBytes),
		description: fmt.Sprintf("Read a UTF-8 text file in your workspace, /work. You get at most its first %d bytes.", maxBytes),
		schema:      objectSchema(pathProperty, `"path"`),
	}, {
		name: string(ListDirectory), effect: effectRead, plan: ListDirectory.planner(maxBytes),
		description: "List one folder of your workspace, /work: the name and type of each entry, and the size of each file.",
		schema:      objectSchema(folderProperty, ""),
	}, {
		name: string(WriteFile), effect: effectWrite, hasTarget: true, plan: WriteFile.planner(maxBytes),
		description: fmt.Sprintf("Create a text file of at most %d bytes in your workspace, /work, or replace all of one. Missing folders are made.", maxBytes),
		schema:      objectSchema(pathProperty+","+contentProperty, `"path", "content"`),
	}, {
		name: string(DeleteFile), effect: effectWrite, irreversible: true, hasTarget: true, plan: DeleteFile.planner(maxBytes),
		description: "Delete one file in your workspace, /work. It cannot be undone, and it does not delete folders.",
		schema:      objectSchema(pathProperty, `"path"`),
	}}
}

const (
	pathProperty    = `"path": {"type": "string", "minLength": 1, "description": "The file, as in notes/todo.md or /work/notes/todo.md."}`
	folderProperty  = `"path": {"type": "string", "description": "The folder, as in notes or /work/notes. Leave it out for /work."}`
	contentProperty = `"content": {"type": "string", "description": "The whole text of the file."}`
)

func objectSchema(properties, required string) string {
	return `{"type": "object", "additionalProperties": false, "properties": {` + properties + `}, "required": [` + required + `]}`
}

func (op FileOp) planner(maxBytes int64) planner {
	return func(arguments map[string]string, workspace Workspace) (*plan, error) {
		clean, err := workspace.Resolve(cmp.Or(arguments["path"], WorkDir))
		content := arguments["content"]
		switch {
		case err != nil:
			return nil, err
		case op == WriteFile && strings.HasSuffix(arguments["path"], "/"):
			return nil, refuse(api.CodeInvalidArguments, "The path ends in /, so it names a folder. Name a file, and its folders are made with it.")
		case int64(len(content)) > maxBytes:
			return nil, violation("The content has %d bytes, and the limit is %d. Write smaller files.", len(content), maxBytes)
		case strings.ContainsRune(content, 0):
			return nil, refuse(api.CodeInvalidArguments, "The content has a NUL character in it. Only text can be written.")
		}
		arguments["path"] = clean
		file := &File{Op: op, Workspace: workspace, Path: clean, Content: content, MaxBytes: maxBytes}
		planned := &plan{
			call:      Call{File: file, TimeoutMillis: defaultTimeout.Milliseconds(), Idempotent: op == WriteFile},
			arguments: arguments,
			summary:   func(target jsontext.Value) string { return op.verb(target) + " " + clean },
		}
		if op == DeleteFile {
			planned.consequence = "The file is deleted for good."
		}
		return planned, nil
	}
}

func (op FileOp) verb(target jsontext.Value) string {
	switch op {
	case ReadFile:
		return "Read"
	case ListDirectory:
		return "List"
	case DeleteFile:
		return "Delete"
	}
	var state FileState
	if json.Unmarshal(target, &state) == nil && !state.Exists {
		return "Create"
	}
	return "Modify"
}
