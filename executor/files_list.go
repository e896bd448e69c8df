package executor

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/policy/calls"
)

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
