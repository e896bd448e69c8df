package executor

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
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

// errChanged says that the file is not the one that the call is conditional on.
var errChanged = errors.New("the file has changed")

type written struct {
	Path    string `json:"path"`
	Size    int    `json:"size"`
	Created bool   `json:"created"`
}

type deleted struct {
	Path    string `json:"path"`
	Deleted bool   `json:"deleted"`
}

func (j jail) write(call calls.File, ifMatch string) (Result, error) {
	done := Result{
		Outcome: Succeeded, Cause: "the file was written",
		Output: canon.Marshal(written{Path: call.Path, Size: len(call.Content), Created: ifMatch == absentETag}),
	}
	// This first look spares a write that cannot succeed from leaving folders behind.
	before, err := j.snapshot(call)
	switch sum := sha256.Sum256([]byte(call.Content)); {
	case err != nil:
		return Result{}, err
	case before.etag == etagOf(sum[:]):
		return done, nil // Perhaps an earlier attempt wrote it.
	case before.etag != ifMatch:
		return Result{}, errChanged
	}
	if err := j.roomToWrite(call, before, true); err != nil {
		return Result{}, err
	}
	p, err := j.reachFile(call, true)
	if err != nil {
		return Result{}, err
	}
	defer p.close()
	return done, p.replace(call.Content, before)
}

// replace gives readers, and a crash, either the old file or the whole new one.
func (p *place) replace(content string, before snapshot) error {
	temporary := ".twokey-" + rand.Text() + ".tmp"
	err := p.create(temporary, content, before.info)
	if err == nil {
		err = p.expect(before.etag)
	}
	if err == nil {
		err = p.folder.Rename(temporary, p.name)
	}
	if err != nil {
		_ = p.folder.Remove(temporary)
		return err
	}
	p.sync()
	return nil
}

// create writes a new file with the permissions and the owner of the one that it is to replace, if there is one.
func (p *place) create(name, content string, old fs.FileInfo) (err error) {
	mode, owner := fs.FileMode(0o644), p.root
	if old != nil {
		mode, owner = old.Mode().Perm(), old
	}
	file, err := p.folder.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	if os.Geteuid() == 0 {
		err = file.Chown(ownerOf(owner))
	}
	if err == nil && old != nil {
		err = file.Chmod(mode) // The umask may have taken from it.
	}
	if err == nil {
		_, err = file.WriteString(content)
	}
	if err != nil {
		return err
	}
	return file.Sync()
}

func (p *place) makeFolder() error {
	if err := p.folder.Mkdir(p.name, 0o755); err != nil {
		return err
	}
	p.sync()
	if os.Geteuid() != 0 {
		return nil
	}
	// By descriptor, since by now the name could be a hard link to someone else's file.
	folder, err := p.openFolder()
	if err != nil {
		return err
	}
	defer func() { _ = folder.Close() }()
	uid, gid := ownerOf(p.root)
	return folder.Lchown(".", uid, gid)
}

func ownerOf(info fs.FileInfo) (uid, gid int) {
	stat := info.Sys().(*syscall.Stat_t)
	return int(stat.Uid), int(stat.Gid)
}

func (j jail) remove(call calls.File, ifMatch string) (Result, error) {
	p, err := j.reachFile(call, false)
	if err == nil {
		defer p.close()
		err = p.expect(ifMatch)
	}
	if err == nil {
		err = p.folder.Remove(p.name)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return Result{}, errChanged
	}
	if err != nil {
		return Result{}, err
	}
	p.sync()
	return Result{Outcome: Succeeded, Output: canon.Marshal(deleted{Path: call.Path, Deleted: true}), Cause: "the file was deleted"}, nil
}

func (p *place) expect(etag string) error {
	now, err := p.snapshot(0)
	if err == nil && now.etag != etag {
		return errChanged
	}
	return err
}

// sync makes a change to the folder outlast a power cut. The change has happened whether or not this works.
func (p *place) sync() {
	if dir, err := p.folder.Open("."); err == nil {
		_ = dir.Sync()
		_ = dir.Close()
	}
}

const (
	absentETag = "absent"
	// maxTargetSize bounds the hashing of a file that is to be replaced or deleted.
	maxTargetSize = 256 << 20
)

// snapshot is a file at one moment.
type snapshot struct {
	state calls.FileState
	etag  string
	// info is nil if the file is absent.
	info fs.FileInfo
}

func etagOf(sum []byte) string { return fmt.Sprintf("sha256:%x", sum) }

// target describes the file that a call would write or delete.
func (j jail) target(call calls.File) (calls.Document, error) {
	now, err := j.snapshot(call)
	if err == nil && call.Op == calls.DeleteFile && !now.state.Exists {
		err = fs.ErrNotExist
	}
	if err == nil && call.Op == calls.WriteFile {
		err = j.roomToWrite(call, now, false)
	}
	if err != nil {
		return calls.Document{}, err
	}
	return calls.Document{Body: canon.Marshal(now.state), ETag: now.etag}, nil
}

func (j jail) snapshot(call calls.File) (snapshot, error) {
	p, err := j.reachFile(call, false)
	if err != nil {
		return absentIf(err)
	}
	defer p.close()
	return p.snapshot(call.MaxBytes)
}

func absentIf(err error) (snapshot, error) {
	if errors.Is(err, fs.ErrNotExist) {
		return snapshot{etag: absentETag}, nil
	}
	return snapshot{}, err
}

// snapshot keeps the file's text if it has at most maxBytes.
func (p *place) snapshot(maxBytes int64) (snapshot, error) {
	file, info, err := p.openFile()
	if err != nil {
		return absentIf(err)
	}
	defer func() { _ = file.Close() }()
	if info.Size() > maxTargetSize {
		return snapshot{}, calls.Violationf("%s is larger than %d MiB, too large to replace or delete. Ask the user to do it.", p.path, maxTargetSize>>20)
	}
	head, err := io.ReadAll(io.LimitReader(file, maxBytes))
	if err != nil {
		return snapshot{}, err
	}
	hash := sha256.New()
	size, err := io.Copy(hash, io.MultiReader(bytes.NewReader(head), io.LimitReader(file, maxTargetSize)))
	if err != nil {
		return snapshot{}, err
	}
	now := snapshot{state: calls.FileState{Exists: true, Size: size}, etag: etagOf(hash.Sum(nil)), info: info}
	if size <= maxBytes && isText(head) {
		now.state.Text = new(string(head))
	}
	return now, nil
}
