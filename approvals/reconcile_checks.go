package approvals

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/keyring"
	"github.com/twokey/twokey/models"
)

func (st *story) mismatch(eventID int64, format string, args ...any) error {
	return &MismatchError{ActionID: st.action.ID, EventID: eventID, Cause: fmt.Sprintf(format, args...)}
}

func (st *story) checkAction() error {
	a, last, moved := st.action, st.last, st.moved
	switch {
	case st.tampered != 0:
		return st.mismatch(st.tampered, "the event was changed, or was not written by Twokey")
	case st.first.ID == 0:
		return st.mismatch(0, "no event records it")
	case a.Status != last.Details.Status:
		return st.mismatch(last.ID, "its status is %q, and the log says %q", a.Status, last.Details.Status)
	case a.Code != st.code:
		return st.mismatch(moved.ID, "its code is %q, and the log says %q", a.Code, st.code)
	case a.Revision != last.Details.Revision:
		return st.mismatch(last.ID, "its revision is %d, and the log says %d", a.Revision, last.Details.Revision)
	case (api.Amount{Minor: a.AmountMinor, Currency: a.Currency}) != st.amount:
		return st.mismatch(moved.ID, "its amount is %d %q in minor units, and the log says %d %q", a.AmountMinor, a.Currency, st.amount.Minor, st.amount.Currency)
	case a.Tool != st.first.Details.Tool || a.Agent != auth.ActorName(st.first.Actor):
		return st.mismatch(st.first.ID, "its tool or agent was changed")
	case a.CreatedAt != models.InstantOf(st.first.At):
		return st.mismatch(st.first.ID, "the time at which it was submitted was changed")
	case a.Profile != st.first.Details.Profile || a.Owner != cmp.Or(st.first.Details.Owner, a.Owner): // Older events name no owner.
		return st.mismatch(st.first.ID, "its agent's profile or owner was changed")
	case a.Attempts > st.calls:
		return st.mismatch(last.ID, "it has %d attempts, and the log has %d", a.Attempts, st.calls)
	case a.RunID != st.first.Details.RunID:
		return st.mismatch(st.first.ID, "it was moved to another run")
	case a.ActionDigest != st.argued.Details.ActionDigest:
		return st.mismatch(st.argued.ID, "its action digest was changed")
	case !slices.Equal(a.Editors, st.editors):
		return st.mismatch(st.argued.ID, "its list of editors was changed")
	case (a.ErasedAt != 0) != (st.erased != 0):
		return st.mismatch(st.erased, "the row and the log differ on whether it was erased")
	case st.erased != 0:
		return cmp.Or(st.checkEnding(), st.checkErased())
	}
	return cmp.Or(st.checkEnding(), st.checkPayloads())
}

// checkEnding holds who ended the action, when, and under what policy against the event that did.
func (st *story) checkEnding() error {
	a, moved, by := st.action, st.moved, st.endedBy()
	switch {
	case a.DecidedAt != st.decidedAt:
		return st.mismatch(moved.ID, "the time at which reviewers decided it was changed")
	case !a.Status.Done():
	case a.DecidedBy != by:
		return st.mismatch(moved.ID, "it was ended by %q, and the log says %q", a.DecidedBy, by)
	case a.FinishedAt != models.InstantOf(moved.At):
		return st.mismatch(moved.ID, "the time at which it ended was changed")
	case a.PolicyVersion != moved.Details.PolicyVersion || !slices.Equal(a.Terms.Rules, moved.Details.Rules):
		return st.mismatch(moved.ID, "its policy version or rules were changed")
	}
	return nil
}

func (st *story) checkErased() error {
	if a := st.action; string(a.Arguments) != "{}" || len(a.Output) > 0 || a.Detail+a.Reference+a.Summary != "" {
		return st.mismatch(st.erased, "it was erased, but has arguments, a summary, an output, a reference or a comment")
	}
	return nil
}

func (st *story) checkPayloads() error {
	a := st.action
	switch {
	case !intact(a):
		return st.mismatch(st.argued.ID, "its arguments, run or on_behalf_of were changed")
	case st.payloadGone != 0:
		return st.mismatch(st.payloadGone, "the event's payload was deleted, but the action was never erased")
	case !slices.Equal(st.arguments, lists.Map(argumentHistory(a), func(then jsontext.Value) string { return digestWith(a, then) })):
		return st.mismatch(st.first.ID, "the arguments that it had before an edit were changed")
	case st.first.Payload.Submission != nil && !masksTo(a, a.Reason, st.first.Payload.Submission.Reason, math.MaxInt):
		return st.mismatch(st.first.ID, "its agent's reason was changed")
	case !outputMatches(a, st.output):
		return st.mismatch(st.moved.ID, "its output was changed")
	case !referenceMatches(a, st.moved.Payload.Reference):
		return st.mismatch(st.moved.ID, "its reference is not the one in the tool's answer")
	case st.moved.Actor != audit.System && a.Detail != models.Storable(st.moved.Payload.Text):
		return st.mismatch(st.moved.ID, "its comment was changed")
	}
	return nil
}

// checkRevisions recomputes the digests that votes name, so that no row can claim that voters saw something else.
func (st *story) checkRevisions(rows []*models.Revision, keys *keyring.Keyring) error {
	if st.erased != 0 {
		return nil
	}
	for _, number := range slices.Sorted(maps.Keys(st.reviews)) {
		review, then := st.reviews[number], *st.action
		i := slices.IndexFunc(rows, func(row *models.Revision) bool { return row.ActionID == then.ID && row.Number == number })
		if i < 0 {
			return st.mismatch(review.eventID, "revision %d was deleted", number)
		}
		then.Revision, then.Arguments, then.Editors = number, rows[i].Arguments, review.editors
		if reviewDigest(&then, rows[i].Facts) != review.digest {
			return st.mismatch(review.eventID, "revision %d is not what was sent to review", number)
		}
	}
	// The seals cover the rest: the documents, and the facts of an action that ran unasked.
	found := st.action.ReviewDigest == ""
	for _, row := range rows {
		if row.ActionID != st.action.ID {
			continue
		}
		if !genuine(row, keys) {
			return st.mismatch(st.moved.ID, "revision %d was changed", row.Number)
		}
		found = found || reviewDigest(st.action, row.Facts) == st.action.ReviewDigest
	}
	if !found {
		return st.mismatch(st.moved.ID, "revision %d was deleted", st.action.Revision)
	}
	if shown := cmp.Or(st.summarized(rows), &models.Revision{}); !masksTo(st.action, shown.Facts.Summary, st.action.Summary, maxSummary) {
		return st.mismatch(st.moved.ID, "its summary was changed")
	}
	return nil
}

// checkVote also strikes the vote off, so that those without a row remain.
func (st *story) checkVote(row voteRow, keys *keyring.Keyring) error {
	logged, vote := st.votes[row.ID], row.Vote
	if logged == nil {
		return st.mismatch(0, "no event records the vote %q", vote.ID)
	}
	delete(st.votes, vote.ID)
	cast, details := logged.cast, logged.cast.Details
	switch {
	case (vote.WithdrawnAt != 0) != (logged.withdrawal != 0):
		return st.mismatch(max(cast.ID, logged.withdrawal), "the row and the log differ on whether the vote %q was withdrawn", vote.ID)
	case !keys.Sealed(keyring.Vote, sealedVote(vote), vote.Seal), row.Email != auth.ActorName(cast.Actor),
		vote.Vote != details.Vote, vote.Revision != details.Revision, vote.ReviewDigest != details.ReviewDigest,
		!slices.Equal(vote.Groups, details.Groups):
		return st.mismatch(cast.ID, "the vote %q was changed", vote.ID)
	case vote.Comment != cast.Payload.Text && maskOf(st.action).Text(vote.Comment) != cast.Payload.Text:
		return st.mismatch(cast.ID, "the comment of the vote %q was changed", vote.ID)
	}
	for _, counted := range st.started.Details.Votes {
		if counted.ID == vote.ID && (counted.Uncounted != vote.Uncounted || !slices.Equal(counted.Seats, vote.Seats)) {
			return st.mismatch(st.started.ID, "the row and the log differ on how the vote %q counted", vote.ID)
		}
	}
	return nil
}
