package audit

import (
	"context"
	"fmt"
	"math"

	"github.com/go-json-experiment/json"
	"golang.org/x/mod/sumdb/tlog"
	"gorm.io/gorm"

	"github.com/twokey/twokey/models"
)

// Report describes a log that verified.
type Report struct {
	// Sealed counts the events under the last checkpoint, and Unsealed those still waiting for one.
	Sealed, Unsealed int64
	// Checkpoint is the last signed note, or empty.
	Checkpoint string
}

// BrokenError is the first fault that verification found.
type BrokenError struct {
	// EventID is zero if the fault is not in an event that still exists.
	EventID int64
	Cause   string
}

func (e *BrokenError) Error() string {
	if e.EventID == 0 {
		return "the audit log is broken: " + e.Cause
	}
	return fmt.Sprintf("the audit log is broken at event %d: %s", e.EventID, e.Cause)
}

func broken(eventID int64, format string, args ...any) error {
	return &BrokenError{EventID: eventID, Cause: fmt.Sprintf(format, args...)}
}

// Verify recomputes the whole log from its events, in constant memory, while
// others go on writing. A fault in the log is a *BrokenError.
func (l *Log) Verify(ctx context.Context) (report Report, err error) {
	err = l.db.Snapshot(ctx, func(view *gorm.DB) error {
		v := &verification{Log: l, view: view, tree: newFrontier(0)}
		for _, check := range []func() error{v.checkSealed, v.checkEnd, v.checkUnsealed, v.checkEachOnce} {
			if err := check(); err != nil {
				return err
			}
		}
		report = v.report
		return nil
	})
	return report, err
}

type verification struct {
	*Log
	view   *gorm.DB
	tree   *frontier
	report Report
	// firstUnsigned is the first event past the last checkpoint that has been checked.
	firstUnsigned int64
}

func (v *verification) checkSealed() error {
	for after := int64(math.MinInt64); ; after = v.tree.size - 1 {
		var batch []models.Event
		if err := v.view.Where("position > ?", after).Order("position").Limit(batchSize).Find(&batch).Error; err != nil || len(batch) == 0 {
			return err
		}
		if err := v.checkBatch(batch); err != nil {
			return err
		}
	}
}

// checkEnd looks for what a tail that was cut off, or added, leaves behind.
func (v *verification) checkEnd() error {
	beyond, err := models.Find[models.Checkpoint](v.view.Where("size > ?", v.tree.size).Order("size DESC"))
	switch {
	case err != nil:
		return err
	case beyond != nil:
		return broken(0, "a checkpoint covers %d events, but the log ends after %d", beyond.Size, v.tree.size)
	case v.firstUnsigned != 0:
		return broken(v.firstUnsigned, "it has a position that no checkpoint covers")
	}
	stray, err := models.Find[models.TreeHash](v.view.Where("stored_index >= ?", tlog.StoredHashCount(v.tree.size)))
	if stray != nil {
		return broken(0, "the stored tree goes on, but the log ends after %d events", v.tree.size)
	}
	return err
}

func (v *verification) checkBatch(batch []models.Event) error {
	first, end := v.tree.size, v.tree.size+int64(len(batch))
	stored, err := storedHashes(v.view.Where("stored_index >= ? AND stored_index < ?", tlog.StoredHashCount(first), tlog.StoredHashCount(end)))
	if err != nil {
		return err
	}
	payloads, err := payloadsOf(v.view, batch)
	if err != nil {
		return err
	}
	var checkpoints []models.Checkpoint
	if err := v.view.Where("size > ? AND size <= ?", first, end).Order("size").Find(&checkpoints).Error; err != nil {
		return err
	}

	for _, event := range batch {
		if err := v.checkEvent(event, payloads[event.ID]); err != nil {
			return err
		}
		if err := v.checkPlace(event, stored); err != nil {
			return err
		}
		if v.firstUnsigned == 0 {
			v.firstUnsigned = event.ID
		}
		if len(checkpoints) > 0 && checkpoints[0].Size == v.tree.size {
			if err := v.checkCheckpoint(checkpoints[0]); err != nil {
				return err
			}
			checkpoints = checkpoints[1:]
		}
	}
	return nil
}

// checkPlace adds an event to the tree. It holds the inner hashes to account too, since the sealer builds on them.
func (v *verification) checkPlace(event models.Event, stored map[int64]tlog.Hash) error {
	switch position := *event.Position; {
	case position > v.tree.size:
		return broken(event.ID, "the event before it, at position %d, is missing", v.tree.size)
	case position < v.tree.size:
		return broken(event.ID, "position %d is not its own", position)
	}
	added, err := v.tree.add(leaf(event))
	if err != nil {
		return err
	}
	if added[0].hash != stored[added[0].index] {
		return broken(event.ID, "it is not the event that was sealed at position %d", *event.Position)
	}
	for _, inner := range added[1:] {
		if inner.hash != stored[inner.index] {
			return broken(event.ID, "tree hash %d, which ends with it, was changed", inner.index)
		}
	}
	return nil
}

func (v *verification) checkCheckpoint(checkpoint models.Checkpoint) error {
	signed, err := v.notary.open(checkpoint.Note)
	if err != nil {
		return broken(v.firstUnsigned, "the checkpoint that covers it is not valid: %v", err)
	}
	tree, err := v.tree.tree()
	if err != nil {
		return err
	}
	if tree != signed {
		return broken(v.firstUnsigned, "the events from here to position %d are not the ones that were signed", tree.N-1)
	}
	v.firstUnsigned, v.report.Sealed, v.report.Checkpoint = 0, tree.N, checkpoint.Note
	return nil
}

func (v *verification) checkUnsealed() error {
	for after := int64(math.MinInt64); ; {
		var batch []models.Event
		if err := unsealed(v.view, after).Limit(batchSize).Find(&batch).Error; err != nil || len(batch) == 0 {
			return err
		}
		payloads, err := payloadsOf(v.view, batch)
		if err != nil {
			return err
		}
		for _, event := range batch {
			if err := v.checkEvent(event, payloads[event.ID]); err != nil {
				return err
			}
			v.report.Unsealed++
			after = event.ID
		}
	}
}

// checkEachOnce does not rely on the table's constraints, which its owner can drop.
func (v *verification) checkEachOnce() error {
	copied, err := models.Find[struct{ Earliest, Latest int64 }](v.view.Table("events").
		Select("MIN(id) AS earliest, MAX(id) AS latest").Group("seal").Having("COUNT(*) > 1").Order("latest"))
	if err != nil {
		return err
	}
	if copied != nil {
		return broken(copied.Latest, "it is a copy of event %d", copied.Earliest)
	}
	var rows int64
	if err := v.view.Model(&models.Event{}).Count(&rows).Error; err != nil {
		return err
	}
	if checked := v.report.Sealed + v.report.Unsealed; rows != checked {
		return broken(0, "the table holds %d events, but only %d have a place in the log", rows, checked)
	}
	return nil
}

// checkEvent accepts a missing payload, since payloads exist to be erasable.
func (l *Log) checkEvent(event models.Event, payload *models.Payload) error {
	var b body
	switch {
	case !l.authentic(event) || json.Unmarshal(event.Body, &b) != nil:
		return broken(event.ID, "it was changed, or was not written by Twokey")
	case b.ActionID != event.ActionID:
		return broken(event.ID, "it is filed under another action than its own")
	case payload != nil && payloadDigest(payload) != b.Payload:
		return broken(event.ID, "its payload was changed")
	}
	return nil
}
