package audit

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/go-json-experiment/json"
	"golang.org/x/mod/sumdb/tlog"
)

const (
	// bundleHead holds a bundle's first line, and bundleTail its last.
	bundleHead = 16 << 10
	bundleTail = 64 << 10
	// maxSaved bounds a file of checkpoints, and a bundle that comes through a pipe.
	maxSaved = 64 << 20
)

// PlaceAfter returns where an earlier export ended. The file is that export, of which only the ends are read, or a checkpoint of it.
func (l *Log) PlaceAfter(file *os.File) (Place, error) {
	keys, err := l.verifiers()
	if err != nil {
		return Place{}, err
	}
	text, isBundle, err := readEnds(file)
	if err != nil {
		return Place{}, err
	}
	if isBundle {
		return keys.endOfBundle(text)
	}
	trees, err := keys.openSaved(text)
	if err != nil {
		return Place{}, fmt.Errorf("the file is no bundle, and no checkpoint of this log: %w", err)
	}
	return trees[len(trees)-1], nil
}

// readEnds returns a file's text, less the middle of a bundle.
func readEnds(file *os.File) (text string, isBundle bool, err error) {
	head, err := io.ReadAll(io.LimitReader(file, bundleHead))
	info, statErr := file.Stat()
	if err := errors.Join(err, statErr); err != nil {
		return "", false, err
	}
	isBundle = strings.Contains(savedText(string(head)), `"`+bundleFormat+`"`)
	if isBundle && info.Size() > bundleHead+bundleTail {
		// An even offset keeps UTF-16 in step.
		if _, err := file.Seek((info.Size()-bundleTail)&^1, io.SeekStart); err != nil {
			return "", false, err
		}
	}
	rest, err := io.ReadAll(io.LimitReader(file, maxSaved))
	if len(rest) == maxSaved {
		err = fmt.Errorf("it is over %d MiB, which only a bundle in an ordinary file may be", maxSaved>>20)
	}
	return savedText(string(head) + string(rest)), isBundle, err
}

// endOfBundle reads a bundle's last line: its last checkpoint, or its header if it has no events.
func (keys verifiers) endOfBundle(text string) (tlog.Tree, error) {
	errCut := errors.New("the earlier export was cut short, since it does not end with its last checkpoint; make it again")
	firstLine, _, _ := strings.Cut(text, "\n")
	var first, last bundleHeader
	if json.Unmarshal([]byte(firstLine), &first) != nil || json.Unmarshal([]byte(text[strings.LastIndexByte(text, '\n')+1:]), &last) != nil || last.Checkpoint == "" {
		return tlog.Tree{}, errCut
	}
	promised, firstErr := keys.open(first.Checkpoint)
	end, lastErr := keys.open(last.Checkpoint)
	if err := cmp.Or(firstErr, lastErr); err != nil {
		return end, fmt.Errorf("the earlier export's checkpoint cannot be used: %w", err)
	}
	if end.N < promised.N || (last.Format != "" && last.Since.Size != end.N) {
		return end, errCut
	}
	return end, nil
}
