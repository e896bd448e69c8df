package audit

import (
	"bufio"
	"context"
	"io"
	"strconv"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/mod/sumdb/tlog"
	"gorm.io/gorm"

	"github.com/twokey/twokey/models"
)

const bundleFormat = "twokey-audit-bundle/1"

// bundleHeader is the first line. Its checkpoint is the last one, so that a bundle that was cut short shows.
// A bundle holds no key: one that came with the events would vouch for nothing.
type bundleHeader struct {
	Format     string      `json:"format"`
	Checkpoint string      `json:"checkpoint"`
	Since      bundleStart `json:"since,omitzero"`
}

// bundleStart stands for the events that an export leaves out, so that it verifies without them.
type bundleStart struct {
	Size int64 `json:"size"`
	// Hashes are the roots of the complete subtrees over those events, from left to right.
	Hashes []tlog.Hash `json:"hashes"`
}

func startOf(f *frontier) (start bundleStart, err error) {
	if f.size > 0 {
		start.Size = f.size
		start.Hashes, err = f.ReadHashes(f.peaks())
	}
	return start, err
}

func (s bundleStart) frontier() (_ *frontier, ok bool) {
	const maxSize = 1 << 60 // Beyond it, the indexes of hashes would overflow.
	f := newFrontier(s.Size)
	if s.Size < 0 || s.Size > maxSize || len(f.peaks()) != len(s.Hashes) {
		return nil, false
	}
	for i, index := range f.peaks() {
		f.keep(storedHash{index: index, hash: s.Hashes[i]})
	}
	return f, true
}

// bundleLine is every other line: an event, or a checkpoint of the events above it.
type bundleLine struct {
	Event      *bundleEvent `json:"event,omitzero"`
	Checkpoint string       `json:"checkpoint,omitzero"`
}

// bundleEvent keeps what was hashed in strings, which no JSON tool reformats.
type bundleEvent struct {
	ID       int64          `json:"id"`
	Position int64          `json:"position"`
	Hash     string         `json:"hash"`
	Body     string         `json:"body"`
	Payload  *bundlePayload `json:"payload,omitzero"`
}

type bundlePayload struct {
	Salt string `json:"salt"`
	Body string `json:"body"`
}

// ExportOptions shape a bundle.
type ExportOptions struct {
	// Payloads includes users' data, which erasing can then no longer reach.
	Payloads bool
	// Since leaves out the events up to a place. If the log does not go on from there, that is a *ChangedError.
	Since Place
	// By, unless it is empty, is the actor under whom the export is logged.
	By string
	// Progress may be nil.
	Progress Progress
}

// Export seals the log and streams it as a bundle, faults and all. It needs no snapshot,
// which a slow reader would hold open: what is under a checkpoint never changes.
func (l *Log) Export(ctx context.Context, out io.Writer, options ExportOptions) error {
	before, err := resume(l.db.Read(ctx), options.Since)
	if err != nil {
		return err
	}
	since, err := startOf(before)
	if err != nil {
		return err
	}
	last, err := l.endOfExport(ctx, options)
	if err != nil {
		return err
	}
	buffered := bufio.NewWriterSize(out, 64<<10)
	// The encoder ends each value with a line feed.
	lines := jsontext.NewEncoder(buffered, jsontext.AllowInvalidUTF8(true))
	if err := json.MarshalEncode(lines, bundleHeader{Format: bundleFormat, Checkpoint: last.Note, Since: since}); err != nil {
		return err
	}
	for first := since.Size; first < last.Size; first += batchSize {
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
		options.Progress.Tell("events exported", end-since.Size, last.Size-since.Size)
	}
	return buffered.Flush()
}

// endOfExport logs an export, and returns the checkpoint that it goes up to, which covers that event too.
// One that continues another and finds nothing new but exports is not logged, or two readers would keep each other busy for ever.
func (l *Log) endOfExport(ctx context.Context, options ExportOptions) (Checkpoint, error) {
	last, err := l.SealedCheckpoint(ctx)
	if err == nil && last.Size < options.Since.N {
		err = changed("%d events were read before, but the last checkpoint covers only %d", options.Since.N, last.Size)
	}
	if err != nil || options.By == "" {
		return last, err
	}
	entry := Entry{Type: LogExported, Actor: options.By, Details: Details{Format: "bundle"}}
	if options.Payloads {
		entry.Details.Format = "bundle with payloads"
	}
	if from := options.Since.N; from > 0 {
		news, err := models.Find[models.Event](l.db.Read(ctx).Where("position >= ? AND position < ? AND NOT (?)", from, last.Size, ofType(LogExported)).Order("position"))
		if news == nil {
			return last, err
		}
		entry.Details.Filter = map[string]string{"since": strconv.FormatInt(from, 10)}
	}
	if err := l.db.Write(ctx, func(tx *models.Tx) error { return l.Append(tx, entry) }); err != nil {
		return last, err
	}
	return l.SealedCheckpoint(ctx)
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
