package approvals

import (
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

// Proposed is the arguments as the agent asked for them, or as one edit left them.
type Proposed struct {
	Arguments jsontext.Value
	// Amount is what they first came to, or nil.
	Amount *api.Amount
	// By is the agent's name or the editor's address. It is empty if the event is older than the card's timeline.
	By, Comment string
	At          time.Time
}

// FailedCheck is what Twokey read when it ended an action, which may not be what reviewers saw. Both are masked.
type FailedCheck struct {
	Facts policy.Facts
	// Reviewed is nil if no one was asked about these arguments.
	Reviewed *policy.Facts
	At       time.Time
}

// argumentHistory returns the agent's arguments, followed by those of each edit.
func argumentHistory(a *models.Action) []jsontext.Value {
	if a.OriginalArguments == nil {
		return []jsontext.Value{a.Arguments}
	}
	return slices.Concat([]jsontext.Value{a.OriginalArguments}, a.InterimArguments, []jsontext.Value{a.Arguments})
}

// digestWith returns the action digest that the action had with other arguments.
func digestWith(a *models.Action, arguments jsontext.Value) string {
	then := *a
	then.Arguments = arguments
	return actionDigest(&then)
}

// readEdits pairs each set of arguments with its event. It goes from the newest, since the timeline may lack the oldest.
func (card *Card) readEdits() {
	a := card.Action
	if a.ErasedAt != 0 || a.EditedRevision == 0 {
		return
	}
	for _, arguments := range argumentHistory(a) {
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
		card.Tampered = card.Tampered || digestWith(a, proposed.Arguments) != details.ActionDigest
		unpaired, amount = unpaired[:len(unpaired)-1], nil
	}
}

// endedByCheck reports whether an action ended on facts that its event may hold.
func endedByCheck(status api.Status) bool {
	return status == api.StatusDenied || status == api.StatusStale
}

func (card *Card) readFailedCheck() {
	a := card.Action
	i := slices.IndexFunc(card.Timeline, func(event api.Event) bool { return audit.Type(event.Type) == audit.Became(a.Status) })
	if !endedByCheck(a.Status) || i < 0 {
		return
	}
	facts := payloadOfEvent(card.Timeline[i]).Facts
	if facts == nil {
		return
	}
	card.FailedCheck = &FailedCheck{Facts: maskedFacts(maskOf(a), *facts), At: card.Timeline[i].At}
	if a.Reviewed() && card.Revision != nil && card.Revision.Number >= a.EditedRevision {
		card.FailedCheck.Reviewed = new(maskedFacts(maskOf(a), card.Revision.Facts))
	}
}

func payloadOfEvent(event api.Event) (payload audit.Payload) {
	_ = json.Unmarshal(event.Payload, &payload) // The log has checked its digest. An event may have none.
	return payload
}
