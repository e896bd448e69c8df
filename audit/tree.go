package audit

import (
	"fmt"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/twokey/twokey/models"
)

// leaf is an event's record in the tree. It covers the id because events are
// listed by id, so renumbering them would rewrite the order that people read.
func leaf(event models.Event) []byte { return fmt.Appendf(nil, "%d\n%s", event.ID, event.Body) }

// frontier is a Merkle tree reduced to the newest hash of each level, which is
// all that appending and taking the root ever read. Its memory does not grow with the log.
type frontier struct {
	size   int64
	hashes map[int]storedHash
}

type storedHash struct {
	index int64
	hash  tlog.Hash
}

func newFrontier(size int64) *frontier { return &frontier{size: size, hashes: map[int]storedHash{}} }

// needs lists the stored hashes from which a frontier of this size is restored.
func (f *frontier) needs() []int64 {
	var indexes []int64
	for level := 0; f.size>>level > 0; level++ {
		indexes = append(indexes, tlog.StoredHashIndex(level, f.size>>level-1))
	}
	return indexes
}

func (f *frontier) keep(stored storedHash) {
	level, _ := tlog.SplitStoredHashIndex(stored.index)
	f.hashes[level] = stored
}

// add appends a record and returns the hashes to store for it, its own first.
func (f *frontier) add(record []byte) ([]storedHash, error) {
	hashes, err := tlog.StoredHashes(f.size, record, f)
	if err != nil {
		return nil, err
	}
	stored := make([]storedHash, len(hashes))
	for i, hash := range hashes {
		stored[i] = storedHash{index: tlog.StoredHashIndex(0, f.size) + int64(i), hash: hash}
		f.keep(stored[i])
	}
	f.size++
	return stored, nil
}

func (f *frontier) tree() (tlog.Tree, error) {
	root, err := tlog.TreeHash(f.size, f)
	return tlog.Tree{N: f.size, Hash: root}, err
}

// ReadHashes implements tlog.HashReader.
func (f *frontier) ReadHashes(indexes []int64) ([]tlog.Hash, error) {
	hashes := make([]tlog.Hash, len(indexes))
	for i, index := range indexes {
		level, _ := tlog.SplitStoredHashIndex(index)
		stored, ok := f.hashes[level]
		if !ok || stored.index != index {
			return nil, fmt.Errorf("tree hash %d is missing", index)
		}
		hashes[i] = stored.hash
	}
	return hashes, nil
}
