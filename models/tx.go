package models

import (
	"slices"

	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
)

// Tx is a write transaction.
type Tx struct {
	*gorm.DB
	dialect dialect
	now     Instant
}

// Now returns the transaction's one timestamp. The database's clock is read at
// the first call, so take locks first: time spent waiting for them must count.
func (tx *Tx) Now() (_ Instant, err error) {
	if tx.now == 0 {
		tx.now, err = tx.dialect.now(tx.DB)
	}
	return tx.now, err
}

// Lock takes named locks until the transaction ends, in sorted order so that two
// calls cannot deadlock. A name must not hold a comma.
func (tx *Tx) Lock(names ...string) error {
	if len(names) == 0 {
		return nil
	}
	return tx.dialect.lock(tx.DB, false, slices.Sorted(slices.Values(names)))
}

// LockShared takes a named lock that excludes Lock, but not other sharers.
func (tx *Tx) LockShared(name string) error { return tx.dialect.lock(tx.DB, true, []string{name}) }

// LockAction reads an action and keeps others from changing it until the transaction ends.
// It returns nil if there is no such action.
func (tx *Tx) LockAction(id string) (*Action, error) {
	return Find[Action](tx.Raw("SELECT * FROM actions WHERE id = ?"+tx.dialect.lockingSuffix(false), id))
}

// LockActionsOf is LockAction for those of a run that have one of the statuses.
func (tx *Tx) LockActionsOf(runID string, statuses []api.Status) (actions []*Action, err error) {
	const query = "SELECT * FROM actions WHERE run_id = ? AND run_id <> '' AND status IN ? ORDER BY id"
	err = tx.Raw(query+tx.dialect.lockingSuffix(false), runID, statuses).Find(&actions).Error
	return actions, err
}

// LockRun is LockAction for a run.
func (tx *Tx) LockRun(id string) (*Run, error) {
	return Find[Run](tx.Raw("SELECT * FROM runs WHERE id = ?"+tx.dialect.lockingSuffix(false), id))
}

// Postpone returns those of the actions that are still due, and makes them due again at
// the given time. Concurrent callers get different actions.
func (tx *Tx) Postpone(among []string, now, until Instant) ([]string, error) {
	var ids []string
	err := tx.Raw(`UPDATE actions SET due_at = ? WHERE id IN (
		SELECT id FROM actions WHERE id IN ? AND due_at > 0 AND due_at <= ?`+tx.dialect.lockingSuffix(true)+`
	) RETURNING id`, until, among, now).Scan(&ids).Error
	return ids, err
}
