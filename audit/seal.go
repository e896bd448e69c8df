package audit

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/mod/sumdb/tlog"
	"gorm.io/gorm"

	"github.com/twokey/twokey/models"
)

const batchSize = 500

// Seal gives every unsealed event its position in the tree, and signs a checkpoint
// after each batch. Any number of processes may call it.
//
// Events are not chained as they are written, because one head row would make every
// transaction wait for every other. Ids can commit out of order, so each pass starts
// from the oldest unsealed event.
func (l *Log) Seal(ctx context.Context) error {
	// Looking first keeps an idle deployment from taking the write lock.
	if waiting, err := models.Find[models.Event](unsealed(l.db.Read(ctx), 0)); waiting == nil {
		return err
	}
	for after := int64(0); ; {
		var batch []models.Event
		err := l.db.Write(ctx, func(tx *models.Tx) (err error) {
			tx.Lock("audit sealer")
			batch, err = models.Rows[models.Event](tx.DB, "FROM events WHERE position IS NULL AND id > ? ORDER BY id LIMIT ?", after, batchSize)
			if err != nil {
				return err
			}
			return l.sealBatch(tx, batch)
		})
		if err != nil || len(batch) < batchSize {
			return err
		}
		after = batch[len(batch)-1].ID
	}
}

func unsealed(db *gorm.DB, after int64) *gorm.DB {
	return db.Where("position IS NULL AND id > ?", after).Order("id")
}

func (l *Log) sealBatch(tx *models.Tx, batch []models.Event) error {
	tree, err := l.restore(tx.DB)
	if err != nil {
		return fmt.Errorf("the audit log cannot be extended; run `twokey audit verify`: %w", err)
	}
	return l.extend(tx, tree, batch)
}

func (l *Log) extend(tx *models.Tx, tree *frontier, batch []models.Event) error {
	first := tree.size
	var ids []int64
	var hashes []models.TreeHash
	for _, event := range batch {
		// An event that Twokey did not write is never signed for. Verify reports it.
		if !l.authentic(event) {
			continue
		}
		ids = append(ids, event.ID)
		added, err := tree.add(leaf(event))
		if err != nil {
			return err
		}
		for _, stored := range added {
			hashes = append(hashes, models.TreeHash{StoredIndex: stored.index, Hash: stored.hash[:]})
		}
	}
	if len(ids) == 0 {
		return nil
	}
	var b models.Batch
	b.UseIndexes()
	b.PlaceEvents(ids, first)
	models.Insert(&b, "", hashes...)
	if err := tx.Send(&b); err != nil {
		return err
	}
	return l.checkpoint(tx, tree)
}

func (l *Log) checkpoint(tx *models.Tx, f *frontier) error {
	tree, err := f.tree()
	if err != nil {
		return err
	}
	signed, err := l.signer.sign(tree)
	if err != nil {
		return err
	}
	now, err := tx.Now()
	if err != nil {
		return err
	}
	return tx.Create(&models.Checkpoint{Size: tree.N, Note: signed, SignedAt: now}).Error
}

// restore loads the tree, and holds it against the last checkpoint. Without that
// check, the next signature would vouch for a history that someone had rewritten.
func (l *Log) restore(db *gorm.DB) (*frontier, error) {
	last, err := models.Find[models.Checkpoint](db.Order("size DESC"))
	if last == nil {
		return newFrontier(0), err
	}
	signed, err := l.signer.open(last.Note)
	if err != nil {
		return nil, fmt.Errorf("the last checkpoint: %w", err)
	}
	f, err := storedFrontier(db, signed.N)
	if err != nil {
		return nil, err
	}
	if tree, err := f.tree(); err != nil || tree != signed {
		return nil, errors.New("the stored tree does not match the last checkpoint")
	}
	return f, nil
}

// storedFrontier loads the tree as it was at a size. A hash that is missing shows when it is needed.
func storedFrontier(db *gorm.DB, size int64) (*frontier, error) {
	f := newFrontier(size)
	var rows []models.TreeHash
	err := db.Where("stored_index IN ?", f.needs()).Find(&rows).Error
	for index, hash := range byIndex(rows) {
		f.keep(storedHash{index: index, hash: hash})
	}
	return f, err
}

func byIndex(rows []models.TreeHash) map[int64]tlog.Hash {
	hashes := make(map[int64]tlog.Hash, len(rows))
	for _, row := range rows {
		if len(row.Hash) == tlog.HashSize {
			hashes[row.StoredIndex] = tlog.Hash(row.Hash)
		}
	}
	return hashes
}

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

// peaks lists those of them that the root is made of, from left to right. They are enough to go on from.
func (f *frontier) peaks() (indexes []int64) {
	for level, index := range slices.Backward(f.needs()) {
		if f.size>>level&1 == 1 {
			indexes = append(indexes, index)
		}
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
