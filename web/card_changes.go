package web

import (
	"slices"
	"strings"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/inbox"
	"github.com/twokey/twokey/approvals/votes"
	"github.com/twokey/twokey/models"
)

func (v CardView) editors() string {
	names := make([]string, len(v.Action.Editors))
	for i, email := range v.Action.Editors {
		names[i] = v.person(email)
	}
	return strings.Join(names, ", ")
}

// amountStep says which way an edit moved the amount, or is empty.
func amountStep(before, after inbox.Proposed) string {
	was, is := before.Amount, after.Amount
	switch {
	case was == nil || is == nil || was.Currency != is.Currency || was.Minor == is.Minor:
		return ""
	case is.Minor > was.Minor:
		return "up " + formatAmount(&api.Amount{Minor: is.Minor - was.Minor, Currency: is.Currency})
	}
	return "down " + formatAmount(&api.Amount{Minor: was.Minor - is.Minor, Currency: is.Currency})
}

func (v CardView) justEdited() bool { return v.Action.EditedRevision == v.Revision.Number }

func (v CardView) changeHeading() string {
	if v.justEdited() {
		return "Also changed, and not by the edit"
	}
	if slices.ContainsFunc(v.Votes, func(vote votes.Cast) bool { return vote.Revision == v.Previous.Number }) {
		return "Changed since it was approved"
	}
	return "Changed since it was first checked"
}

// outsideChanges returns what no editor changed: in the present revision, and in all those before it.
func (v CardView) outsideChanges() (latest, earlier change) {
	if v.First != nil {
		earlier = changeBetween(v.First, v.Previous)
	}
	return changeBetween(v.Previous, v.Revision), earlier
}

// lastChanges returns how the facts that ended the action differ from those that were reviewed.
func (v CardView) lastChanges() change {
	check := v.FailedCheck
	if check == nil || check.Reviewed == nil {
		return change{}
	}
	before, after := &models.Revision{Facts: *check.Reviewed}, &models.Revision{Facts: check.Facts}
	after.Facts.Call = before.Facts.Call // A check that fails makes no call.
	return changeBetween(before, after)
}
