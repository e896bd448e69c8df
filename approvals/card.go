package approvals

import (
	"context"
	"slices"

	"github.com/go-json-experiment/json"
	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/dualcontrol"
	"github.com/twokey/twokey/internal/audit"
	"github.com/twokey/twokey/internal/auth"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

// A card shows this many of the latest events, and besides them this many refused votes. Its evidence has the rest.
const (
	maxTimeline         = 500
	maxTimelineRefusals = 10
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
	// Votes holds those of every revision, each with its seats or why it does not count.
	Votes []CastVote
	// CannotApprove and CannotReject say why the caller may not, or are empty.
	CannotApprove, CannotReject string
	// MustSignInAgain is true if that is all that keeps the caller from approving.
	MustSignInAgain bool
	// These say what else the caller may do now. CanSettle is resolving or dismissing, as the status asks.
	CanEdit, CanWithdraw, CanCancel, CanSettle bool
	// Grant is what the caller may grant with an approval.
	Grant policy.GrantOffer
	// UntrustedSource is where the run first read untrusted content, if it had by the time of this action.
	UntrustedSource string
	// RunStopped is true once its run is, and CanStopRun while the caller may stop it.
	RunStopped, CanStopRun bool
	// OwnEdit is true if this revision is the caller's own edit.
	OwnEdit bool
	// Pause says what would hold the action if it were approved now, or is nil.
	Pause *policy.Refusal
	// EditComment is what the last editor said.
	EditComment string
	Handling    policy.Handling

	// Repeated has only the id, status, code and times of the action that this one was held back for, or is nil.
	// A reviewer must know whether that paid, even if it is not theirs to open.
	Repeated *models.Action
	// Duplicates is the actions that this one may repeat.
	Duplicates, SameTarget, SameRun Neighbours
	Timeline                        []api.Event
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
		// A card must open even while no policy can be trusted.
		if inForce, err := s.policyInForce(view); err == nil {
			card.Handling = inForce.Handling(card.Action.Tool)
		}
		if card.Pause, err = pauseOn(view, card.Action); err != nil {
			return err
		}
		if err := card.loadUntrustedSource(view); err != nil {
			return err
		}
		if err := card.loadRun(view, caller); err != nil {
			return err
		}
		card.CanSettle = card.Action.Attention && requireResolver(view, caller, id) == nil
		return card.loadNeighbours(view, caller)
	})
	if err != nil {
		return nil, err
	}
	for _, shown := range []*models.Revision{card.Revision, card.Previous} {
		card.Tampered = card.Tampered || (shown != nil && !genuine(shown, s.keys))
	}
	now, err := s.db.Now(ctx)
	if err != nil {
		return nil, err
	}
	card.weigh(caller, now)
	card.Timeline, err = s.audit.Timeline(ctx, id, maxTimeline, maxTimelineRefusals, card.Action.EditedRevision != 0)
	for _, event := range card.Timeline {
		var payload audit.Payload
		if event.Type == string(audit.Edited) && json.Unmarshal(event.Payload, &payload) == nil {
			card.EditComment = payload.Text
		}
	}
	return card, err
}

func (card *Card) loadFacts(view *gorm.DB) (err error) {
	a := card.Action
	card.Tampered = a.ErasedAt == 0 && !intact(a)
	if card.Revision, err = revisionOf(view, a.ID, a.Revision); card.Revision == nil {
		card.Tampered = card.Tampered || (a.ErasedAt == 0 && a.ReviewDigest != "")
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

func (card *Card) loadUntrustedSource(view *gorm.DB) error {
	if card.Action.TaintedBy == "" {
		return nil
	}
	first, err := models.Find[models.Action](view.Omit("output", "stored_call").Where("id = ?", card.Action.TaintedBy))
	if first != nil {
		card.UntrustedSource = Masked(first).Source
	}
	return err
}

func (card *Card) loadRun(view *gorm.DB, caller auth.Caller) error {
	if card.Action.RunID == "" {
		return nil
	}
	run, err := models.Find[models.Run](view.Select("id", "stopped_at").Where("id = ?", card.Action.RunID))
	if run != nil {
		card.RunStopped = run.StoppedAt != 0
		card.CanStopRun = !card.RunStopped && requireSteering(view, caller, run) == nil
	}
	return err
}

func (card *Card) weigh(caller auth.Caller, now models.Instant) {
	a, person := card.Action, caller.Person
	s := standingOf(a, card.Votes)
	if a.Status == api.StatusPending {
		card.Tally = s.tally()
		card.Votes = s.seating(card.Tally) // A worker may not have tallied yet since a voter's access changed.
	} else {
		card.Tally = s.recordedTally()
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
	if a.RestoredAt != 0 && card.Pause != nil && card.CannotApprove == "" {
		card.CannotApprove = heldByRestore
	}
	if err := requireRecentSignIn(a.Terms, caller, now); err != nil && card.CannotApprove == "" {
		card.CannotApprove, card.MustSignInAgain = err.Error(), true
	}
	if card.CannotApprove == "" && s.permitsGrant(person, api.GrantCall) == nil {
		card.Grant = a.Terms.Grant
	}
	_, cannotWithdraw := s.withdrawable(person)
	card.CanWithdraw, card.CanCancel = cannotWithdraw == nil, mayCancel(caller) && cancellable(a)
	card.CanEdit = !card.Tampered && card.Pause == nil && s.permitsEdit(person, card.Handling) == nil
	card.OwnEdit = a.EditedRevision == a.Revision && person != nil && slices.Index(a.Editors, person.Email) == len(a.Editors)-1
}
