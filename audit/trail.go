package audit

import "gorm.io/gorm"

// Trace says that something happened to an action, or else to the deployment, and not what.
type Trace struct {
	ID       int64
	ActionID string
	// Position is nil until the event is sealed.
	Position *int64
}

// End returns the position that the next event to be sealed will get.
func End(db *gorm.DB) (position int64, err error) {
	err = db.Raw("SELECT COALESCE(MAX(position) + 1, 0) FROM events WHERE position IS NOT NULL").Scan(&position).Error
	return position, err
}

// Trail returns every change that a reader who has got as far as a position may have missed: the events
// from there on, and those that are not yet sealed. With limit traces or more, there may be others.
// The reader's next position is returned too.
func Trail(db *gorm.DB, position int64, limit int) (trail []Trace, next int64, err error) {
	// In one statement, no event can slip from one half to the other.
	err = db.Raw(`SELECT * FROM (SELECT id, action_id, position FROM events WHERE position >= ? ORDER BY position LIMIT ?) AS sealed
		UNION ALL SELECT * FROM (SELECT id, action_id, position FROM events WHERE position IS NULL ORDER BY id LIMIT ?) AS unsealed`,
		position, limit, limit).Scan(&trail).Error
	for _, trace := range trail {
		if trace.Position != nil {
			position = max(position, *trace.Position+1)
		}
	}
	return trail, position, err
}
