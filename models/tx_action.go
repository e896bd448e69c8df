package models

import (
	"strings"
)

// LockAction asks for an action, and keeps others from changing it until the transaction ends.
func (tx *Tx) LockAction(id string) *Answer[Action] { return tx.lockActions("WHERE id = ?", id) }

// LockActionsOf is LockAction for those of a run that have not ended.
func (tx *Tx) LockActionsOf(runID string) *Answer[Action] {
	return tx.lockActions("WHERE run_id = ? AND run_id <> '' AND status IN ('submitted', 'pending', 'approved', 'running') ORDER BY id", runID)
}

func (tx *Tx) lockActions(clauses, arg string) *Answer[Action] {
	layout := layoutOf[Action]()
	return ask(tx.DB, layout.selectAll+clauses+tx.pipeline.dialect.lockingSuffix(false), []any{arg}, func(rows rowReader, a *Action) error {
		err := layout.scan(rows, a)
		tx.stored[a.ID] = layout.values(a)
		return err
	})
}

// InsertAction stores a new action, and reports false if its repeat key is taken.
func (tx *Tx) InsertAction(a *Action) (inserted bool, err error) {
	layout := layoutOf[Action]()
	tx.stored[a.ID] = layout.values(a)
	id, err := Values[string](tx.DB, layout.insertInto+layout.placeholders()+" ON CONFLICT DO NOTHING RETURNING id", tx.stored[a.ID]...).One()
	return id != "", err
}

// SaveAction stores what has changed in an action that this transaction locked or inserted.
func (tx *Tx) SaveAction(a *Action) {
	layout := layoutOf[Action]()
	values := layout.values(a)
	if assignments, args := layout.changes(tx.stored[a.ID], values); len(args) > 0 {
		tx.Queue("UPDATE actions SET "+strings.Join(assignments, ", ")+" WHERE id = ?", append(args, a.ID)...)
	}
	tx.stored[a.ID] = values
}
