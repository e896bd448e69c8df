package approvals

import (
	"fmt"
	"slices"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/grants"
	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/approvals/internal/words"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
	"github.com/twokey/twokey/policy/calls"
)

// An action meets three kinds of limit: what people have done to stop it, the budgets of its run, and `over` rules.

// pause returns the oldest that covers the action, or nil.
func (d *decision) pause() *models.Pause { return models.PauseOn(d.Pauses, d.Action) }

// stopped returns the refusal for an action whose agent was revoked or changed, or whose run was stopped, or else nil. An action is
// judged by the profile and the owner that it was submitted with, so it must not outlast them: a new owner would be free to approve it.
func (d *decision) stopped() *calls.Refusal {
	d.require(d.Loaded.Agent && d.Loaded.Run, "its agent and run were not loaded")
	a, agent := d.Action, d.Agent
	switch {
	case agent != nil && (agent.RevokedAt != 0 || agent.LastRevokedAt >= a.CreatedAt):
		return &calls.Refusal{Code: api.CodeToolNotAllowed, Reason: words.AgentRevoked}
	case agent != nil && (agent.Profile != a.Profile || (agent.Owner != a.Owner && agent.Owner != "")):
		return &calls.Refusal{Code: api.CodeToolNotAllowed, Reason: words.AgentChanged + " If this is still wanted, submit it as a new action."}
	case d.Run != nil && d.Run.StoppedAt != 0:
		return &calls.Refusal{Code: api.CodeRunStopped, Reason: words.StopNotice(d.Run)}
	}
	return nil
}

// halted returns why the action cannot go on, or nil. One that people are reviewing waits a pause out.
// Every batch shares the policy's lock and pausing takes it alone, so nothing starts once a pause has returned.
func (d *decision) halted() *calls.Refusal {
	if final := d.stopped(); final != nil || (d.Action.Reviewed() && d.Action.Status != api.StatusRunning) {
		return final
	}
	return store.PauseRefusal(d.pause())
}

// budgetQuery is nil once people have been asked, so nothing that they have approved fails for want of budget.
func (e *evaluation) budgetQuery(a *models.Action, now models.Instant) *store.BudgetQuery {
	if a.RunID == "" || a.Reviewed() {
		return nil
	}
	query := &store.BudgetQuery{RejectedAfter: now.Add(-e.limits.AfterRejection)}
	if a.AuthorizedAt == 0 && e.limits.Repeats != nil {
		query.Repeats, query.Writers = e.limits.Repeats, e.policy.Writers()
	}
	return query
}

// overRunLimits returns why the action's run may not take this step, or nil. It is asked only until the action is first authorized.
func (d *decision) overRunLimits(most policy.RunLimits) *calls.Refusal {
	a := d.Action
	switch {
	case a.AuthorizedAt != 0, d.Run == nil && most.RunsPerHour == 0:
		return nil
	case d.Run == nil:
		return &calls.Refusal{Code: api.CodeRunRequired, Reason: "This agent works within budgets, so every action must name its run."}
	case d.Rejected != nil:
		return &calls.Refusal{Code: api.CodeAlreadyRejected, Reason: words.QuoteRejection(d.Rejected)}
	}
	if spent := grants.SpentBudget(d.Run, most, a.Step, a.CreatedAt); spent != nil {
		return spent
	}
	if limit, limited := most.Calls[a.Tool]; limited && d.used().Calls[a.Tool] >= limit {
		return grants.Exhausted("calls of "+a.Tool, limit)
	}
	// Repeats are counted since the run last made progress. So editing and testing can go on, and going round in a circle cannot.
	if d.Looping {
		reason := fmt.Sprintf("The run keeps making this same call, and its limit for repeats is %d.", *most.Repeats)
		return &calls.Refusal{Code: api.CodeLoopDetected, Reason: reason}
	}
	return nil
}

// outOfApprovals returns why the run may not ask people again, or nil.
func (d *decision) outOfApprovals(most policy.RunLimits) *calls.Refusal {
	if d.Run == nil || most.Approvals == nil || *d.used().Approvals < *most.Approvals {
		return nil
	}
	return grants.Exhausted("approval requests", *most.Approvals)
}

func (d *decision) used() api.Budget {
	d.require(d.Loaded.Budget != nil, "its run's totals were not loaded")
	return grants.Used(d.Run, d.RunTotals, d.Now)
}

// keepsPlace reports whether the action keeps its place in the order that `over` rules count by. If its
// amount or a bucket has changed it goes to the back, since those behind it were counted against the old ones.
func keepsPlace(state store.State, assessment *policy.Assessment) bool {
	return state.Action.Status != api.StatusSubmitted && sameAmount(state.Action, assessment.Facts) &&
		!slices.ContainsFunc(assessment.Buckets, func(bucket policy.Bucket) bool {
			return !slices.ContainsFunc(state.Tallies, func(tally models.Tally) bool { return tally.Bucket == bucket.Key })
		})
}

func (d *decision) takePlace(assessment *policy.Assessment) {
	if keepsPlace(d.State, assessment) {
		return
	}
	d.Action.AuthorizedAt = d.Now
	d.Tallies = lists.Map(assessment.Buckets, func(bucket policy.Bucket) models.Tally {
		return models.Tally{ActionID: d.Action.ID, Per: bucket.Per, Bucket: bucket.Key, AuthorizedAt: d.Now}
	})
}

// windowsOf lists the totals that a verdict depends on, up to a place in the order. It also returns the decision if they are all zero.
func windowsOf(assessment *policy.Assessment, place models.Instant) (windows []store.Window, mildest policy.Decision) {
	verdict, _ := assessment.Decide(func(limit policy.Limit) (policy.Usage, error) {
		currency := amountOf(assessment.Facts).Currency
		windows = append(windows, store.Window{Limit: limit, Currency: currency, After: place.Add(-limit.Window), UpTo: place})
		return policy.Usage{}, nil
	})
	return windows, verdict.Decision
}

// verdict is what the rules say, given the totals of the assessment's windows.
func (d *decision) verdict(assessment *policy.Assessment) policy.Verdict {
	asked := 0
	verdict, _ := assessment.Decide(func(policy.Limit) (policy.Usage, error) {
		asked++
		return d.Usage[asked-1], nil
	})
	return verdict
}
