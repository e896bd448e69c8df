package executor

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"
	"syscall"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/policy/calls"
)

// jail opens what lies in one workspace. os.Root keeps every step inside, but follows links that stay inside,
// which would give a denied file a second name. So the jail takes one step at a time, and follows none.
// Its errors may hold host paths until explain has seen them.
type jail struct {
	workspace calls.Workspace
	roots     []calls.Root
}

func (e *Executor) jailOf(workspace calls.Workspace, create bool) (jail, error) {
	roots, err := e.rootsOf(workspace, create)
	return jail{workspace: workspace, roots: roots}, err
}

// errReplaced says that a name came to mean another file between looking at it and opening it.
var errReplaced = errors.New("it was replaced while it was being opened")

// place is a name in an open folder. A root is the name "." in itself.
type place struct {
	folder *os.Root
	name   string
	// path is what the agent calls it.
	path string
	// root describes the root that it lies in.
	root fs.FileInfo
}

func (p *place) close() { _ = p.folder.Close() }

// locate returns the root that a clean path lies in, and the names that lead there from it.
func (j jail) locate(clean string) (calls.Root, []string, bool) {
	for _, root := range j.roots {
		if clean == root.At {
			return root, []string{"."}, true
		}
		if rest, inside := strings.CutPrefix(clean, root.At+"/"); inside {
			return root, strings.Split(rest, "/"), true
		}
	}
	return calls.Root{}, nil, false
}

// reach opens the folder that holds a path. With create, it makes the folders on the way.
func (j jail) reach(written string, create bool) (*place, error) {
	// The plan has done this, but the jail takes no caller's word for it.
	clean, err := j.workspace.Resolve(written)
	if err != nil {
		return nil, err
	}
	root, names, found := j.locate(clean)
	if !found {
		return nil, fs.ErrNotExist
	}
	folder, err := os.OpenRoot(root.Host)
	if err != nil {
		return nil, err
	}
	p := &place{folder: folder, name: names[0], path: path.Join(root.At, names[0])}
	p.root, err = folder.Stat(".")
	for _, name := range names[1:] {
		if err == nil {
			err = p.descend(name, create)
		}
	}
	if err != nil {
		p.close()
		return nil, err
	}
	return p, nil
}

// descend moves to a name in the folder that the place names.
func (p *place) descend(name string, create bool) error {
	if create {
		if err := p.makeFolder(); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	inner, err := p.openFolder()
	if err != nil {
		return err
	}
	p.close()
	p.folder, p.name, p.path = inner, name, path.Join(p.path, name)
	return nil
}

// look describes the place if it is a folder, or a regular file with one name.
func (p *place) look() (fs.FileInfo, error) {
	info, err := p.folder.Lstat(p.name)
	if err != nil {
		return nil, err
	}
	switch typeOf(info) {
	case typeSymlink:
		return nil, calls.Violationf("%s is a symbolic link, and links are never followed. Use the real path, if it is in the workspace.", p.path)
	case typeHardLink:
		return nil, calls.Violationf("%s is a hard link, so it may be a file from elsewhere. Only files with one name can be used.", p.path)
	case typeSpecial:
		return nil, calls.Violationf("%s is a pipe, a socket or a device. Only regular files and folders can be used.", p.path)
	}
	return info, nil
}

func (p *place) openFolder() (*os.Root, error) {
	seen, err := p.look()
	if err != nil {
		return nil, err
	}
	if !seen.IsDir() {
		return nil, calls.Violationf("%s is a file, not a folder. Use read_file to read it.", p.path)
	}
	// With the dot, a pipe that has just taken the folder's place is an error and not a wait.
	folder, err := p.folder.OpenRoot(p.name + "/.")
	if err != nil {
		return nil, err
	}
	if opened, err := folder.Stat("."); err != nil || !os.SameFile(seen, opened) {
		_ = folder.Close()
		return nil, errReplaced
	}
	return folder, nil
}

// openFile opens a regular file to read. Reads take no lease, so it allows for a write that lands meanwhile.
func (p *place) openFile() (*os.File, fs.FileInfo, error) {
	for range 5 {
		seen, err := p.look()
		if err != nil {
			return nil, nil, err
		}
		if seen.IsDir() {
			return nil, nil, notAFile(p.path)
		}
		file, err := p.folder.OpenFile(p.name, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
		if err != nil {
			return nil, nil, err
		}
		if opened, err := file.Stat(); err == nil && os.SameFile(seen, opened) && typeOf(opened) == typeFile {
			return file, opened, nil
		}
		_ = file.Close()
	}
	return nil, nil, errReplaced
}

// check looks at a path without opening it.
func (j jail) check(path string) error {
	p, err := j.reach(path, false)
	if err != nil {
		return err
	}
	defer p.close()
	_, err = p.look()
	return err
}

func notAFile(path string) error {
	return calls.Violationf("%s is a folder, and this tool takes only files. Use list_directory to see what it holds.", path)
}

// explain turns an error of the jail's into one that an agent may read.
func explain(path string, err error) error {
	if _, refused := errors.AsType[*calls.Refusal](err); refused || err == nil {
		return err
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return calls.Refusef(api.CodeTargetNotFound, "%s does not exist. Use list_directory to see what does.", path)
	case errors.Is(err, errReplaced):
		return fmt.Errorf("%s could not be used: %w", path, errReplaced)
	}
	return withoutPath(path+" could not be used", err)
}

// withoutPath keeps only the error's number, since the text of an os error holds a path of the host.
func withoutPath(what string, err error) error {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return fmt.Errorf("%s: %w", what, errno)
	}
	return errors.New(what)
}
