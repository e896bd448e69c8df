package reports

import (
	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/models"
)

// Decision says what settled whether an action may run. It is empty while that is open.
type Decision string

// The decisions. Only the first two are made by reviewers.
const (
	Approved  Decision = "approved"
	Rejected  Decision = "rejected"
	Allowed   Decision = "allowed"
	Granted   Decision = "granted"
	Denied    Decision = "denied"
	Cancelled Decision = "cancelled"
	Expired   Decision = "expired"
	// Ended is for an action that failed, or was found in a restored database, before any other decision.
	Ended Decision = "ended"
)

// decisionAtSQL is the time that DecisionOf returns.
const decisionAtSQL = `(CASE
	WHEN decided_at > 0 THEN decided_at
	WHEN status IN ('submitted', 'pending') THEN 0
	WHEN status IN ('denied', 'cancelled', 'expired') THEN finished_at
	WHEN approved_at > parked_at THEN approved_at
	ELSE finished_at END)`

// DecisionOf returns an action's decision and its time. What reviewers decided stands, however the action ended later.
func DecisionOf(a *models.Action) (Decision, models.Instant) {
	switch {
	case a.DecidedAt != 0 && a.Status == api.StatusRejected:
		return Rejected, a.DecidedAt
	case a.DecidedAt != 0:
		return Approved, a.DecidedAt
	case a.Status == api.StatusSubmitted, a.Status == api.StatusPending:
		return "", 0
	case a.Status == api.StatusDenied:
		return Denied, a.FinishedAt
	case a.Status == api.StatusCancelled:
		return Cancelled, a.FinishedAt
	case a.Status == api.StatusExpired:
		return Expired, a.FinishedAt
	case a.ApprovedAt <= a.ParkedAt:
		return Ended, a.FinishedAt
	case a.GrantID != "":
		return Granted, a.ApprovedAt
	}
	return Allowed, a.ApprovedAt
}

// reviewState says how far an action's review has come.
type reviewState int

const (
	notReviewed reviewState = iota
	reviewDecided
	reviewExpired
	// reviewUndecided is for one that is still pending, or was cancelled or denied while it was.
	reviewUndecided
)

// reviewStateSQL gives the values above.
const reviewStateSQL = `(CASE WHEN parked_at = 0 THEN 0 WHEN decided_at > 0 THEN 1 WHEN code = 'review_expired' THEN 2 ELSE 3 END)`
