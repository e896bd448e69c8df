package audit

import (
	"bufio"
	"context"
	"io"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/mod/sumdb/tlog"
	"gorm.io/gorm"

	"github.com/twokey/twokey/models"
)

// ExportOptions shape a bundle.
type ExportOptions struct {
	// Payloads includes users' data, which erasing can then no longer reach.
	Payloads bool
	// Progress, if set, is called after each batch of events.
	Progress func(done, total int64)
}

// Export seals the log and streams it as a bundle, faults and all. It needs no snapshot,
// which a slow reader would hold open: what is under a checkpoint never changes.
func (l *Log) Export(ctx context.Context, out io.Writer, options ExportOptions) error {
	if err := l.Seal(ctx); err != nil {
		return err
	}
	last, err := l.Checkpoint(ctx)
	if err != nil {
		return err
	}
	buffered := bufio.NewWriterSize(out, 64<<10)
	// The encoder ends each value with a line feed.
	lines := jsontext.NewEncoder(buffered, jsontext.AllowInvalidUTF8(true))
	if err := json.MarshalEncode(lines, bundleHeader{Format: bundleFormat, Checkpoint: last.Note}); err != nil {
		return err
	}
	for first := int64(0); first < last.Size; first += batchSize {
		end := min(first+batchSize, last.Size)
		batch, err := l.bundleLines(l.db.Read(ctx), first, end, options.Payloads)
		if err != nil {
			return err
		}
		for _, line := range batch {
			if err := json.MarshalEncode(lines, line); err != nil {
				return err
			}
		}
		if options.Progress != nil {
			options.Progress(end, last.Size)
		}
	}
	return buffered.Flush()
}

// bundleLines returns the events from position first up to end, each checkpoint after the last event that it covers.
// Checkpoints under retired keys are left out, so that one public key verifies the bundle.
func (l *Log) bundleLines(db *gorm.DB, first, end int64, withPayloads bool) ([]bundleLine, error) {
	events, err := models.Rows[models.Event](db, "FROM events WHERE position >= ? AND position < ? ORDER BY position", first, end)
	if err != nil {
		return nil, err
	}
	hashes, checkpoints, err := sealsOf(db, first, end)
	var payloads map[int64]*models.Payload
	if err == nil && withPayloads {
		payloads, err = payloadsOf(db, events)
	}
	if err != nil {
		return nil, err
	}
	var lines []bundleLine
	for _, event := range events {
		position := *event.Position
		e := &bundleEvent{ID: event.ID, Position: position, Hash: hashes[tlog.StoredHashIndex(0, position)].String(), Body: string(event.Body)}
		if payload := payloads[event.ID]; payload != nil {
			e.Payload = &bundlePayload{Salt: payload.Salt, Body: string(payload.Body)}
		}
		lines = append(lines, bundleLine{Event: e})
		if checkpoint, ok := checkpoints[position+1]; ok && position+1 >= l.firstOwnCheckpoint() {
			lines = append(lines, bundleLine{Checkpoint: checkpoint})
		}
	}
	return lines, nil
}

// sealsOf returns what the sealer stored for the positions from first up to end: hashes by index, and checkpoints by size.
func sealsOf(db *gorm.DB, first, end int64) (map[int64]tlog.Hash, map[int64]string, error) {
	var rows []models.Checkpoint
	if err := db.Where("size > ? AND size <= ?", first, end).Find(&rows).Error; err != nil {
		return nil, nil, err
	}
	checkpoints := make(map[int64]string, len(rows))
	for _, row := range rows {
		checkpoints[row.Size] = row.Note
	}
	hashes, err := models.Rows[models.TreeHash](db, "FROM tree_hashes WHERE stored_index >= ? AND stored_index < ?", tlog.StoredHashCount(first), tlog.StoredHashCount(end))
	return byIndex(hashes), checkpoints, err
}
