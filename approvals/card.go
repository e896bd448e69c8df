package approvals

import (
	"context"
	"slices"
	"strconv"

	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/dualcontrol"
	"github.com/twokey/twokey/forms"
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
	// Revision is nil until policy has worked out the facts, Previous until they have changed, and First until they have twice.
	Revision, Previous, First *models.Revision
	// Edits is empty unless the action was edited. It then starts with what the agent asked.
	Edits []Proposed
	// FailedCheck is nil unless the action was ended by what Twokey read.
	FailedCheck *FailedCheck
	// ReviewDigest is recomputed from what the card shows. If the stored rows
	// were tampered with to show something else, a vote that names it is refused.
	ReviewDigest string
	Tampered     bool

	Tally dualcontrol.Tally
	// Votes holds those of every revision, each with its seats or why it does not count.
	Votes []CastVote
	// Names holds the names of the people whom the card mentions, by their addresses.
	Names map[string]string
	// These say why the caller may not, or are empty.
	CannotApprove, CannotReject, CannotWithdraw, CannotCancel string
	// HasApproved and MayCancel are true if the caller ever could withdraw or cancel.
	HasApproved, MayCancel bool
	// MustSignInAgain is true if that is all that keeps the caller from approving.
	MustSignInAgain bool
	// These say what else the caller may do now. CanSettle is resolving or dismissing, as the status asks.
	CanEdit, CanSettle bool
	// Grant is what the caller may grant with an approval.
	Grant policy.GrantOffer
	// UntrustedSource is where the run first read untrusted content, if it had by the time of this action.
	UntrustedSource string
	// RunStopped is true once its run is, and CanStopRun while the caller may stop it.
	RunStopped, CanStopRun bool
	// OwnEdit is true if this revision is the caller's own edit.
	OwnEdit bool
	// Pause says what would hold the action if it were approved now, or is nil.
	Pause    *policy.Refusal
	Handling policy.Handling
	Editable []policy.Argument
	// Blocker is the action that this one waits behind, or nil. Unless the caller may open it, it has only a status.
	Blocker *models.Action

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
			card.Handling, card.Editable = inForce.Handling(card.Action.Tool), inForce.EditableArguments(card.Action.Tool)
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
	for _, shown := range []*models.Revision{card.Revision, card.Previous, card.First} {
		card.Tampered = card.Tampered || (shown != nil && !genuine(shown, s.keys))
	}
	now, err := s.db.Now(ctx)
	if err != nil {
		return nil, err
	}
	withPayloads := card.Action.EditedRevision != 0 || endedByCheck(card.Action.Status)
	if card.Timeline, err = s.audit.Timeline(ctx, id, maxTimeline, maxTimelineRefusals, withPayloads); err != nil {
		return nil, err
	}
	card.readEdits()
	card.readFailedCheck()
	card.weigh(caller, now)
	return card, card.loadNames(s.db.Read(ctx))
}

func (card *Card) loadNames(db *gorm.DB) error {
	addresses := lists.Union(lists.Map(card.Timeline, func(event api.Event) string { return auth.ActorName(event.Actor) }), card.Action.Editors)
	var people []models.Person
	err := db.Select("email", "name").Where("email IN ? AND name <> ''", addresses).Find(&people).Error
	card.Names = map[string]string{}
	for _, person := range people {
		card.Names[person.Email] = person.Name
	}
	return err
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
	if card.Previous != nil && card.Previous.Number > 1 {
		card.First, err = models.Find[models.Revision](view.Where("action_id = ? AND number < ?", a.ID, card.Previous.Number).Order("number"))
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
	card.weighOtherForms(caller, s)
}

// weighOtherForms says what the caller may do besides voting.
func (card *Card) weighOtherForms(caller auth.Caller, s standing) {
	a, person := card.Action, caller.Person
	if _, err := s.withdrawable(person); err != nil {
		card.CannotWithdraw = err.Error()
	}
	card.HasApproved = person != nil && slices.ContainsFunc(card.Votes, func(v CastVote) bool { return v.PersonID == person.ID && v.Vote.Vote == api.Approve })
	if err := requireCancellable(caller, a); err != nil {
		card.CannotCancel = err.Error()
	}
	card.MayCancel = mayCancel(caller)
	card.CanEdit = !card.Tampered && card.Pause == nil && s.permitsEdit(person, card.Handling) == nil
	card.OwnEdit = a.EditedRevision == a.Revision && person != nil && len(a.Editors) > 0 && a.Editors[len(a.Editors)-1] == person.Email
}

// ShownOf is what must be as a card showed it, for its forms to be taken. A vote or an edit names the whole review digest besides.
func ShownOf(a *models.Action) forms.State {
	return forms.State{"its revision": strconv.Itoa(a.Revision)}
}

// EndingOf is ShownOf for marking an action as seen: no one has seen what happened after their page was made.
func EndingOf(a *models.Action) forms.State {
	return forms.State{"its status": string(a.Status), "its late answer": a.LateAnswer}
}
