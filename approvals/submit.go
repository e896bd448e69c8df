package approvals

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/draft"
	"github.com/twokey/twokey/approvals/internal/selection"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

// Submit stores a proposed call for a worker to authorize. Once it returns, the
// action survives any crash. A repeat returns the first action, with created false.
func (s *Service) Submit(
	ctx context.Context, caller auth.Caller, submission api.Submission, idempotencyKey string,
) (action *models.Action, created bool, err error) {
	return s.submit(ctx, caller, submission, draft.Arrival{IdempotencyKey: idempotencyKey})
}

// SubmitOrJoin is Submit for a caller that seldom marks its retries. With no key, the same call is the same action until
// Collect says that its result was delivered. If the profile needs a run and the submission names none,
// it goes into spareRun, which has no bearing on what is a repeat: a client that reconnects must not pay twice.
func (s *Service) SubmitOrJoin(
	ctx context.Context, caller auth.Caller, submission api.Submission, idempotencyKey, spareRun string,
) (action *models.Action, created bool, err error) {
	return s.submit(ctx, caller, submission, draft.Arrival{IdempotencyKey: idempotencyKey, Joins: true, SpareRun: spareRun})
}

// errRepeat says that another action has the submission's repeat key.
var errRepeat = errors.New("the repeat key is taken")

func (s *Service) submit(ctx context.Context, caller auth.Caller, submission api.Submission, how draft.Arrival) (*models.Action, bool, error) {
	if caller.Agent == nil {
		return nil, false, api.Problemf(api.ProblemForbidden, "Only an agent can submit an action.")
	}
	command := submit{byCaller: byCaller{caller}, policy: s.store.RecentPolicy()}
	for {
		a, err := draft.Action(caller.Agent, submission, how, command.policy)
		if err != nil {
			return nil, false, err
		}
		stored, err := s.admit(ctx, a, command)
		if errors.Is(err, errPolicyReplaced) {
			if command.policy, err = s.store.Policy(ctx); err != nil && !errors.Is(err, store.ErrPolicyTampered) {
				return nil, false, err
			}
			continue
		}
		// A repeat gets its action even at one of the agent's limits.
		atLimit := api.ProblemCodeOf(err) != "" && a.RepeatKey != ""
		if !atLimit && !errors.Is(err, errRepeat) {
			return stored, err == nil, err
		}
		past, searchErr := s.findResent(ctx, a, command.policy)
		switch {
		case searchErr != nil:
			return nil, false, searchErr
		case atLimit && (past.resent == nil || past.resent.ID == command.replaces):
			return nil, false, err
		case past.resent == nil:
			continue // It has just given up the key.
		}
		verdict := judgeRepeat(a, past)
		if verdict.same {
			return past.resent, false, nil
		}
		command.replaces, command.duplicateOf = past.resent.ID, verdict.duplicateOf
	}
}

// admit stores a draft, unless one of its agent's limits refuses it.
func (s *Service) admit(ctx context.Context, a *models.Action, command submit) (stored *models.Action, err error) {
	err = s.limits.Within(ctx, a, func() error {
		run, err := s.store.FindRun(ctx, a.Agent, a.Run)
		if err != nil {
			return err
		}
		if a.Run != "" && run == nil {
			stored, err = s.openRunWith(ctx, a, command)
			return err
		}
		result, err := s.store.Apply(ctx, command.request(a, run))
		stored = result.After
		return err
	})
	return stored, err
}

// openRunWith stores an action together with the run that it is the first to name, so that a repeat opens none.
func (s *Service) openRunWith(ctx context.Context, a *models.Action, command submit) (*models.Action, error) {
	var results []store.Result
	var committed func()
	err := s.store.DB.Write(ctx, func(tx *models.Tx) error {
		tx.LockShared(store.PolicyLock)
		run, err := store.RunByUse(tx, command.policy, a, a.Run)
		if problem, ok := errors.AsType[*api.Problem](err); ok && problem.Code == api.ProblemTooManyRuns {
			command.noRun = problem.Detail
		} else if err != nil {
			return err
		}
		results, committed, err = s.store.ApplyIn(tx, command.request(a, run))
		return err
	})
	if err != nil {
		return nil, err
	}
	committed()
	return results[0].After, nil
}

// submit stores a draft.
type submit struct {
	byCaller
	// policy is the one that the draft was made under, or nil if none could be trusted.
	policy *policy.Policy
	// replaces names a finished action whose repeat key this one takes over, and duplicateOf one that it may repeat.
	replaces, duplicateOf string
	// noRun says why the run that it names could not be opened, or is empty.
	noRun string
}

// request locks the run's steps, so whoever stops the run sees every action before that. run may be nil.
func (c submit) request(a *models.Action, run *models.Run) store.Request {
	request := requestFor("", c)
	request.Draft, request.Tenant, request.Urgent, request.Bytes = a, a.Agent, false, sizeOf(a)
	if a.RepeatKey != "" {
		request.Locks = append(request.Locks, "key of "+a.Agent+" "+a.RepeatKey)
	}
	if run != nil {
		a.RunID, request.Locks = run.ID, append(request.Locks, store.StepsLock(run.ID))
	}
	return request
}

func sizeOf(a *models.Action) int { return len(a.Arguments) + len(a.Reason) }

func (submit) needs(store.State, models.Instant) store.Needs { return store.Needs{Run: true} }

func (c submit) decide(d *decision) error {
	// Under a policy that cannot be trusted nothing runs, and the action must still be stored.
	if tampered := errors.Is(d.PolicyErr, store.ErrPolicyTampered); tampered && c.policy != nil {
		return errPolicyReplaced
	} else if err := d.requirePolicy(c.policy); err != nil && !tampered {
		return err
	}
	if d.Resent != "" && d.Resent != c.replaces {
		return errRepeat
	}
	a := d.Action
	a.ID, a.CreatedAt, a.MovedAt = models.IDOf(models.ActionIDPrefix, d.Now, d.Random), d.Now, d.Now
	a.TaintedBy, a.DuplicateOf, d.Replaces = d.FirstUntrusted, c.duplicateOf, d.Resent
	if d.Run != nil {
		d.Run = new(*d.Run)
		d.Run.Steps++
		d.Run.Profile = a.Profile // The run follows its agent into a new profile.
		a.Step, a.TaintedBy = d.Run.Steps, cmp.Or(a.TaintedBy, d.Run.TaintedBy)
	}
	for _, requester := range []string{a.OnBehalfOf, a.Owner} {
		if strings.Contains(requester, "@") {
			d.showTo(selection.PersonAudience(requester))
		}
	}
	d.Moves = append(d.Moves, store.Move{To: a.Status, Code: a.Code})
	d.record(audit.Became(api.StatusSubmitted), audit.Details{
		Tool: a.Tool, Profile: a.Profile, RunID: a.RunID, Owner: a.Owner, ActionDigest: a.ActionDigest,
		ArgumentNames: draft.ArgumentNames(a.Arguments), Replaces: c.replaces, TaintedBy: a.TaintedBy,
	}, &audit.Payload{Submission: &api.Submission{Tool: a.Tool, Arguments: a.Arguments, Reason: a.Reason, Run: a.Run, OnBehalfOf: a.OnBehalfOf}})
	if c.noRun == "" {
		d.enqueue()
		return nil
	}
	d.actor = audit.System
	d.move(api.StatusDenied, cause{code: api.CodeBudgetExhausted, detail: c.noRun})
	return nil
}
