package executor

import (
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"io/fs"
	"os"
	"syscall"

	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/policy/calls"
)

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
