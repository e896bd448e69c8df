package approvals

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"gorm.io/gorm"

	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/models"
)

const reconcileBatch = 100

// MismatchError is a row that disagrees with the audit log.
type MismatchError struct {
	ActionID string
	// EventID is the event that says otherwise, or zero if an event is what is missing.
	EventID int64
	Cause   string
}

func (e *MismatchError) Error() string {
	if e.EventID == 0 {
		return fmt.Sprintf("action %q disagrees with the audit log: %s", e.ActionID, e.Cause)
	}
	return fmt.Sprintf("action %q disagrees with the audit log at event %d: %s", e.ActionID, e.EventID, e.Cause)
}

// reconcileAll holds every action and vote against the log, a batch of actions at a time.
func (s *Service) reconcileAll(view *gorm.DB, progress audit.Progress) error {
	const orphaned = "NOT EXISTS (SELECT 1 FROM actions WHERE actions.id = action_id)"
	event, err := models.Find[models.Event](view.Where("action_id <> '' AND " + orphaned).Order("id"))
	if err != nil {
		return err
	}
	if event != nil {
		return &MismatchError{event.ActionID, event.ID, "its row was deleted"}
	}
	vote, err := models.Find[models.Vote](view.Where(orphaned))
	if err != nil {
		return err
	}
	if vote != nil {
		return &MismatchError{vote.ActionID, 0, fmt.Sprintf("it does not exist, but has the vote %q", vote.ID)}
	}
	var done, total int64
	if err := view.Model(&models.Action{}).Count(&total).Error; err != nil {
		return err
	}
	var batch []*models.Action
	return view.FindInBatches(&batch, reconcileBatch, func(*gorm.DB, int) error {
		done += int64(len(batch))
		progress.Tell("actions held against the log", done, total)
		return s.reconcile(view, batch, func(audit.Record) {})
	}).Error
}

// voteRow is a vote as it is stored, sealed or not.
type voteRow struct {
	models.Vote
	Email string
}

// reconcile holds some actions and their votes against their events, each of which it also shows to observe.
func (s *Service) reconcile(view *gorm.DB, actions []*models.Action, observe func(audit.Record)) error {
	stories := map[string]*story{}
	for _, a := range actions {
		stories[a.ID] = newStory(a)
	}
	ids := slices.Collect(maps.Keys(stories))
	err := s.audit.Walk(view, ids, func(record audit.Record) error {
		stories[record.Action].follow(record)
		observe(record)
		return nil
	})
	if err != nil {
		return err
	}
	var votes []voteRow
	err = view.Table("votes").Select("votes.*, COALESCE(email, '') AS email").Joins("LEFT JOIN people ON people.id = person_id").
		Where("action_id IN ?", ids).Order("votes.id").Find(&votes).Error
	if err != nil {
		return err
	}
	var revisions []*models.Revision
	if err := view.Where("action_id IN ?", ids).Order("action_id, number").Find(&revisions).Error; err != nil {
		return err
	}
	for _, a := range actions {
		if err := cmp.Or(stories[a.ID].checkAction(), stories[a.ID].checkRevisions(revisions, s.keys)); err != nil {
			return err
		}
	}
	for _, vote := range votes {
		if err := stories[vote.ActionID].checkVote(vote, s.keys); err != nil {
			return err
		}
	}
	for _, a := range actions {
		if st := stories[a.ID]; len(st.votes) > 0 {
			id := slices.Min(slices.Collect(maps.Keys(st.votes)))
			return st.mismatch(st.votes[id].cast.ID, "the vote %q was deleted", id)
		}
	}
	return nil
}
