package audit

import (
	"fmt"

	"golang.org/x/mod/sumdb/tlog"
	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
)

// Place is how far a reader has come: the size and the root hash of the log's first events. The zero value is the start.
type Place = tlog.Tree

// ChangedError says that the log no longer holds what a reader has had, or is owed.
type ChangedError struct{ Cause string }

func (e *ChangedError) Error() string {
	return e.Cause + ", so the log was restored from a backup, was cut or changed, or is another deployment's"
}

func changed(format string, args ...any) error {
	return &ChangedError{Cause: fmt.Sprintf(format, args...)}
}

// Follow returns the sealed events that come after a place, and the place after them. It reads in the
// caller's snapshot, who decides who may see them. If the log does not go on from there, that is a *ChangedError.
func (l *Log) Follow(view *gorm.DB, from Place, limit int, payloads bool) (events []api.Event, next Place, err error) {
	if _, err := resume(view, from); err != nil {
		return nil, from, err
	}
	var promised int64
	if err := view.Raw("SELECT COALESCE(MAX(size), 0) FROM checkpoints").Scan(&promised).Error; err != nil {
		return nil, from, err
	}
	if events, err = l.list(view, view.Where("position >= ?", from.N).Order("position").Limit(limit), payloads); err != nil {
		return nil, from, err
	}
	// What comes before a gap is given first, and the next call names the gap.
	whole := 0
	for whole < len(events) && *events[whole].Position == from.N+int64(whole) {
		whole++
	}
	switch {
	case whole == 0 && (len(events) > 0 || promised > from.N):
		return nil, from, changed("the event at position %d is missing", from.N)
	case whole == 0:
		return events, from, nil
	}
	tree, err := storedFrontier(view, from.N+int64(whole))
	if err != nil {
		return nil, from, err
	}
	if next, err = tree.tree(); err != nil {
		return nil, from, changed("%v", err)
	}
	return events[:whole], next, nil
}

// resume returns the tree as it was at a place, if the log still begins with the events that led there.
func resume(db *gorm.DB, from Place) (*frontier, error) {
	if from.N == 0 {
		return newFrontier(0), nil
	}
	end, err := End(db)
	if err != nil {
		return nil, err
	}
	if end < from.N {
		return nil, changed("%d events were read before, but the log now ends after %d", from.N, end)
	}
	f, err := storedFrontier(db, from.N)
	if err != nil {
		return nil, err
	}
	if tree, err := f.tree(); err != nil || tree != from {
		return nil, changed("the first %d events are not the ones that were read before", from.N)
	}
	return f, nil
}
