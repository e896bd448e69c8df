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
		if err := v.checkSealed(); err != nil {
			return err
		}
		err := v.checkUnsealed()
		report = v.report
		return err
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
		if err := v.view.Where("position > ?", after).Order("position").Limit(batchSize).Find(&batch).Error; err != nil {
			return err
		}
		if len(batch) == 0 {
			break
		}
		if err := v.checkBatch(batch); err != nil {
			return err
		}
	}
	beyond, err := models.Find[models.Checkpoint](v.view.Where("size > ?", v.tree.size).Order("size DESC"))
	switch {
	case beyond != nil:
		return broken(0, "a checkpoint covers %d events, but the log ends after %d", beyond.Size, v.tree.size)
	case v.firstUnsigned != 0:
		return broken(v.firstUnsigned, "it has a position that no checkpoint covers")
	}
	return err
}

func (v *verification) checkBatch(batch []models.Event) error {
	first := v.tree.size
	leafIndexes := make([]int64, len(batch))
	for i := range batch {
		leafIndexes[i] = tlog.StoredHashIndex(0, first+int64(i))
	}
	leaves, err := storedHashes(v.view, leafIndexes)
	if err != nil {
		return err
	}
	payloads, err := payloadsOf(v.view, batch)
	if err != nil {
		return err
	}
	var checkpoints []models.Checkpoint
	if err := v.view.Where("size > ? AND size <= ?", first, first+int64(len(batch))).Order("size").Find(&checkpoints).Error; err != nil {
		return err
	}

	for i, event := range batch {
		if *event.Position != v.tree.size {
			return broken(event.ID, "the event before it, at position %d, is missing", v.tree.size)
		}
		if err := v.checkEvent(event, payloads[event.ID]); err != nil {
			return err
		}
		added, err := v.tree.add(event.Body)
		if err != nil {
			return err
		}
		if added[0].hash != leaves[leafIndexes[i]] {
			return broken(event.ID, "it is not the event that was sealed at position %d", *event.Position)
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
