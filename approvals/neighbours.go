package approvals

import (
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/twokey/twokey/approvals/internal/selection"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/models"
)

const (
	// duplicateWindow is how far back an identical call counts as a likely duplicate.
	duplicateWindow = 7 * 24 * time.Hour
	maxNeighbours   = 8
)

// Neighbours is other actions that bear on a decision.
type Neighbours struct {
	// Actions holds the newest that the caller may see.
	Actions []*models.Action
	// More counts the rest. A refund that ran unasked is not a reviewer's to open, but they must know of it.
	More int64
}

// Count returns how many there are in all.
func (n Neighbours) Count() int { return len(n.Actions) + int(n.More) }

// Any reports whether there are neighbours at all.
func (n Neighbours) Any() bool { return n.Count() > 0 }

// fingerprints identifies the action's call, as it was submitted and as it was edited.
func fingerprints(a *models.Action) []string {
	if a.EditedFingerprint == "" {
		return []string{a.Fingerprint}
	}
	return []string{a.Fingerprint, a.EditedFingerprint}
}

// twinOf is the condition that another action is the same call, before or after an edit of either.
func twinOf(a *models.Action) clause.Expr {
	return gorm.Expr("(fingerprint IN ? OR (edited_fingerprint <> '' AND edited_fingerprint IN ?))", fingerprints(a), fingerprints(a))
}

func (card *Card) loadNeighbours(view *gorm.DB, caller auth.Caller) (err error) {
	a := card.Action
	if a.DuplicateOf != "" {
		card.Repeated, err = models.Find[models.Action](view.Select("id", "status", "code", "created_at", "run_by").Where("id = ?", a.DuplicateOf))
		if err != nil {
			return err
		}
	}
	if err := card.loadBlocker(view, caller); err != nil {
		return err
	}
	since := models.FirstID(models.ActionIDPrefix, a.CreatedAt.Add(-duplicateWindow))
	conditions := map[*Neighbours]clause.Expr{
		&card.Duplicates: gorm.Expr("(id = ? OR (? AND id > ? AND status IN ?))", a.DuplicateOf, twinOf(a), since, counted),
		&card.SameTarget: gorm.Expr(`id IN (SELECT theirs.action_id FROM action_targets AS ours
			JOIN action_targets AS theirs ON theirs.target = ours.target
			WHERE ours.action_id = ? AND ours.locked AND theirs.locked)`, a.ID),
	}
	if a.RunID != "" {
		conditions[&card.SameRun] = gorm.Expr("run_id = ? AND run_id <> ''", a.RunID)
	}
	for neighbours, condition := range conditions {
		others := func(actions *gorm.DB) *gorm.DB { return actions.Where("id <> ? AND ?", a.ID, condition) }
		if err := others(view.Model(&models.Action{})).Count(&neighbours.More).Error; err != nil {
			return err
		}
		if neighbours.More == 0 {
			continue
		}
		if err := selection.Brief(others(selection.Visible(view, caller))).Order("id DESC").Limit(maxNeighbours).Find(&neighbours.Actions).Error; err != nil {
			return err
		}
		neighbours.More -= int64(len(neighbours.Actions))
	}
	return nil
}

func (card *Card) loadBlocker(view *gorm.DB, caller auth.Caller) (err error) {
	id := card.Action.BlockedBy
	if id == "" {
		return nil
	}
	if card.Blocker, err = models.Find[models.Action](selection.Brief(selection.Visible(view, caller)).Where("id = ?", id)); card.Blocker == nil && err == nil {
		card.Blocker, err = models.Find[models.Action](view.Select("status", "code", "run_by").Where("id = ?", id))
	}
	return err
}
