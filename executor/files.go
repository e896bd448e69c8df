package executor

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"unicode/utf8"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/policy/calls"
)

func (e *Executor) inspectFile(call calls.File) (calls.Document, error) {
	j, err := e.jailOf(call.Workspace, false)
	if err != nil {
		return calls.Document{}, err
	}
	var document calls.Document
	switch call.Op {
	case calls.ReadFile:
		_, err = j.read(call)
	case calls.ListDirectory:
		_, err = j.list(call)
	default:
		document, err = j.target(call)
	}
	return document, explain(call.Path, err)
}

// runFile is never uncertain: each change is one rename or one unlink, and an error comes before it.
func (e *Executor) runFile(call calls.File, ifMatch string) Result {
	j, err := e.jailOf(call.Workspace, call.Op == calls.WriteFile)
	if err != nil {
		return fileFailure(err)
	}
	var result Result
	switch call.Op {
	case calls.ReadFile:
		result, err = j.read(call)
	case calls.ListDirectory:
		result, err = j.list(call)
	case calls.WriteFile:
		result, err = j.write(call, ifMatch)
	case calls.DeleteFile:
		result, err = j.remove(call, ifMatch)
	default:
		err = errors.ErrUnsupported
	}
	switch {
	case errors.Is(err, errChanged):
		return Result{Outcome: TargetChanged, Cause: call.Path + " changed after it was checked"}
	case err != nil:
		return fileFailure(explain(call.Path, err))
	}
	return result
}

func fileFailure(err error) Result {
	if refused, ok := errors.AsType[*calls.Refusal](err); ok && refused.Code != api.CodeTargetNotFound {
		return Result{Outcome: Blocked, Cause: refused.Reason}
	}
	return Result{Outcome: Refused, Cause: err.Error()}
}

func (j jail) read(call calls.File) (Result, error) {
	p, err := j.reachFile(call, false)
	if err != nil {
		return Result{}, err
	}
	defer p.close()
	file, _, err := p.openFile()
	if err != nil {
		return Result{}, err
	}
	defer func() { _ = file.Close() }()
	text, err := io.ReadAll(io.LimitReader(file, call.MaxBytes+1))
	if err != nil {
		return Result{}, err
	}
	cut := int64(len(text)) > call.MaxBytes
	if cut {
		text = withoutLastRune(text)
	}
	if !isText(text) {
		return Result{}, calls.Violationf("%s is not UTF-8 text, and read_file reads nothing else.", call.Path)
	}
	return Result{Outcome: Succeeded, Output: canon.Marshal(string(text)), Truncated: cut, Cause: "the file was read"}, nil
}

// withoutLastRune drops the last character, whether it is whole or not.
func withoutLastRune(text []byte) []byte {
	end := len(text) - 1
	for end > 0 && len(text)-end < utf8.UTFMax && !utf8.RuneStart(text[end]) {
		end--
	}
	return text[:end]
}

func isText(content []byte) bool { return utf8.Valid(content) && bytes.IndexByte(content, 0) < 0 }

// reachFile is reach for a path that must name a file.
func (j jail) reachFile(call calls.File, create bool) (*place, error) {
	if call.Path == calls.WorkDir {
		return nil, notAFile(call.Path)
	}
	if _, _, found := j.locate(call.Path); !found && call.Op == calls.WriteFile {
		return nil, calls.Violationf("%s itself cannot be written to. Use a path in one of the folders that list_directory shows there.", calls.WorkDir)
	}
	return j.reach(call.Path, create)
}

const maxEntries = 1000

// entryType is what a listing calls an entry. The jail opens only the first two.
type entryType string

const (
	typeFile      entryType = "file"
	typeDirectory entryType = "directory"
	typeSymlink   entryType = "symlink"
	typeHardLink  entryType = "hard_link"
	typeSpecial   entryType = "special"
)

func typeOf(info fs.FileInfo) entryType {
	switch {
	case info.IsDir():
		return typeDirectory
	case info.Mode()&fs.ModeSymlink != 0:
		return typeSymlink
	case !info.Mode().IsRegular():
		return typeSpecial
	case info.Sys().(*syscall.Stat_t).Nlink > 1:
		return typeHardLink
	}
	return typeFile
}

type listing struct {
	Path      string  `json:"path"`
	Entries   []entry `json:"entries"`
	Truncated bool    `json:"truncated,omitzero"`
}

type entry struct {
	Name string    `json:"name"`
	Type entryType `json:"type"`
	Size *int64    `json:"size,omitzero"`
}

func (j jail) list(call calls.File) (Result, error) {
	found := listing{Path: call.Path}
	if _, _, inRoot := j.locate(call.Path); !inRoot && call.Path == calls.WorkDir {
		for _, root := range j.roots {
			found.Entries = append(found.Entries, entry{Name: path.Base(root.At), Type: typeDirectory})
		}
		slices.SortFunc(found.Entries, func(a, b entry) int { return strings.Compare(a.Name, b.Name) })
	} else if err := j.fill(&found); err != nil {
		// A private workspace is made by the first write, and is empty until then.
		if call.Path != calls.WorkDir || !errors.Is(err, fs.ErrNotExist) {
			return Result{}, err
		}
	}
	return Result{Outcome: Succeeded, Output: canon.Marshal(found), Truncated: found.Truncated, Cause: "the folder was listed"}, nil
}

func (j jail) fill(found *listing) error {
	p, err := j.reach(found.Path, false)
	if err != nil {
		return err
	}
	defer p.close()
	folder, err := p.openFolder()
	if err != nil {
		return err
	}
	defer func() { _ = folder.Close() }()
	names, err := j.firstNames(folder, maxEntries+1)
	if err != nil {
		return err
	}
	found.Truncated = len(names) > maxEntries
	for _, name := range names[:min(len(names), maxEntries)] {
		info, err := folder.Lstat(name)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return err
		}
		e := entry{Name: name, Type: typeOf(info)}
		if e.Type == typeFile {
			e.Size = new(info.Size())
		}
		found.Entries = append(found.Entries, e)
	}
	return nil
}

// firstNames returns, in order, the first n names that are not denied. Its memory does not grow with the folder.
func (j jail) firstNames(folder *os.Root, n int) ([]string, error) {
	dir, err := folder.Open(".")
	if err != nil {
		return nil, err
	}
	defer func() { _ = dir.Close() }()
	var names []string
	denied := j.workspace.Denied()
	for {
		batch, err := dir.Readdirnames(n)
		if errors.Is(err, io.EOF) {
			return names, nil
		}
		if err != nil {
			return nil, err
		}
		names = append(names, slices.DeleteFunc(batch, denied)...)
		slices.Sort(names)
		names = names[:min(len(names), n)]
	}
}
