package inbox

import (
	"context"
	"slices"

	"gorm.io/gorm"

	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/models"
)

// maxTraces is how many events are worth telling apart. Past it, everything counts as changed.
const maxTraces = 2000

// Ties is what makes actions each other's neighbours: their ids, calls, runs and locked targets.
type Ties []string

// Changes is what happened between two looks at the audit log. Its zero value stands before the first.
type Changes struct {
	some, everything bool
	// queued is true if any of the actions has ever been in one of the inbox's queues.
	// erased is true if any of them has been erased.
	queued, erased bool
	touched        map[string]bool

	// The next look goes on from position, and passes over the unsealed events that this one saw.
	position int64
	unsealed map[int64]bool
}

// TouchQueues reports whether a Snapshot may have changed. Most actions are allowed, and never come to one.
func (c Changes) TouchQueues() bool { return c.everything || c.queued }

// TouchFinished reports whether an action that is over may look different.
func (c Changes) TouchFinished() bool { return c.erased }

// TouchDeployment reports whether something may have changed that is no action, such as a pause or a person.
func (c Changes) TouchDeployment() bool { return c.everything }

// Touch reports whether a card with these ties may have changed. With nil, any change counts.
func (c Changes) Touch(ties Ties) bool {
	return c.some && (c.everything || ties == nil || slices.ContainsFunc(ties, func(tie string) bool { return c.touched[tie] }))
}

// ChangesSince returns what has happened since the last look, and misses nothing, in whatever order it committed.
func (s *Service) ChangesSince(ctx context.Context, last Changes) (c Changes, err error) {
	db := s.store.DB.Read(ctx)
	c = Changes{some: true, everything: true, unsealed: map[int64]bool{}}
	var trail []audit.Trace
	if last.unsealed != nil {
		if trail, c.position, err = audit.Trail(db, last.position, maxTraces); err != nil {
			return c, err
		}
	}
	if last.unsealed == nil || len(trail) >= maxTraces {
		c.erased = true
		c.position, err = audit.End(db)
		return c, err
	}
	var ids []string
	for _, trace := range trail {
		if trace.Position == nil {
			c.unsealed[trace.ID] = true
		}
		if !last.unsealed[trace.ID] {
			ids = append(ids, trace.ActionID)
		}
	}
	// An event of no action may be a pause, a policy or a change to a voter.
	c.some, c.everything = len(ids) > 0, slices.Contains(ids, "")
	if !c.some {
		return c, nil
	}
	ids = lists.Union(ids, nil)
	err = db.Raw("SELECT COUNT(*) > 0, COUNT(*) FILTER (WHERE erased_at <> 0) > 0 FROM actions WHERE id IN ? AND (parked_at <> 0 OR was_unknown)", ids).
		Row().Scan(&c.queued, &c.erased)
	if err != nil || c.everything {
		return c, err
	}
	ties, err := tiesOf(db, ids)
	c.touched = make(map[string]bool, len(ties))
	for _, tie := range ties {
		c.touched[tie] = true
	}
	return c, err
}

// Ties returns the ties through which a change to any action can alter a card.
func (s *Service) Ties(ctx context.Context, card *Card) (Ties, error) {
	a := card.Action
	ties, err := tiesOf(s.store.DB.Read(ctx), []string{a.ID})
	ties = append(ties, a.DuplicateOf, a.TaintedBy, a.BlockedBy)
	// An edit or an erasure can cut a neighbour's own ties.
	return slices.Concat(ties, lists.Map(card.Duplicates.Actions, idOf), lists.Map(card.SameTarget.Actions, idOf)), err
}

func tiesOf(db *gorm.DB, ids []string) (ties Ties, err error) {
	var actions []*models.Action
	if err := db.Select("id, fingerprint, edited_fingerprint, run_id").Where("id IN ?", ids).Find(&actions).Error; err != nil {
		return nil, err
	}
	err = db.Model(&models.ActionTarget{}).Where("action_id IN ? AND locked", ids).Pluck("target", &ties).Error
	for _, a := range actions {
		ties = append(ties, a.ID, a.Fingerprint, a.EditedFingerprint, a.RunID)
	}
	return slices.DeleteFunc(ties, func(tie string) bool { return tie == "" }), err
}
