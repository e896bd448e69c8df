package executor

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"syscall"

	"github.com/twokey/twokey/executor/sandbox"
	"github.com/twokey/twokey/policy/calls"
)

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
