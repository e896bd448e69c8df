package web

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/verify"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy/calls"
)

// logPosition is an event's place in the sealed log.
func logPosition(record *audit.Record) string {
	switch {
	case record == nil:
		return "not in the log"
	case record.Position == nil:
		return "not yet sealed"
	}
	return "#" + strconv.FormatInt(*record.Position, 10)
}

// exactTime is for paper, where nothing can be hovered over and the reader's zone is unknown.
func exactTime(at models.Instant) string {
	if at == 0 {
		return ""
	}
	return utcTime(at.Time())
}

func listOrNone(names []string) string { return cmp.Or(strings.Join(names, ", "), "none") }

// approversOf names those on whose approvals the call was made.
func approversOf(e *verify.Evidence) string {
	var names []string
	for _, revision := range e.Revisions {
		for _, vote := range revision.Votes {
			if e.Action.StartedAt != 0 && vote.Vote.Vote == api.Approve && vote.Uncounted == "" {
				names = append(names, vote.Voter.Email)
			}
		}
	}
	return strings.Join(names, ", ")
}

func seatsText(seats []api.Seat) string {
	var names []string
	for _, seat := range seats {
		name := seatName(seat.Group)
		if seat.Escalated {
			name += " (by escalation)"
		}
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return cmp.Or(strings.Join(names, ", "), "a second person")
}

// revisionOrigin says how a revision came about.
func revisionOrigin(r *verify.RevisionEvidence) string {
	switch {
	case r.Edit != nil:
		return "edited by a reviewer"
	case r.Number == 1:
		return "as submitted"
	case r.Verdict != nil && r.Verdict.Details.Code != string(r.Verdict.Details.Status):
		return strings.ReplaceAll(r.Verdict.Details.Code, "_", " ")
	}
	return "target changed"
}

// verdictText says what policy first made of a revision.
func verdictText(e *verify.Evidence, verdict *audit.Record) string {
	switch verdict.Details.Status {
	case api.StatusPending:
		return "Sent to review"
	case api.StatusApproved:
		if use := grantBehind(e, verdict); use != nil {
			return tell(use.Event)
		}
		return "Allowed without review"
	}
	return looks[verdict.Details.Status].label + ": " + strings.ReplaceAll(verdict.Details.Code, "_", " ")
}

// callsOf counts the attempts that the log records, also those that were put off or refused.
func callsOf(e *verify.Evidence) (calls int) {
	for _, event := range e.Events {
		if kind := audit.Type(event.Type); kind == audit.Became(api.StatusRunning) || kind == audit.Resent {
			calls++
		}
	}
	return calls
}

// lastCall returns the call of the latest revision that has one.
func lastCall(e *verify.Evidence) calls.Call {
	for _, r := range slices.Backward(e.Revisions) {
		if r.Shown != nil {
			return r.Shown.Facts.Call
		}
	}
	return calls.Call{}
}

// revalidationText says what came of checking a revision again.
func revalidationText(r *verify.RevisionEvidence, check audit.Record) string {
	switch details := check.Details; {
	case details.Revision != r.Number:
		return fmt.Sprintf("No longer held (%s), so revision %d began", strings.ReplaceAll(details.Code, "_", " "), details.Revision)
	case details.Status == api.StatusPending && check.Actor != audit.System:
		return "No longer had enough approvals, and went back to review"
	case details.Status == api.StatusRunning && r.Verdict != nil && details.ReviewDigest == r.Verdict.Details.ReviewDigest:
		return "Unchanged, and " + howItStarted(details)
	}
	return tell(check.Event)
}

// grantBehind returns the use of a grant that a verdict rested on, or nil.
func grantBehind(e *verify.Evidence, verdict *audit.Record) *audit.Record {
	i := slices.IndexFunc(e.Events, func(r audit.Record) bool {
		return audit.Type(r.Type) == audit.GrantUsed && r.Details.Revision == verdict.Details.Revision && r.ID < verdict.ID
	})
	if i < 0 {
		return nil
	}
	return &e.Events[i]
}
