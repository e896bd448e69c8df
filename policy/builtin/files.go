package builtin

import (
	"cmp"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/policy/calls"
	"github.com/twokey/twokey/policy/internal/yamltree"
)

const maxFileSize = 1 << 20

// LoadFiles reads the `files` section. The workspace holds its denied names and its size, which bind commands too.
func LoadFiles(f yamltree.Field) (tools []Tool, workspace calls.Workspace) {
	f.Only("deny_names", "max_size", "workspace_size")
	workspace.DenyNames = loadDenyNames(f.Get("deny_names"))
	workspace.MaxBytes = f.Get("workspace_size").Size(0, 1<<40)
	if !f.Present() {
		return nil, workspace
	}
	maxBytes := f.Get("max_size").Size(maxFileSize, maxFileSize)
	return []Tool{{
		Name: string(calls.ReadFile), Effect: calls.EffectRead, Plan: planFile(calls.ReadFile, maxBytes),
		Description: fmt.Sprintf("Read a UTF-8 text file in your workspace, /work. You get at most its first %d bytes.", maxBytes),
		Schema:      objectSchema(pathProperty, `"path"`),
	}, {
		Name: string(calls.ListDirectory), Effect: calls.EffectRead, Plan: planFile(calls.ListDirectory, maxBytes),
		Description: "List one folder of your workspace, /work: the name and type of each entry, and the size of each file.",
		Schema:      objectSchema(folderProperty, ""),
	}, {
		Name: string(calls.WriteFile), Effect: calls.EffectWrite, HasTarget: true, Plan: planFile(calls.WriteFile, maxBytes),
		Description: fmt.Sprintf("Create a text file of at most %d bytes in your workspace, /work, or replace all of one. Missing folders are made.", maxBytes),
		Schema:      objectSchema(pathProperty+","+contentProperty, `"path", "content"`),
	}, {
		Name: string(calls.DeleteFile), Effect: calls.EffectWrite, Irreversible: true, HasTarget: true, Plan: planFile(calls.DeleteFile, maxBytes),
		Description: "Delete one file in your workspace, /work. It cannot be undone, and it does not delete folders.",
		Schema:      objectSchema(pathProperty, `"path"`),
	}}, workspace
}

const (
	pathProperty    = `"path": {"type": "string", "minLength": 1, "description": "The file, as in notes/todo.md or /work/notes/todo.md."}`
	folderProperty  = `"path": {"type": "string", "description": "The folder, as in notes or /work/notes. Leave it out for /work."}`
	contentProperty = `"content": {"type": "string", "description": "The whole text of the file."}`
)

func planFile(op calls.FileOp, maxBytes int64) Planner {
	return func(arguments map[string]string, workspace calls.Workspace) (*Plan, error) {
		clean, err := workspace.Resolve(cmp.Or(arguments["path"], calls.WorkDir))
		content := arguments["content"]
		switch {
		case err != nil:
			return nil, err
		case op == calls.WriteFile && strings.HasSuffix(arguments["path"], "/"):
			return nil, calls.Refusef(api.CodeInvalidArguments, "The path ends in /, so it names a folder. Name a file, and its folders are made with it.")
		case int64(len(content)) > maxBytes:
			return nil, calls.Violationf("The content has %d bytes, and the limit is %d. Write smaller files.", len(content), maxBytes)
		case strings.ContainsRune(content, 0):
			return nil, calls.Refusef(api.CodeInvalidArguments, "The content has a NUL character in it. Only text can be written.")
		}
		arguments["path"] = clean
		file := &calls.File{Op: op, Workspace: workspace, Path: clean, Content: content, MaxBytes: maxBytes}
		planned := &Plan{
			Call:      calls.Call{File: file, TimeoutMillis: calls.DefaultTimeout.Milliseconds(), Idempotent: op == calls.WriteFile},
			Arguments: arguments,
			Summary:   func(target jsontext.Value) string { return verb(op, target) + " " + clean },
		}
		if op == calls.DeleteFile {
			planned.Consequence = "The file is deleted for good."
		}
		return planned, nil
	}
}

func verb(op calls.FileOp, target jsontext.Value) string {
	switch op {
	case calls.ReadFile:
		return "Read"
	case calls.ListDirectory:
		return "List"
	case calls.DeleteFile:
		return "Delete"
	}
	var state calls.FileState
	if json.Unmarshal(target, &state) == nil && !state.Exists {
		return "Create"
	}
	return "Modify"
}

// defaultsEntry stands for defaultDenyNames in a list of the author's own.
const defaultsEntry = "$defaults"

// defaultDenyNames holds the names under which programs usually keep secrets.
var defaultDenyNames = []string{
	// Environment files.
	".env", `.env[._~\-]*`, "*.env", ".envrc", ".envrc.*", ".dev.vars", ".flaskenv",
	// Private keys, and stores of them.
	".ssh", ".gnupg", "id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*",
	"*.pem", "*.key", "*.p8", "*.p12", "*.pfx", "*.ppk", "*.jks", "*.keystore", "*.kdbx",
	// Passwords and tokens of tools.
	".netrc", "_netrc", ".npmrc", ".yarnrc.yml", ".pypirc", ".pgpass", ".my.cnf", ".git-credentials", ".htpasswd", ".docker", ".dockercfg", ".vault-token",
	// Clouds and deployments.
	".aws", ".azure", ".s3cfg", ".boto", ".kube", "kubeconfig", "credentials.json", "client_secret*.json", "service?account*.json",
	".secrets", "secrets.json", "secrets.toml", "secrets.yaml", "secrets.yml", ".terraformrc", "*.tfvars", "*.tfvars.json", "*.tfstate", "*.tfstate.*",
	// Samples, and what is public.
	"!*example", "!*sample", "!*.template", "!*.dist", "!example.env", "!sample.env", "!*.pub", "!cacert.pem",
}

func loadDenyNames(f yamltree.Field) []string {
	if !f.Present() {
		return defaultDenyNames
	}
	if f.Node.Kind == yamltree.Null {
		f.Fail("has no value; to deny no names, write []")
	}
	var patterns []string
	for _, item := range f.Items() {
		pattern, ok := item.Scalar()
		glob := strings.TrimPrefix(pattern, "!")
		switch _, err := path.Match(glob, ""); {
		case pattern == defaultsEntry:
			patterns = append(patterns, defaultDenyNames...)
			continue
		case strings.HasPrefix(strings.ToLower(pattern), "$def"):
			item.Fail("%q would deny only a file of that name; did you mean %s?", pattern, defaultsEntry)
		case ok && (err != nil || glob == "" || strings.Contains(glob, "/")):
			item.Fail("%q is not valid: use a pattern for one name, without /, such as .env or \"*.pem\"", pattern)
		}
		patterns = append(patterns, pattern)
	}
	return patterns
}

// LoadRoots reads one folder, which is seen as /work, or a mapping of names to folders, each seen as /work/NAME.
func LoadRoots(f yamltree.Field) []calls.Root {
	switch {
	case !f.Present():
		return nil
	case f.Node.Kind == yamltree.List:
		f.Fail("must be one folder, or a mapping of names to folders")
		return nil
	case f.Node.Kind != yamltree.Mapping:
		return []calls.Root{{At: calls.WorkDir, Host: hostFolder(f)}}
	case len(f.Keys()) == 0:
		f.Fail("must not be empty")
	}
	var roots []calls.Root
	for _, name := range f.Names() {
		root := calls.Root{At: path.Join(calls.WorkDir, name), Host: hostFolder(f.Get(name))}
		if path.Dir(root.At) != calls.WorkDir {
			f.Get(name).Fail("this name is not valid: use %s", yamltree.NameHint)
		}
		if slices.ContainsFunc(roots, func(other calls.Root) bool { return overlap(root, other) }) {
			f.Get(name).Fail("this folder overlaps another root")
		}
		roots = append(roots, root)
	}
	return roots
}

func overlap(r, other calls.Root) bool {
	return strings.HasPrefix(r.Host+"/", other.Host+"/") || strings.HasPrefix(other.Host+"/", r.Host+"/")
}

func hostFolder(f yamltree.Field) string {
	text, ok := f.Scalar()
	folder := filepath.Clean(text)
	if ok && (!filepath.IsAbs(folder) || folder == "/") {
		f.Fail("must be the absolute path of a folder other than /, not %q", text)
	}
	return folder
}
