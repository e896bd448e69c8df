package executor

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/policy/calls"
)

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
