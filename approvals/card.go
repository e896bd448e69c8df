package approvals

import (
	"context"
	"time"

	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/dualcontrol"
	"github.com/twokey/twokey/internal/audit"
	"github.com/twokey/twokey/internal/auth"
	"github.com/twokey/twokey/models"
)

const (
	// duplicateWindow is how far back an identical call counts as a likely duplicate.
	duplicateWindow = 7 * 24 * time.Hour
	maxRelated      = 10
	maxTimeline     = 500
)

// Card is all that a person needs in order to decide on an action, as of one moment.
type Card struct {
	Action *models.Action
	// Revision is nil until policy has worked out the facts, and Previous until they have changed.
	Revision, Previous *models.Revision
	// ReviewDigest is recomputed from what the card shows. If the stored rows
	// were tampered with to show something else, a vote that names it is refused.
	ReviewDigest string
	Tampered     bool

	Tally dualcontrol.Tally
	// Votes holds those of every revision.
	Votes []CastVote
	// CannotApprove and CannotReject say why the caller may not, or are empty.
	CannotApprove, CannotReject string

	// Duplicates lists other actions that this one may repeat.
	Duplicates []*models.Action
	Timeline   []api.Event
}

// Card returns the review card of an action that the caller may see.
func (s *Service) Card(ctx context.Context, caller auth.Caller, id string) (*Card, error) {
	card := &Card{}
	err := s.db.Snapshot(ctx, func(view *gorm.DB) (err error) {
		if card.Action, err = get(view, caller, id); err != nil {
			return err
		}
		if err := card.loadFacts(view); err != nil {
			return err
		}
		if card.Votes, err = s.castVotes(view, id); err != nil {
			return err
		}
		return card.loadDuplicates(view, caller)
	})
	if err != nil {
		return nil, err
	}
	card.weigh(caller.Person)
	card.Timeline, err = s.audit.Events(ctx, audit.Query{ActionID: id, Limit: maxTimeline})
	return card, err
}

func (card *Card) loadFacts(view *gorm.DB) (err error) {
	a := card.Action
	card.Tampered = !intact(a)
	if card.Revision, err = revisionOf(view, a.ID, a.Revision); card.Revision == nil {
		return err
	}
	if a.ReviewDigest != "" {
		card.ReviewDigest = reviewDigest(a, card.Revision.Facts)
		card.Tampered = card.Tampered || card.ReviewDigest != a.ReviewDigest
	}
	if card.Revision.Number > 1 {
		card.Previous, err = revisionOf(view, a.ID, card.Revision.Number-1)
	}
	return err
}

func (card *Card) loadDuplicates(view *gorm.DB, caller auth.Caller) error {
	a := card.Action
	since := models.FirstID(models.ActionIDPrefix, a.CreatedAt.Add(-duplicateWindow))
	return brief(visible(view, caller)).
		Where("id = ? OR (fingerprint = ? AND id > ? AND id <> ? AND status IN ?)", a.DuplicateOf, a.Fingerprint, since, a.ID, counted).
		Order("id DESC").Limit(maxRelated).Find(&card.Duplicates).Error
}

func (card *Card) weigh(person *models.Person) {
	s := standingOf(card.Action, card.Votes)
	card.Tally = s.tally()
	if card.Action.Status != api.StatusPending {
		card.Tally = s.tallyAsCast()
	}
	obstacle := func(vote api.Vote) string {
		err := s.requirePending()
		switch {
		case err == nil && card.Tampered:
			return "The stored action was tampered with."
		case err == nil:
			err = s.permits(person, vote)
		}
		if err != nil {
			return err.Error()
		}
		return ""
	}
	card.CannotApprove, card.CannotReject = obstacle(api.Approve), obstacle(api.Reject)
}
