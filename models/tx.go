package models

import (
	"slices"

	"gorm.io/gorm"
)

// Tx is a write transaction. The methods that return no error only queue a statement: if that
// fails, so does the next query and the transaction. Statements always run in the order of the calls.
type Tx struct {
	*gorm.DB
	pipeline *pipeline
	now      Instant
	// stored holds the columns of each locked action as the database has them.
	stored map[string][]any
}

// Now returns the transaction's one timestamp. The database's clock is read at
// the first call, so take locks first: time spent waiting for them must count.
func (tx *Tx) Now() (_ Instant, err error) {
	if tx.now == 0 {
		tx.now, err = tx.pipeline.dialect.now(tx.DB)
	}
	return tx.now, err
}

// Queue queues a statement that gives no rows.
func (tx *Tx) Queue(sql string, args ...any) { tx.pipeline.queue(statement{sql: sql, args: args}) }

// Insert queues the insert of rows. The suffix is empty, or says what to do on a conflict.
func Insert[Row any](tx *Tx, suffix string, rows ...Row) {
	layout := layoutOf[Row]()
	for i := range rows {
		tx.Queue(layout.insertInto+layout.placeholders()+" "+suffix, layout.values(&rows[i])...)
	}
}

// Lock takes named locks until the transaction ends, in sorted order so that two calls cannot deadlock.
func (tx *Tx) Lock(names ...string) {
	for _, name := range slices.Sorted(slices.Values(names)) {
		tx.pipeline.dialect.lock(tx, false, name)
	}
}

// LockShared takes a named lock that excludes Lock, but not other sharers.
func (tx *Tx) LockShared(name string) { tx.pipeline.dialect.lock(tx, true, name) }

// LockRun reads a run and keeps others from changing it until the transaction ends. It returns nil if there is none.
func (tx *Tx) LockRun(id string) (*Run, error) {
	return Select[Run](tx.DB, "WHERE id = ?"+tx.pipeline.dialect.lockingSuffix(false), id).First()
}

// Postpone returns those of the actions that are still due, and makes them due again at
// the given time. Concurrent callers get different actions.
func (tx *Tx) Postpone(among []string, now, until Instant) ([]string, error) {
	if len(among) == 0 {
		return nil, nil
	}
	var ids []string
	err := tx.Raw(`UPDATE actions SET due_at = ? WHERE id IN (
		SELECT id FROM actions WHERE id IN ? AND due_at > 0 AND due_at <= ?`+tx.pipeline.dialect.lockingSuffix(true)+`
	) RETURNING id`, until, among, now).Scan(&ids).Error
	return ids, err
}
