package audit

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"gorm.io/gorm"

	"github.com/twokey/twokey/models"
)

const (
	bundleFormat = "twokey-audit-bundle/1"
	// maxLine bounds the memory that a hostile bundle can take.
	maxLine = 256 << 20
)

// bundleHeader is the first line. Its checkpoint is the last one, so that a bundle that was cut short shows.
// A bundle holds no key: one that came with the events would vouch for nothing.
type bundleHeader struct {
	Format     string `json:"format"`
	Checkpoint string `json:"checkpoint"`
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
	// Progress may be nil.
	Progress Progress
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
		options.Progress.Tell("events exported", end, last.Size)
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

// VerifyBundle checks a bundle a line at a time, with only the log's public key. A bundle has
// no rows to check. A fault in the log is a *BrokenError.
// Retired keys may follow the first, after white space. They count only for the earlier checkpoint.
func VerifyBundle(ctx context.Context, bundle io.Reader, publicKeys string, checks Checks) (Report, error) {
	keys, err := parseVerifiers(savedText(publicKeys))
	if err != nil {
		return Report{}, err
	}
	r, err := newReplay(keys, checks.Earlier)
	if err != nil {
		return Report{}, err
	}
	r.keys = keys[:1]
	lines := &filledLines{Scanner: bufio.NewScanner(transform.NewReader(bundle, asUTF8()))}
	lines.Buffer(nil, maxLine)
	last, err := readHeader(lines, keys[0].key)
	if err != nil {
		return Report{}, err
	}
	for lines.next() {
		if err := errors.Join(ctx.Err(), r.readLine(lines.number, lines.Bytes())); err != nil {
			return Report{}, err
		}
		if r.tree.size%batchSize == 0 || r.tree.size == last.N {
			checks.Progress.Tell(eventsVerified, r.tree.size, last.N)
		}
	}
	if err := lines.Err(); err != nil {
		return Report{}, fmt.Errorf("read the bundle: %w", err)
	}
	if err := r.end(last.N); err != nil {
		return Report{}, err
	}
	if tree, err := r.tree.tree(); err != nil || tree != last {
		return Report{}, broken(0, "the checkpoint in the bundle's first line is not that of its events")
	}
	return r.result(), nil
}

// asUTF8 undoes how Windows saves a file: with a byte order mark, or from PowerShell as UTF-16.
func asUTF8() transform.Transformer { return unicode.BOMOverride(transform.Nop) }

// savedText returns a key or a checkpoint as it was before mail, editors or Windows had it, less its last line feed.
func savedText(file string) string {
	text, _, _ := transform.String(asUTF8(), file) // Neither decoder fails, and a signature is checked next.
	var lines []string
	for line := range strings.Lines(strings.TrimSpace(text)) {
		lines = append(lines, strings.TrimSpace(line))
	}
	return strings.Join(lines, "\n")
}

// filledLines passes over blank lines, which editors add and which say nothing.
type filledLines struct {
	*bufio.Scanner
	// number counts blank lines too.
	number int
}

func (l *filledLines) next() bool {
	for l.Scan() {
		l.number++
		if len(bytes.TrimSpace(l.Bytes())) > 0 {
			return true
		}
	}
	return false
}

func readHeader(lines *filledLines, key note.Verifier) (tlog.Tree, error) {
	var header bundleHeader
	if !lines.next() && lines.Err() != nil {
		return tlog.Tree{}, fmt.Errorf("read the bundle: %w", lines.Err())
	}
	if json.Unmarshal(lines.Bytes(), &header, json.RejectUnknownMembers(true)) != nil || header.Format != bundleFormat {
		return tlog.Tree{}, fmt.Errorf("this is not a bundle: its first line is not a header of the format %s", bundleFormat)
	}
	last, err := openCheckpoint(key, header.Checkpoint)
	if err != nil {
		return last, errors.New("the bundle is not signed with this key: it is forged, or the key is another log's")
	}
	return last, nil
}

func (r *replay) readLine(number int, text []byte) error {
	var line bundleLine
	// A member that is not checked must not ride along in a bundle that verifies.
	if json.Unmarshal(text, &line, json.RejectUnknownMembers(true)) != nil || (line.Event == nil) == (line.Checkpoint == "") {
		return broken(0, "line %d of the bundle, after %d events, is neither an event nor a checkpoint", number, r.tree.size)
	}
	e := line.Event
	if e == nil {
		return r.signed(line.Checkpoint)
	}
	event := models.Event{ID: e.ID, Position: &e.Position, Body: []byte(e.Body)}
	stored, _ := tlog.ParseHash(e.Hash) // What is no hash matches no event.
	if _, err := r.add(event, stored); err != nil || e.Payload == nil {
		return err
	}
	_, err := readBody(event, &models.Payload{Salt: e.Payload.Salt, Body: []byte(e.Payload.Body)})
	return err
}
