package verify

import (
	"cmp"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/masking"
	"github.com/twokey/twokey/approvals/votes"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy/calls"
)

// expectedState is what an action's events say that its rows should hold.
type expectedState struct {
	action *models.Action
	// first and last are its first and last events, moved the last to set its status, and argued the last to set its arguments.
	first, last, moved, argued audit.Record

	code    api.Code
	amount  api.Amount
	output  jsontext.Value
	editors []string
	// arguments holds the action digest of its submission and of each edit.
	arguments []string
	reasons   []calls.Reason
	// calls counts the attempts that were begun.
	calls               int
	truncated, held     bool
	decidedAt, erasedAt models.Instant
	// reviews holds the revisions that were sent to review, by number.
	reviews map[int]loggedReview
	votes   map[string]*loggedVote
	// started is the event of the call that was last begun, unless the action went back to wait after it.
	started audit.Record
	// Each of these is the id of the first event of its kind, or zero.
	erased, tampered, payloadGone int64
}

type loggedReview struct {
	eventID int64
	digest  string
	editors []string
}

type loggedVote struct {
	cast       audit.Record
	withdrawal int64
}

func newExpectedState(a *models.Action) *expectedState {
	return &expectedState{action: a, votes: map[string]*loggedVote{}, reviews: map[int]loggedReview{}}
}

func (st *expectedState) follow(record audit.Record) {
	// Facts and arguments can be large, and digests stand for them.
	record.Payload.Facts = nil
	if submission := record.Payload.Submission; submission != nil {
		submission.Arguments = nil
	}
	details := record.Details
	if st.last = record; st.first.ID == 0 {
		st.first, st.argued, st.arguments = record, record, []string{details.ActionDigest}
	}
	if record.PayloadGone {
		st.payloadGone = cmp.Or(st.payloadGone, record.ID)
	}
	switch audit.Type(record.Type) {
	case audit.Became(details.Status):
		st.followMove(record)
	case audit.Reassessed:
		st.code = api.Code(details.Code)
	case audit.Requeued:
		st.followAmount(details)
	case audit.Accepted, audit.Confirmed:
		st.code, st.output = api.Code(details.Code), record.Payload.Output
	case audit.Edited:
		st.argued, st.editors = record, votes.WithEditor(st.editors, auth.ActorName(record.Actor))
		st.arguments = append(st.arguments, details.ActionDigest)
	case audit.AttemptUncertain:
		st.output, st.truncated = record.Payload.Output, details.Truncated
	case audit.Resent:
		st.calls++
	case audit.Held, audit.Released:
		st.held = audit.Type(record.Type) == audit.Held
	case audit.VoteCast:
		st.votes[details.VoteID] = &loggedVote{cast: record}
	case audit.VoteWithdrawn:
		if vote := st.votes[details.VoteID]; vote != nil {
			vote.withdrawal = record.ID
		}
	case audit.Erased:
		st.erased, st.erasedAt = cmp.Or(st.erased, record.ID), cmp.Or(st.erasedAt, models.InstantOf(record.At))
	case audit.Tampered:
		st.tampered = cmp.Or(st.tampered, record.ID)
	}
}

func (st *expectedState) followMove(record audit.Record) {
	details := record.Details
	switch to := details.Status; {
	case to == api.StatusPending, to == api.StatusSubmitted:
		st.decidedAt = 0
	case st.moved.Details.Status == api.StatusPending && (to == api.StatusApproved || to == api.StatusRejected):
		st.decidedAt = models.InstantOf(record.At)
	}
	st.moved, st.code = record, cmp.Or(api.Code(details.Code), api.Code(details.Status))
	st.followAmount(details)
	if details.Status == api.StatusRunning {
		st.started = record
		st.calls++
	} else if !details.Status.Done() {
		st.started = audit.Record{}
	}
	switch details.Status {
	case api.StatusPending:
		st.reviews[details.Revision] = loggedReview{record.ID, details.ReviewDigest, slices.Clone(st.editors)}
		if record.Payload.Reasons != nil {
			st.reasons = record.Payload.Reasons
		}
	case api.StatusSucceeded, api.StatusFailed:
		st.output, st.truncated = record.Payload.Output, details.Truncated
	case api.StatusSubmitted, api.StatusStale:
		st.output = nil // The tool's refusal is logged, but not kept.
	}
}

func (st *expectedState) followAmount(details audit.Details) {
	st.amount = *cmp.Or(details.Amount, &api.Amount{})
}

// comparableOutput writes an answer as a payload stores it.
func comparableOutput(output jsontext.Value) []byte {
	return canon.Marshal(audit.Payload{Output: output})
}

// expectedReference takes the reference from the event or the stored answer again.
func expectedReference(a *models.Action, logged string) string {
	call, ok := a.Call()
	if a.Status != api.StatusSucceeded || !ok {
		return ""
	}
	switch {
	case a.ErasedAt != 0:
		return a.Reference
	case call.ReadOnly:
		return ""
	}
	return masking.Reference(a, cmp.Or(logged, call.ReferenceIn(a.Output)))
}
