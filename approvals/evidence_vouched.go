package approvals

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/models"
)

// vouched returns the action as its events and sealed revisions tell it, for the evidence page. It starts from nothing,
// so that a column which no event vouches for cannot be shown. It takes from the row only what it has checked.
func (st *story) vouched(sealed []*models.Revision) *models.Action {
	row, first, moved := st.action, st.first, st.moved
	submission := cmp.Or(first.Payload.Submission, &api.Submission{})
	a := &models.Action{
		ID: row.ID, Agent: auth.ActorName(first.Actor), Owner: first.Details.Owner, Tool: first.Details.Tool,
		OnBehalfOf: submission.OnBehalfOf, Run: submission.Run, Reason: submission.Reason,
		CreatedAt: models.InstantOf(first.At), TaintedBy: first.Details.TaintedBy, Sensitive: row.Sensitive,
		Status: st.last.Details.Status, Code: st.code, Revision: st.last.Details.Revision, Detail: moved.Payload.Text,
		AmountMinor: st.amount.Minor, Currency: st.amount.Currency, GrantID: moved.Details.GrantID,
		Terms:  models.Terms{Rules: moved.Details.Rules, Reasons: st.reasons, Findings: moved.Details.Findings},
		Output: st.output, OutputTruncated: st.truncated, ErasedAt: st.erasedAt,
	}
	if a.Status.Done() {
		a.FinishedAt, a.DecidedBy = models.InstantOf(moved.At), st.endedBy()
	}
	if !st.held {
		a.RunBy = models.InstantOf(moved.Details.Deadline)
	}
	if started := st.started; started.ID != 0 {
		a.StartedAt = models.InstantOf(started.At)
		a.CallKey = cmp.Or(started.Details.IdempotencyKey, a.ID+"-"+strconv.Itoa(started.Details.Revision))
	}
	if st.erased != 0 {
		return a
	}
	// Older events do not say that an answer was cut off. To show it as whole would claim more than to take the row's word.
	a.OutputTruncated = a.OutputTruncated || row.OutputTruncated
	if actionDigest(row) == st.argued.Details.ActionDigest {
		a.Arguments = maskOf(row).Arguments(row.Arguments)
	}
	if outputMatches(row, st.output) && referenceMatches(row, moved.Payload.Reference) {
		a.Reference = row.Reference
	}
	if shown := st.summarized(sealed); shown != nil {
		a.Summary = shown.Facts.Summary
		if len(a.Output) > 0 {
			a.Source = shown.Facts.Call.Source
		}
	}
	m := maskOf(row) // The policy may have made an argument sensitive since the events were written.
	for _, text := range []*string{&a.OnBehalfOf, &a.Run, &a.Reason, &a.Summary, &a.Detail, &a.Reference, &a.Source} {
		*text = m.Text(*text)
	}
	a.Output, a.Terms.Reasons = m.Document(a.Output), maskedReasons(m, a.Terms.Reasons)
	return a
}

// summarized returns the revision that gives the action its summary: the latest, unless an edit has come since.
func (st *story) summarized(revisions []*models.Revision) *models.Revision {
	for _, revision := range slices.Backward(revisions) {
		if revision.ActionID == st.action.ID && revision.Number >= st.argued.Details.Revision {
			return revision
		}
	}
	return nil
}

// endedBy names the person or agent who gave the action its status, or is empty if Twokey did.
func (st *story) endedBy() string {
	if st.moved.Actor == audit.System {
		return ""
	}
	return auth.ActorName(st.moved.Actor)
}
