package inbox

import (
	"context"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/describe"
	"github.com/twokey/twokey/approvals/internal/digest"
	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/approvals/internal/selection"
	"github.com/twokey/twokey/approvals/internal/words"
	"github.com/twokey/twokey/approvals/masking"
	"github.com/twokey/twokey/approvals/notes"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/approvals/votes"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/dualcontrol"
	"github.com/twokey/twokey/internal/passkey"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
	"github.com/twokey/twokey/policy/calls"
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
	FailedCheck *describe.FailedCheck
	// ReviewDigest is recomputed from what the card shows. If the stored rows
	// were tampered with to show something else, a vote that names it is refused.
	ReviewDigest string
	Tampered     bool

	// Current says who may vote now.
	Current votes.Current
	Tally   dualcontrol.Tally
	// Votes holds those of every revision, each with its seats or why it does not count.
	Votes []votes.Cast
	// Names holds the names of the people whom the card mentions, by their addresses.
	Names map[string]string
	// These say why the caller may not, or are empty.
	CannotApprove, CannotReject, CannotWithdraw, CannotCancel string
	// HasApproved and MayCancel are true if the caller ever could withdraw or cancel.
	HasApproved, MayCancel bool
	// MustSignInAgain is true if that is all that keeps the caller from approving.
	MustSignInAgain bool
	// Signing holds the options with which the caller's browser signs an approval, if that needs a passkey.
	Signing string
	// These say what else the caller may do now. CanSettle is resolving or dismissing, as the status asks.
	CanEdit, CanSettle bool
	// Grant is what the caller may grant with an approval.
	Grant calls.GrantOffer
	// UntrustedSource is where the run first read untrusted content, if it had by the time of this action.
	UntrustedSource string
	// RunStopped is true once its run is, and CanStopRun while the caller may stop it.
	RunStopped, CanStopRun bool
	// CanCollect is true while the caller can collect a request's link or key.
	CanCollect bool
	// OwnEdit is true if this revision is the caller's own edit.
	OwnEdit bool
	// Pause says what would hold the action if it were approved now, or is nil.
	Pause    *calls.Refusal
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

	// Notes holds the notes, questions and answers, oldest first. CanAsk is true while the caller may ask the agent.
	Notes  []api.Note
	CanAsk bool
}

// Card returns the review card of an action that the caller may see.
func (s *Service) Card(ctx context.Context, caller auth.Caller, id string) (*Card, error) {
	card := &Card{}
	err := s.store.DB.Snapshot(ctx, func(view *gorm.DB) (err error) {
		if card.Action, err = store.GetIn(view, caller, id); err != nil {
			return err
		}
		if err := card.loadFacts(view); err != nil {
			return err
		}
		if card.Votes, err = s.store.CastVotes(view, id); err != nil {
			return err
		}
		// A card must open even while no policy can be trusted.
		if inForce, err := s.store.PolicyIn(view); err == nil && !card.Action.IsRequest() {
			card.Handling, card.Editable = inForce.Handling(card.Action.Tool), inForce.EditableArguments(card.Action.Tool)
		}
		if card.Pause, err = store.PauseOn(view, card.Action); err != nil {
			return err
		}
		if err := card.loadUntrustedSource(view); err != nil {
			return err
		}
		if err := card.loadRun(view, caller); err != nil {
			return err
		}
		if card.Action.Attention {
			viewers, err := store.Viewers(view, id)
			if err != nil {
				return err
			}
			card.CanSettle = selection.RequireResolver(caller, viewers) == nil
		}
		return card.loadNeighbours(view, caller)
	})
	if err != nil {
		return nil, err
	}
	for _, shown := range []*models.Revision{card.Revision, card.Previous, card.First} {
		card.Tampered = card.Tampered || (shown != nil && !s.store.GenuineRevision(shown))
	}
	now, err := s.store.DB.Now(ctx)
	if err != nil {
		return nil, err
	}
	withPayloads := card.Action.EditedRevision != 0 || describe.EndedByCheck(card.Action.Status)
	if card.Timeline, err = s.store.Audit.Timeline(ctx, id, maxTimeline, maxTimelineRefusals, withPayloads); err != nil {
		return nil, err
	}
	if card.Notes, err = notes.Read(ctx, s.store, caller, card.Action); err != nil {
		return nil, err
	}
	card.CanAsk = notes.PermitsQuestion(card.Action, caller, now) == nil
	card.readEdits()
	card.readFailedCheck()
	card.weigh(caller, now)
	if err := s.prepareSigning(ctx, card, caller.Person, now); err != nil {
		return nil, err
	}
	return card, card.loadNames(s.store.DB.Read(ctx))
}

func (s *Service) prepareSigning(ctx context.Context, card *Card, person *models.Person, now models.Instant) error {
	if !card.Action.Terms.Passkey || card.CannotApprove != "" {
		return nil
	}
	passkeys, err := s.store.Passkeys(s.store.DB.Read(ctx), card.Action.ID, person.ID)
	if err != nil {
		return err
	}
	current := votes.Of(card.Action, card.Votes, now)
	keys, refusal := current.SigningKeys(person, passkeys)
	if refusal != nil {
		card.CannotApprove = refusal.Error()
	}
	options, err := passkey.RequestOptions(current.ToSign(person).Challenge(), models.KeysOf(keys))
	card.Signing = string(options)
	return err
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

// NamesOf returns how pages name some people, by their ids.
func (s *Service) NamesOf(ctx context.Context, ids []string) (map[string]string, error) {
	var people []models.Person
	err := s.store.DB.Read(ctx).Select("id", "email", "name").Where("id IN ?", ids).Find(&people).Error
	names := map[string]string{}
	for _, person := range people {
		names[person.ID] = person.Label()
	}
	return names, err
}

func (card *Card) loadFacts(view *gorm.DB) (err error) {
	a := card.Action
	card.Tampered = a.ErasedAt == 0 && !digest.Intact(a)
	if card.Revision, err = store.Revision(view, a.ID, a.Revision); card.Revision == nil {
		card.Tampered = card.Tampered || (a.ErasedAt == 0 && a.ReviewDigest != "")
		return err
	}
	if a.ReviewDigest != "" {
		card.ReviewDigest = digest.Review(a, card.Revision.Facts)
		card.Tampered = card.Tampered || card.ReviewDigest != a.ReviewDigest
	}
	if card.Revision.Number > 1 {
		card.Previous, err = store.Revision(view, a.ID, card.Revision.Number-1)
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
		card.UntrustedSource = masking.Action(first).Source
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
		card.CanStopRun = !card.RunStopped && store.RequireSteering(view, caller, run) == nil
	}
	return err
}

func (card *Card) weigh(caller auth.Caller, now models.Instant) {
	a, person := card.Action, caller.Person
	s := votes.Of(a, card.Votes, now)
	if a.Status == api.StatusPending {
		card.Tally = s.Tally()
		card.Votes = s.Seating(card.Tally) // A worker may not have tallied yet since a voter's access changed.
	} else {
		card.Tally = s.RecordedTally()
	}
	card.Current = votes.Of(a, card.Votes, now)
	obstacle := func(vote api.Vote) string {
		err := s.RequirePending()
		switch {
		case err == nil && card.Tampered:
			return "The stored action was tampered with."
		case err == nil:
			err = s.Permits(person, vote)
		}
		if err != nil {
			return err.Error()
		}
		return ""
	}
	card.CannotApprove, card.CannotReject = obstacle(api.Approve), obstacle(api.Reject)
	if a.RestoredAt != 0 && card.Pause != nil && card.CannotApprove == "" {
		card.CannotApprove = words.HeldByRestore
	}
	if err := votes.RequireRecentSignIn(a.Terms, caller, now); err != nil && card.CannotApprove == "" && !a.Terms.Passkey {
		card.CannotApprove, card.MustSignInAgain = err.Error(), true
	}
	if card.CannotApprove == "" && s.PermitsGrant(person, api.GrantCall) == nil {
		card.Grant = a.Terms.Grant
	}
	card.CanCollect = votes.RequireCollectable(caller, a, now) == nil
	card.weighOtherForms(caller, s)
}

// weighOtherForms says what the caller may do besides voting.
func (card *Card) weighOtherForms(caller auth.Caller, s votes.Current) {
	a, person := card.Action, caller.Person
	if _, err := s.Withdrawable(person); err != nil {
		card.CannotWithdraw = err.Error()
	}
	card.HasApproved = person != nil && slices.ContainsFunc(card.Votes, func(v votes.Cast) bool { return v.PersonID == person.ID && v.Vote.Vote == api.Approve })
	if err := votes.RequireCancellable(caller, a); err != nil {
		card.CannotCancel = err.Error()
	}
	card.MayCancel = votes.MayCancel(caller)
	card.CanEdit = !card.Tampered && card.Pause == nil && s.PermitsEdit(person, card.Handling) == nil
	card.OwnEdit = a.EditedRevision == a.Revision && person != nil && len(a.Editors) > 0 && a.Editors[len(a.Editors)-1] == person.Email
}

// Proposed is the arguments as the agent asked for them, or as one edit left them.
type Proposed struct {
	Arguments jsontext.Value
	// Amount is what they first came to, or nil.
	Amount *api.Amount
	// By is the agent's name or the editor's address. It is empty if the event is older than the card's timeline.
	By, Comment string
	At          time.Time
}

// readEdits pairs each set of arguments with its event. It goes from the newest, since the timeline may lack the oldest.
func (card *Card) readEdits() {
	a := card.Action
	if a.ErasedAt != 0 || a.EditedRevision == 0 {
		return
	}
	for _, arguments := range digest.ArgumentHistory(a) {
		card.Edits = append(card.Edits, Proposed{Arguments: arguments})
	}
	unpaired := card.Edits
	var amount *api.Amount
	for _, event := range slices.Backward(card.Timeline) {
		var details audit.Details
		_ = json.Unmarshal(event.Details, &details) // The log has checked the event's seal.
		if details.Revision > a.Revision {
			continue // It came after the action was read.
		}
		submitted := audit.Type(event.Type) == audit.Became(api.StatusSubmitted) && details.Tool != ""
		if !submitted && audit.Type(event.Type) != audit.Edited {
			if details.Amount != nil {
				amount = details.Amount
			}
			continue
		}
		if len(unpaired) == 0 {
			card.Tampered = true
			return
		}
		proposed := &unpaired[len(unpaired)-1]
		proposed.By, proposed.At, proposed.Comment, proposed.Amount = auth.ActorName(event.Actor), event.At, payloadOfEvent(event).Text, amount
		card.Tampered = card.Tampered || digest.ActionWith(a, proposed.Arguments) != details.ActionDigest
		unpaired, amount = unpaired[:len(unpaired)-1], nil
	}
}

func (card *Card) readFailedCheck() {
	a := card.Action
	i := slices.IndexFunc(card.Timeline, func(event api.Event) bool { return audit.Type(event.Type) == audit.Became(a.Status) })
	if !describe.EndedByCheck(a.Status) || i < 0 {
		return
	}
	facts := payloadOfEvent(card.Timeline[i]).Facts
	if facts == nil {
		return
	}
	card.FailedCheck = &describe.FailedCheck{Facts: masking.Facts(masking.Of(a), *facts), At: card.Timeline[i].At}
	if a.Reviewed() && card.Revision != nil && card.Revision.Number >= a.EditedRevision {
		card.FailedCheck.Reviewed = new(masking.Facts(masking.Of(a), card.Revision.Facts))
	}
}

func payloadOfEvent(event api.Event) (payload audit.Payload) {
	_ = json.Unmarshal(event.Payload, &payload) // The log has checked its digest. An event may have none.
	return payload
}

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
		&card.Duplicates: gorm.Expr("(id = ? OR (? AND id > ? AND status IN ?))", a.DuplicateOf, store.TwinOf(a), since, store.Counted),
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
