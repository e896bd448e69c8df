package audit

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/go-json-experiment/json"
	"golang.org/x/mod/sumdb/tlog"
	"gorm.io/gorm"

	"github.com/twokey/twokey/models"
)

// Report describes a log that verified.
type Report struct {
	// Sealed counts the events under the last checkpoint, and Unsealed those still waiting for one.
	Sealed, Unsealed int64
	// From is the position at which the bundles start. Unless it is zero, signed approvals were not checked.
	From int64
	// Checkpoint is the last signed note, or empty.
	Checkpoint string
	// Earlier is the size of the largest earlier checkpoint, if any was given.
	Earlier int64
	// Signers holds the passkeys whose approvals were checked.
	Signers []Signer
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

// Checks are what a verification does besides recomputing the log.
type Checks struct {
	// Earlier is a file of checkpoints that were kept elsewhere, each of which the log must extend. It may be nil.
	Earlier []byte
	// Partial lets bundles start after the log's first event.
	Partial bool
	// Rows holds other tables against the log, once that has verified, in the same snapshot. It may be nil.
	Rows func(view *gorm.DB) error
	// Progress may be nil.
	Progress Progress
}

// Progress is told now and then how far a verification has got with some kind of thing.
type Progress func(what string, done, total int64)

// Tell does nothing if no one listens.
func (p Progress) Tell(what string, done, total int64) {
	if p != nil {
		p(what, done, total)
	}
}

const eventsVerified = "events verified"

// Verify recomputes the whole log from its events, in constant memory but for its signed approvals, while
// others go on writing. A fault in the log is a *BrokenError.
func (l *Log) Verify(ctx context.Context, checks Checks) (Report, error) {
	keys, err := l.verifiers()
	if err != nil {
		return Report{}, err
	}
	r, err := newReplay(keys, checks.Earlier)
	if err != nil {
		return Report{}, err
	}
	err = l.db.Snapshot(ctx, func(view *gorm.DB) error {
		v := &verification{Log: l, replay: r, view: view, progress: checks.Progress}
		for _, check := range []func() error{v.checkSealed, v.checkEnd, v.checkUnsealed, v.checkEachOnce} {
			if err := check(); err != nil {
				return err
			}
		}
		if checks.Rows == nil {
			return nil
		}
		return checks.Rows(view)
	})
	if err != nil {
		return Report{}, err
	}
	return r.result(), nil
}

// verification replays the tables, and checks what only they have: seals, inner hashes and unsealed events.
type verification struct {
	*Log
	*replay
	view     *gorm.DB
	progress Progress
}

func (v *verification) checkSealed() error {
	total, err := End(v.view)
	if err != nil {
		return err
	}
	for after := int64(math.MinInt64); ; after = v.tree.size - 1 {
		batch, err := models.Rows[models.Event](v.view, "FROM events WHERE position > ? ORDER BY position LIMIT ?", after, batchSize)
		if len(batch) == 0 {
			return err
		}
		if err := v.checkBatch(batch); err != nil {
			return err
		}
		v.progress.Tell(eventsVerified, v.tree.size, total)
	}
}

// checkEnd looks for what a tail that was cut off, or added, leaves behind.
func (v *verification) checkEnd() error {
	beyond, err := models.Find[models.Checkpoint](v.view.Where("size > ?", v.tree.size).Order("size DESC"))
	if err != nil {
		return err
	}
	// Only a checkpoint under the present key vouches for what retired keys signed.
	promised := v.firstOwnCheckpoint()
	if beyond != nil {
		promised = max(promised, beyond.Size)
	}
	if err := cmp.Or(v.end(promised), v.reachedEarlier()); err != nil {
		return err
	}
	stray, err := models.Find[models.TreeHash](v.view.Where("stored_index >= ?", tlog.StoredHashCount(v.tree.size)))
	if stray != nil {
		return broken(0, "the stored tree goes on, but the log ends after %d events", v.tree.size)
	}
	return err
}

func (v *verification) checkBatch(batch []models.Event) error {
	stored, checkpoints, err := sealsOf(v.view, v.tree.size, v.tree.size+int64(len(batch)))
	if err != nil {
		return err
	}
	payloads, err := payloadsOf(v.view, batch)
	if err != nil {
		return err
	}
	for _, event := range batch {
		if _, err := v.openEvent(event, payloads[event.ID]); err != nil {
			return err
		}
		if err := v.checkPlace(event, stored); err != nil {
			return err
		}
		if checkpoint, ok := checkpoints[v.tree.size]; ok {
			if err := v.signed(checkpoint); err != nil {
				return err
			}
		}
	}
	return nil
}

// checkPlace adds an event to the tree. It holds the inner hashes to account too, since the sealer builds on them.
func (v *verification) checkPlace(event models.Event, stored map[int64]tlog.Hash) error {
	added, err := v.add(event, stored[tlog.StoredHashIndex(0, v.tree.size)])
	if err != nil {
		return err
	}
	for _, inner := range added[1:] {
		if inner.hash != stored[inner.index] {
			return broken(event.ID, "tree hash %d, which ends with it, was changed", inner.index)
		}
	}
	return nil
}

func (v *verification) checkUnsealed() error {
	return eachEvent(v.view, func(event models.Event, payload *models.Payload) error {
		v.report.Unsealed++
		if _, err := v.openEvent(event, payload); err != nil {
			return err
		}
		return v.signatures.follow(event)
	}, "position IS NULL")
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

// openEvent returns the body of an event that Twokey wrote.
func (l *Log) openEvent(event models.Event, payload *models.Payload) (body, error) {
	if !l.authentic(event) {
		return body{}, errChanged(event)
	}
	b, err := readBody(event, payload)
	if err == nil && b.ActionID != event.ActionID {
		err = broken(event.ID, "it is filed under another action than its own")
	}
	return b, err
}

// replay rebuilds the tree from events and holds it against checkpoints. It needs
// only the public key, so a database and a bundle are verified by the same code.
type replay struct {
	keys verifiers
	tree *frontier
	// earlier holds the auditor's own checkpoints that are still ahead, smallest first.
	earlier []tlog.Tree
	// firstUnsigned is the first event past the last checkpoint that has been checked.
	firstUnsigned int64
	signatures    signatures
	report        Report
}

func (r *replay) result() Report {
	r.report.Signers = r.signatures.used()
	return r.report
}

func newReplay(keys verifiers, earlier []byte) (_ *replay, err error) {
	r := &replay{keys: keys, tree: newFrontier(0), signatures: signatures{place: map[string]int{}, reviews: map[revisionOf]*signedReview{}}}
	if earlier == nil {
		return r, nil
	}
	if r.earlier, err = keys.openSaved(savedText(string(earlier))); err != nil {
		return nil, fmt.Errorf("the earlier checkpoint cannot be used: %w", err)
	}
	r.report.Earlier = r.earlier[len(r.earlier)-1].N
	return r, r.passEarlier()
}

// startAt begins in the middle of a log.
func (r *replay) startAt(start *frontier) error {
	r.tree, r.report.From, r.report.Sealed = start, start.size, start.size
	if len(r.earlier) > 0 && r.report.Earlier < start.size {
		return fmt.Errorf("the earlier checkpoint covers %d events, but the bundle starts after %d; add the exports before it, or use a later checkpoint", r.report.Earlier, start.size)
	}
	r.earlier = slices.DeleteFunc(r.earlier, func(tree tlog.Tree) bool { return tree.N < start.size })
	return r.passEarlier()
}

// passEarlier checks the earlier checkpoints of exactly the events so far.
func (r *replay) passEarlier() error {
	for ; len(r.earlier) > 0 && r.earlier[0].N == r.tree.size; r.earlier = r.earlier[1:] {
		if tree, err := r.tree.tree(); err != nil || tree != r.earlier[0] {
			return cmp.Or(err, broken(0, "its first %d events are not the ones that the earlier checkpoint was signed for", tree.N))
		}
	}
	return nil
}

// reachedEarlier checks, after the last event, that no earlier checkpoint is still ahead.
func (r *replay) reachedEarlier() error {
	if len(r.earlier) > 0 {
		return broken(0, "the earlier checkpoint covers %d events, but the log ends after %d", r.report.Earlier, r.tree.size)
	}
	return nil
}

// add appends the next event, and returns the hashes that it completes. The leaf hash
// that was stored for it proves nothing, but names the event where a signature only names a range.
func (r *replay) add(event models.Event, stored tlog.Hash) ([]storedHash, error) {
	switch position := *event.Position; {
	case position > r.tree.size:
		return nil, broken(event.ID, "the event before it, at position %d, is missing", r.tree.size)
	case position < r.tree.size:
		return nil, broken(event.ID, "position %d is not its own", position)
	}
	added, err := r.tree.add(leaf(event))
	if err != nil {
		return nil, err
	}
	if added[0].hash != stored {
		return nil, broken(event.ID, "it is not the event that was sealed at position %d", *event.Position)
	}
	// An approval's passkey and review may lie anywhere before it.
	if r.report.From == 0 {
		if err := r.signatures.follow(event); err != nil {
			return nil, err
		}
	}
	if r.firstUnsigned == 0 {
		r.firstUnsigned = event.ID
	}
	return added, r.passEarlier()
}

// signed checks a checkpoint of exactly the events so far.
func (r *replay) signed(checkpoint string) error {
	signed, err := r.keys.open(checkpoint)
	if err != nil {
		return broken(r.firstUnsigned, "the checkpoint that covers it is not valid: %v", err)
	}
	tree, err := r.tree.tree()
	if err != nil {
		return err
	}
	if tree != signed {
		return broken(r.firstUnsigned, "the events from here to position %d are not the ones that were signed", signed.N-1)
	}
	r.firstUnsigned, r.report.Sealed, r.report.Checkpoint = 0, tree.N, checkpoint
	return nil
}

// end checks that the events reached the size that the log's own last checkpoint promised.
func (r *replay) end(promised int64) error {
	switch size := r.tree.size; {
	case size < promised:
		return broken(0, "a checkpoint covers %d events, but the log ends after %d", promised, size)
	case r.report.Sealed != size:
		return broken(r.firstUnsigned, "it has a position that no checkpoint covers")
	}
	return nil
}

// readBody accepts a missing payload, since payloads exist to be erasable.
func readBody(event models.Event, payload *models.Payload) (b body, err error) {
	switch {
	case json.Unmarshal(event.Body, &b) != nil:
		return b, errChanged(event)
	case payload != nil && payloadDigest(payload) != b.Payload:
		return b, broken(event.ID, "its payload was changed")
	}
	return b, nil
}

func errChanged(event models.Event) error {
	return broken(event.ID, "it was changed, or was not written by Twokey")
}
