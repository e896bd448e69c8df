package executor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/twokey/twokey/executor/sandbox"
	"github.com/twokey/twokey/policy/calls"
)

const (
	// diskReserve is what workspaces leave free on a disk, which may hold the database too. A small disk keeps a twentieth.
	diskReserve = 512 << 20
	// watchInterval is how often a running command's disk is looked at. Its workspace is measured as often,
	// unless that would take more than one part in measureFactor of the time.
	watchInterval = 100 * time.Millisecond
	measureFactor = 5
)

var errDiskFull = calls.Violationf("The disk is nearly full, so nothing more may be written. " +
	"Delete files that you no longer need, or ask the user to make room.")

func workspaceFull(workspace calls.Workspace, size int64) error {
	return calls.Violationf("The workspace is full: it may hold %d bytes, and has %d. Delete files that you no longer need.",
		workspace.Capacity(), size)
}

// diskLow reports whether a root's disk is down to its reserve. A root that is yet to be made is not.
func diskLow(roots []calls.Root) bool {
	return slices.ContainsFunc(roots, func(root calls.Root) bool {
		var disk syscall.Statfs_t
		if syscall.Statfs(root.Host, &disk) != nil {
			return false
		}
		block := uint64(disk.Bsize)
		return disk.Bavail*block < min(diskReserve, disk.Blocks*block/20)
	})
}

// roomToWrite refuses a write that the workspace has no room for. One that makes a file no larger always fits.
func (j jail) roomToWrite(call calls.File, before snapshot, unlock bool) error {
	growth := max(int64(len(call.Content)), leastSize)
	if before.info != nil {
		growth -= sizeOf(before.info)
	}
	root, _, _ := j.locate(call.Path)
	switch {
	case growth <= 0:
		return nil
	case diskLow([]calls.Root{root}):
		return errDiskFull
	case j.workspace.Private == "":
		return nil
	}
	found := scan{unlock: unlock}
	if err := found.run(j.roots); err != nil {
		return err
	}
	if found.size+growth > j.workspace.Capacity() {
		return workspaceFull(j.workspace, found.size)
	}
	return nil
}

// makesRoom reports whether a command can only remove files, and so may run in a full workspace.
func makesRoom(command calls.Command) bool {
	return command.Argv[0] == "rm" || command.Argv[0] == "rmdir"
}

// roomToRun refuses a command in a workspace of the given size that is full.
func roomToRun(command calls.Command, roots []calls.Root, size int64) error {
	switch {
	case makesRoom(command):
		return nil
	case diskLow(roots):
		return errDiskFull
	case command.Workspace.Private != "" && size > command.Workspace.Capacity():
		return workspaceFull(command.Workspace, size)
	}
	return nil
}

// watchRoom says in a clause why a running command must be ended, once it must. It returns "" when ctx ends.
// The workspace had sizeBefore when the command started.
func watchRoom(ctx context.Context, workspace calls.Workspace, roots []calls.Root, sizeBefore int64) string {
	most := workspace.Capacity()
	overfull := fmt.Sprintf("the workspace passed its limit of %d bytes", most)
	if workspace.Private == "" {
		overfull = fmt.Sprintf("it added more than %d bytes to the workspace", most)
		most += sizeBefore
	}
	ticker := time.NewTicker(watchInterval)
	defer ticker.Stop()
	for measureAt := time.Now(); ; {
		select {
		case <-ctx.Done():
			return ""
		case <-ticker.C:
		}
		if diskLow(roots) {
			return "the disk was nearly full"
		}
		began := time.Now()
		if began.Before(measureAt) {
			continue
		}
		found := scan{stop: ctx.Done()}
		switch err := found.run(roots); {
		case ctx.Err() != nil:
			return ""
		case err != nil:
			return "its workspace could no longer be measured"
		case found.size > most:
			return overfull
		}
		measureAt = began.Add(measureFactor * time.Since(began))
	}
}

const (
	// leastSize is what the smallest file or folder counts for, so that one bound covers their number too.
	leastSize = 4 << 10
	// maxScannedPath leaves a sandbox room to put its own prefix before a path, within the kernel's 4,096 bytes.
	maxScannedPath = 3 << 10
	scanBatch      = 256
)

// scan is one pass over a workspace that measures it, and finds what a command must not see. It follows no link.
type scan struct {
	// stop, if set, cuts the scan short when it is closed.
	stop <-chan struct{}
	// denied is nil for a scan that only measures.
	denied func(name string) bool
	// forGit leaves .git folders as they are, without which git can do nothing.
	forGit bool
	// unlock makes the worker's own folders readable again, so that a command cannot keep files from being counted.
	unlock bool

	size   int64
	hidden []sandbox.Hidden
	// otherNames holds the paths in sight of each file that has several names, and secret the denied ones among those files.
	otherNames map[fileID][]string
	secret     map[fileID]bool
}

var errStopped = errors.New("the scan was stopped")

type fileID struct{ device, inode uint64 }

// sight says what a command sees of a folder.
type sight int

const (
	allButDenied sight = iota
	nothing
	everything
)

// run returns a *calls.Refusal, errStopped, or an error that may hold paths of the host. A missing root is empty.
func (s *scan) run(roots []calls.Root) error {
	s.otherNames, s.secret = map[fileID][]string{}, map[fileID]bool{}
	seen := allButDenied
	if s.denied == nil {
		seen = everything
	}
	for _, root := range roots {
		folder, err := os.OpenRoot(root.Host)
		if err == nil {
			err = s.folder(folder, root.At, seen)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	for id := range s.secret {
		for _, path := range s.otherNames[id] {
			s.hidden = append(s.hidden, sandbox.Hidden{Path: path})
		}
	}
	return nil
}

// folder scans a folder, and closes it.
func (s *scan) folder(folder *os.Root, path string, seen sight) error {
	defer func() { _ = folder.Close() }()
	if len(path) > maxScannedPath {
		return calls.Violationf("The workspace has folders nested too deeply to check, with a path of over %d bytes. "+
			"Ask the user to remove them.", maxScannedPath)
	}
	dir, err := folder.Open(".")
	if err != nil {
		return err
	}
	defer func() { _ = dir.Close() }()
	for {
		select {
		case <-s.stop:
			return errStopped
		default:
		}
		batch, err := dir.Readdir(scanBatch)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		for _, info := range batch {
			p := &place{folder: folder, name: info.Name(), path: path + "/" + info.Name()}
			if err := s.entry(p, info, seen); err != nil {
				return err
			}
		}
	}
}

func (s *scan) entry(p *place, info fs.FileInfo, seen sight) error {
	s.size += sizeOf(info)
	switch {
	case seen != allButDenied:
	case typeOf(info) == typeSymlink:
		// It holds nothing, and what it leads to is hidden or not by its own name.
	case s.forGit && p.name == ".git":
		seen = everything
	case s.denied(p.name):
		seen = nothing
		s.hidden = append(s.hidden, sandbox.Hidden{Path: p.path, Folder: info.IsDir()})
	}
	if typeOf(info) == typeHardLink {
		s.noteHardLink(p.path, info, seen)
	}
	if !info.IsDir() {
		return nil
	}
	if s.unlock && info.Mode()&0o500 != 0o500 {
		_ = p.folder.Chmod(p.name, info.Mode().Perm()|0o500) // If this fails, the folder is hidden.
	}
	inner, err := p.openFolder()
	if err == nil {
		err = s.folder(inner, p.path, seen)
	} else if _, failed := errors.AsType[syscall.Errno](err); !failed || errors.Is(err, syscall.ENOTDIR) {
		return nil // Another file has taken the folder's place, as can happen while a command runs.
	}
	switch {
	case errors.Is(err, fs.ErrPermission) && seen == allButDenied:
		// A command could still open a file in it by name.
		s.hidden = append(s.hidden, sandbox.Hidden{Path: p.path, Folder: true})
	case !errors.Is(err, fs.ErrPermission) && !errors.Is(err, fs.ErrNotExist):
		return err
	}
	return nil
}

func (s *scan) noteHardLink(path string, info fs.FileInfo, seen sight) {
	stat := info.Sys().(*syscall.Stat_t)
	id := fileID{uint64(stat.Dev), stat.Ino} //nolint:unconvert // Dev is narrower on macOS.
	switch seen {
	case allButDenied:
		s.otherNames[id] = append(s.otherNames[id], path)
	case nothing:
		s.secret[id] = true
	case everything:
	}
}

func sizeOf(info fs.FileInfo) int64 {
	const (
		blockSize = 512
		// A sparse file can claim nearly any size, and a sum of them must not overflow.
		mostSize = 1 << 41
	)
	return min(max(info.Size(), info.Sys().(*syscall.Stat_t).Blocks*blockSize, leastSize), mostSize)
}
