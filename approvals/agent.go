package approvals

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/describe"
	"github.com/twokey/twokey/approvals/internal/words"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/executor"
	"github.com/twokey/twokey/models"
)

// Some tools are run by the agent itself. Such an action rests once it is approved, with no targets held. A request to start
// it takes them under a lease of its own, and a worker makes the usual last check, since only workers can read targets.
// The move to `running` records that lease, and only the request that made it up is told to go ahead.

// Start returns the running action if the agent may now run it, which it does at most once. It gives up when patience ends.
func (s *Service) Start(ctx context.Context, caller auth.Caller, id string, patience <-chan struct{}) (*models.Action, error) {
	lease := rand.Text()
	changed, stop := s.store.Queue.Watch(id, nil)
	defer stop()
	a, err := s.apply(ctx, id, askToStart{byCaller{caller}, lease})
	if api.ProblemCodeOf(err) != "" {
		return nil, err
	}
	for err == nil && a.Status == api.StatusApproved && a.Lease == lease {
		select {
		case <-changed:
		case <-time.After(store.Recheck):
		case <-patience:
			return nil, s.abandon(ctx, id, lease, notReady("No worker has made its last check in time."))
		}
		a, err = s.store.Get(ctx, caller, id)
	}
	switch {
	case err != nil:
		return nil, s.abandon(ctx, id, lease, err)
	case a.Status == api.StatusRunning && a.RecordedLease == lease:
		return a, nil
	}
	return nil, cmp.Or(requireStartable(a), notReady(describe.Explanation(a)))
}

// abandon undoes a request to start that will not be told to go ahead, and returns why. If that fails, the outcome may become unknown.
func (s *Service) abandon(ctx context.Context, id, lease string, why error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseTimeout)
	defer cancel()
	_, err := s.apply(ctx, id, abandonStart{lease: lease})
	return errors.Join(why, err)
}

func notReady(why string) error {
	return api.Problemf(api.ProblemNotReady, "It has not started. %s Ask again shortly.", why).After(time.Second)
}

func requireStartable(a *models.Action) error {
	switch {
	case a.AuthorizedAt != 0 && !a.Terms.ByAgent:
		return api.Problemf(api.ProblemNotRunByAgent, "Twokey runs %s itself, so do not run it. Wait for its result.", a.Tool)
	case a.StartedAt != 0:
		return api.Problemf(api.ProblemAlreadyStarted, "It was started before, and must not be run again. %s", describe.Explanation(a))
	case a.Status != api.StatusApproved:
		return api.Problemf(api.ProblemNotApproved, "It must not be run. %s", describe.Message(a))
	}
	return nil
}

// requireOwnAgent answers another agent as if the action did not exist.
func (d *decision) requireOwnAgent(caller auth.Caller) error {
	if caller.Agent == nil {
		return api.Problemf(api.ProblemForbidden, "Only its agent can start an action or report its result.")
	}
	return d.requireVisible(caller)
}

// askToStart has a worker make the last check. It displaces an earlier request, whose server may have died.
type askToStart struct {
	byCaller
	lease string
}

func (askToStart) needs(state store.State, _ models.Instant) store.Needs {
	return store.Needs{Queues: targetsToTake(state.Action)}
}

func (c askToStart) decide(d *decision) error {
	if err := d.requireOwnAgent(c.caller); err != nil {
		return err
	}
	a := d.Action
	d.expireIfLate()
	if d.Refusal = requireStartable(a); d.Refusal != nil {
		return nil //nolint:nilerr // An expiry still commits.
	}
	if pause := d.pause(); pause != nil {
		d.holdFor(pause)
		d.Refusal = notReady(store.PauseRefusal(pause).Reason)
		return nil
	}
	if len(d.Claims) == 0 {
		// It comes last in its queues, and keeps no place if it has to wait.
		for _, target := range d.Loaded.Queues {
			if ahead := cmp.Or(d.Queues[target].Holder, d.Queues[target].First); ahead != "" {
				return notReady(ahead + " must first finish with the same target.")
			}
			d.Claims = append(d.Claims, models.Claim{ActionID: a.ID, Target: target, Turn: d.Now, Held: true})
		}
	}
	d.deferUntil(0)
	a.Lease, a.Delay = c.lease, ""
	d.enqueue()
	return nil
}

// targetsToTake lets identical calls of a tool with no targets run together, unless it matters whether one of them ran.
func targetsToTake(a *models.Action) []string {
	if !a.Terms.MustReport && slices.Contains(a.Terms.Claims, a.Fingerprint) {
		return nil
	}
	return a.Terms.Claims
}

// handToAgent is the start of a call that the agent makes. No worker holds the action until its time is up.
func (d *decision) handToAgent(askedBy string, timeout time.Duration) {
	a := d.Action
	a.Attempts, a.RecordedLease, a.InFlightUntil = 1, askedBy, d.Now.Add(timeout)
	d.deferUntil(a.InFlightUntil)
}

// abandonStart is releaseLease for a request to start.
type abandonStart struct {
	bySystem
	lease string
}

func (c abandonStart) decide(d *decision) error {
	switch a := d.Action; {
	case a.Status == api.StatusRunning && a.RecordedLease == c.lease:
		d.forgetCall()
		d.move(api.StatusApproved, cause{detail: "The agent's request to start it ended before it could be answered."})
	case a.Status == api.StatusApproved && a.Lease == c.lease:
		d.deferUntil(0)
	}
	return nil
}

// holdOnlyWhatIsInUse ends every decision about an action that its agent runs.
func (d *decision) holdOnlyWhatIsInUse() {
	switch a := d.Action; {
	case a.AwaitsStart():
		d.deferUntil(0)
		d.Claims, d.Enqueue = nil, false
	case a.Status == api.StatusUnknown && !a.Terms.MustReport:
		d.Claims = nil
	case a.Status == api.StatusUnknown && len(d.Claims) == 0: // It was restored while it awaited its start.
		d.joinQueues()
	}
}

// markUnreported is for an action whose agent has not said in time how it ended.
func (d *decision) markUnreported() {
	const detail = "the agent started it, and did not report its result in time"
	if a := d.Action; a.Terms.MustReport || a.Reviewed() {
		d.leaveToPerson(detail)
		return
	}
	// An agent's host may have had its own reasons to skip a call that no one was asked about.
	d.Action.WasUnknown = true
	d.move(api.StatusUnknown, cause{detail: detail, routine: true})
}

// Report records how an action ended that the agent has run, even late. Repeating it is harmless.
func (s *Service) Report(ctx context.Context, caller auth.Caller, id string, result api.Result) (*models.Action, error) {
	request := requestFor(id, report{byCaller{caller}, result})
	request.Urgent, request.Bytes = true, len(result.Output)
	applied, err := s.store.Apply(ctx, request)
	if err != nil {
		return nil, err
	}
	return applied.After, nil
}

type report struct {
	byCaller
	api.Result
}

func (c report) decide(d *decision) error {
	a := d.Action
	if err := cmp.Or(d.requireOwnAgent(c.caller), checkOutcome(c.Outcome)); err != nil {
		return err
	}
	switch {
	case a.AuthorizedAt != 0 && !a.Terms.ByAgent:
		return api.Problemf(api.ProblemNotRunByAgent, "Twokey runs %s itself, and records its result.", a.Tool)
	case a.StartedAt == 0:
		d.Refusal = api.Problemf(api.ProblemNotStarted, "There is no result to report, since it was never started: the action %s.", words.Predicate(a))
		if a.Status.Done() && c.Outcome == api.StatusSucceeded {
			d.noteLateReport("The agent reported that it had run it, although it was never allowed to start.")
		}
		return nil
	case a.Status == c.Outcome:
		return nil
	case hasResult(a) || a.ErasedAt != 0:
		c.contradict(d)
		return nil
	}
	call, ok := storedCall(a, d.Keys)
	if !ok {
		return api.Problemf(api.ProblemNotStarted, "Its result cannot be taken, since %s.", foreignCall)
	}
	result := executor.Result{Outcome: executor.Succeeded, Output: c.Output}
	why := cause{by: c.caller.Name(), payload: payloadOf(a, result), routine: !a.Terms.MustReport}
	if c.Outcome == api.StatusFailed {
		result.Outcome, why.code = executor.Failed, api.CodeToolError
	}
	d.keepAnswer(call, result)
	d.move(c.Outcome, why)
	return nil
}

// contradict refuses a result other than the one on record. If a person found that one, people must look again.
func (c report) contradict(d *decision) {
	a := d.Action
	d.Refusal = api.Problemf(api.ProblemAlreadyEnded, "The action has already ended otherwise. %s", describe.Explanation(a))
	if hasResult(a) && !a.Reported() {
		d.noteLateReport("The agent reported late that it had " + string(c.Outcome) + ".")
	}
}

func (d *decision) noteLateReport(text string) {
	if a := d.Action; a.LateAnswer == "" && a.ErasedAt == 0 {
		a.LateAnswer, a.Attention = text, true
		d.record(audit.LateAnswer, audit.Details{}, &audit.Payload{Text: text})
	}
}
