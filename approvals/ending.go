package approvals

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/describe"
	"github.com/twokey/twokey/approvals/internal/digest"
	"github.com/twokey/twokey/approvals/internal/selection"
	"github.com/twokey/twokey/approvals/internal/words"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/approvals/votes"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/models"
)

// These are the ways in which people, and time, end an action or see to one that has ended.

// Cancel calls off an action, for its agent or an admin. If it returns nil, the call has had no effect, and is never made again.
func (s *Service) Cancel(ctx context.Context, caller auth.Caller, id string) (*models.Action, error) {
	return s.apply(ctx, id, cancel{byCaller{caller}})
}

type cancel struct{ byCaller }

func (c cancel) decide(d *decision) error {
	if err := d.requireVisible(c.caller); err != nil {
		return err
	}
	if votes.MayCancel(c.caller) && d.Action.Status == api.StatusCancelled {
		return nil
	}
	if err := cmp.Or(votes.RequireCancellable(c.caller, d.Action), c.caller.Shown.Require(describe.ShownOf(d.Action))); err != nil {
		return err
	}
	d.move(api.StatusCancelled, cause{by: c.caller.Name()})
	return nil
}

// CancelWaiting cancels those of a run's open actions that have not started, in the transaction that stops the run.
// A running action is locked too, so that it cannot slip back into waiting and be authorized unseen.
func (s *Service) CancelWaiting(tx *models.Tx, by auth.Caller, run *models.Run, open []string) (committed func(), err error) {
	_, committed, err = s.applyIn(tx, open, stopWithRun{byActor(by.Actor()), words.StopNotice(run)})
	return committed, err
}

type stopWithRun struct {
	byActor
	notice string
}

func (c stopWithRun) decide(d *decision) error {
	if votes.Cancellable(d.Action) {
		d.move(api.StatusCancelled, cause{by: auth.ActorName(c.actor()), detail: c.notice})
	}
	return nil
}

type expire struct{ bySystem }

func (expire) needs(state store.State, now models.Instant) store.Needs {
	return store.Needs{Votes: dueToEscalate(state.Action, now)}
}

func (expire) decide(d *decision) error {
	d.expireIfLate()
	d.escalateIfDue()
	return nil
}

// Resolve records what a person found out about an unknown outcome, and frees the action's targets.
func (s *Service) Resolve(ctx context.Context, caller auth.Caller, id string, resolution api.Resolution) (*models.Action, error) {
	return s.apply(ctx, id, resolve{byCaller{caller}, resolution})
}

type resolve struct {
	byCaller
	api.Resolution
}

func (c resolve) decide(d *decision) error {
	if err := cmp.Or(d.requireVisible(c.caller), selection.RequireResolver(c.caller, d.Viewers), checkResolution(c.Resolution)); err != nil {
		return err
	}
	a, why := d.Action, cause{detail: strings.TrimSpace(c.Comment), by: c.caller.Name()}
	switch {
	case a.Status != api.StatusUnknown, a.ErasedAt != 0:
		return api.Problemf(api.ProblemNotUnknown, "There is nothing to resolve: the action %s.", words.Predicate(a))
	case c.Outcome == api.StatusFailed && d.Now < a.InFlightUntil:
		// "Failed" invites a retry, which would pay twice if the first call then landed.
		return api.Problemf(api.ProblemCallUnderWay, "The call could still be under way. Check again in %s.",
			(a.InFlightUntil.Sub(d.Now) + time.Second).Truncate(time.Second))
	case c.Outcome == api.StatusFailed:
		why.code = api.CodeResolved
	}
	a.Output, a.OutputTruncated = nil, false // It was the answer that proved nothing.
	d.move(c.Outcome, why)
	if call, ok := storedCall(a, d.Keys); ok && call.Stripe != nil && a.Status == api.StatusSucceeded {
		d.enqueue() // It is watched like any other refund.
	}
	return nil
}

func checkOutcome(outcome api.Status) error {
	if outcome != api.StatusSucceeded && outcome != api.StatusFailed {
		return api.Problemf(api.ProblemInvalidRequest, `outcome must be "succeeded" or "failed".`)
	}
	return nil
}

func checkResolution(resolution api.Resolution) error {
	if err := checkOutcome(resolution.Outcome); err != nil {
		return err
	}
	if strings.TrimSpace(resolution.Comment) == "" {
		return api.Problemf(api.ProblemInvalidRequest, "A comment is required: say how you know what happened.")
	}
	return words.CheckText("comment", resolution.Comment, words.MaxComment)
}

// Dismiss takes an action that has ended badly off the list of those that need attention.
func (s *Service) Dismiss(ctx context.Context, caller auth.Caller, id string) (*models.Action, error) {
	return s.apply(ctx, id, dismiss{byCaller{caller}})
}

type dismiss struct{ byCaller }

func (c dismiss) decide(d *decision) error {
	a := d.Action
	if err := cmp.Or(d.requireVisible(c.caller), selection.RequireResolver(c.caller, d.Viewers)); err != nil || !a.Attention {
		return err
	}
	if a.Status == api.StatusUnknown {
		return api.Problemf(api.ProblemInvalidRequest, "An unknown outcome must be resolved, not dismissed.")
	}
	if err := c.caller.Shown.Require(describe.EndingOf(a)); err != nil {
		return err
	}
	a.Attention = false
	d.record(audit.Dismissed, audit.Details{}, nil)
	return nil
}

// EraseIn removes what users wrote and tools answered from a finished action's row, in a transaction that clears the other tables.
func (s *Service) EraseIn(tx *models.Tx, actor, id string) (result store.Result, committed func(), err error) {
	results, committed, err := s.applyIn(tx, []string{id}, erase{byActor(actor)})
	if err != nil {
		return result, nil, err
	}
	return results[0], committed, nil
}

type erase struct{ byActor }

func (erase) decide(d *decision) error {
	a := d.Action
	switch {
	case !a.Status.Done(), a.Status == api.StatusUnknown && a.Attention: // Whoever resolves an unknown outcome needs to see what was sent.
		return api.Problemf(api.ProblemInvalidRequest, "Only a finished action with a known outcome can be erased, and this one is %s.", a.Status)
	case a.Code == api.CodeRefundPending && a.DueAt != 0: // Without its stored call, no one would learn that it had failed.
		return api.Problemf(api.ProblemInvalidRequest, "This refund is still pending at Stripe, and can be erased once it has ended.")
	case a.ErasedAt != 0:
		return nil
	}
	a.ErasedAt, a.Arguments, a.OriginalArguments, a.InterimArguments, a.IdentityAliases = d.Now, []byte("{}"), nil, nil, nil
	a.Reason, a.Run, a.OnBehalfOf, a.Summary, a.Detail = "", "", "", "", ""
	a.Output, a.OutputTruncated, a.StoredCall, a.Reference, a.LateAnswer = nil, false, nil, "", ""
	if strings.HasPrefix(a.RepeatKey, digest.ByJoin) {
		a.RepeatKey = "" // There is no result left to collect.
	}
	if a.Source != "" {
		a.Source = a.Tool // The run has still read untrusted content.
	}
	for i := range a.Terms.Reasons {
		a.Terms.Reasons[i].Message = ""
	}
	a.Notes, d.ForgetTargets = nil, true
	d.record(audit.Erased, audit.Details{}, nil)
	return nil
}

// MarkRestored is for an action that is open in a restored database, and so may have run since. One that
// waits for review stays pending, with a warning. Any other is left to a person as an unknown outcome.
func (s *Service) MarkRestored(ctx context.Context, id string) (pending bool, err error) {
	a, err := s.apply(ctx, id, restore{})
	return err == nil && a.Status == api.StatusPending, err
}

type restore struct{ bySystem }

func (restore) decide(d *decision) error {
	if d.Action.IsRequest() { // It may have been rejected since, and whatever it did is undone.
		d.move(api.StatusDenied, cause{code: api.CodeRequirementFailed, detail: "The database was restored from a backup. Ask again if it is still wanted."})
		return nil
	}
	if d.Action.Status != api.StatusPending {
		d.leaveRestoredToPerson()
		return nil
	}
	d.Action.RestoredAt = d.Now
	d.record(audit.Restored, audit.Details{}, nil)
	return nil
}

// leaveRestoredToPerson makes no look-up, since that would know only the key of this revision, and a later one may have run.
func (d *decision) leaveRestoredToPerson() {
	d.Action.RestoredAt = 0
	d.leaveToPerson("the database was restored from a backup in which this was still open, so it may have run since")
}

// clearedOnlyByRestoredVotes reports whether a restored action has no approval from someone who was warned.
func (d *decision) clearedOnlyByRestoredVotes() bool {
	restoredAt := d.Action.RestoredAt
	return restoredAt != 0 && !slices.ContainsFunc(d.currentVotes().Votes, func(v votes.Cast) bool { return v.CastAt > restoredAt })
}
