package approvals

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/digest"
	"github.com/twokey/twokey/approvals/internal/draft"
	"github.com/twokey/twokey/approvals/internal/selection"
	"github.com/twokey/twokey/approvals/internal/words"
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
		a, err := draft.Action(caller, submission, how, command.policy)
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
		run, err := s.store.FindRun(ctx, a.Origin(), a.Run)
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
	request.Draft, request.Replaces, request.Tenant, request.Bytes = a, c.replaces, a.Agent, sizeOf(a)
	if a.RepeatKey != "" {
		request.Locks = append(request.Locks, "key of "+a.Origin().String()+" "+a.RepeatKey)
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
	d.nameDraft()
	a.TaintedBy, a.DuplicateOf = d.FirstUntrusted, c.duplicateOf
	if d.Run != nil {
		d.Run = new(*d.Run)
		d.Run.Steps++
		d.Run.Profile = a.Profile // The run follows its agent into a new profile.
		a.Step, a.TaintedBy = d.Run.Steps, cmp.Or(a.TaintedBy, d.Run.TaintedBy)
	}
	d.recordSubmission(audit.Details{Replaces: c.replaces, Issuer: c.caller.Token.Issuer, Client: c.caller.Token.Client})
	if c.noRun == "" {
		d.enqueue()
		return nil
	}
	d.actor = audit.System
	d.move(api.StatusDenied, cause{code: api.CodeBudgetExhausted, detail: c.noRun})
	return nil
}

func (d *decision) nameDraft() {
	d.Action.ID, d.Action.CreatedAt, d.Action.MovedAt = models.IDOf(models.ActionIDPrefix, d.Now, d.Random), d.Now, d.Now
}

// recordSubmission writes an action's first event, and lets those see it who asked for it.
func (d *decision) recordSubmission(details audit.Details) {
	a := d.Action
	for _, requester := range []string{a.OnBehalfOf, a.Owner} {
		if strings.Contains(requester, "@") {
			d.showTo(selection.PersonAudience(requester))
		}
	}
	d.Moves = append(d.Moves, store.Move{To: a.Status, Code: a.Code})
	details.Tool, details.Profile, details.RunID, details.Owner, details.ActionDigest = a.Tool, a.Profile, a.RunID, a.Owner, a.ActionDigest
	details.ArgumentNames, details.TaintedBy, details.Identity = draft.ArgumentNames(a.Arguments), a.TaintedBy, a.Identity
	d.record(audit.Became(api.StatusSubmitted), details, &audit.Payload{
		Submission: &api.Submission{Tool: a.Tool, Arguments: a.Arguments, Reason: a.Reason, Run: a.Run, OnBehalfOf: a.OnBehalfOf},
		Aliases:    a.IdentityAliases,
	})
}

// precedents is what came before a call. What has not been looked for yet is empty.
type precedents struct {
	// resent is the action that has the call's repeat key, and resentRead is true if that one is a read that can be made afresh.
	resent     *models.Action
	resentRead bool
	// Each of these is an action's id: the same write, whose target has been written since; an action on
	// the same target whose outcome was unknown; and the agent's identical call, which is open or has just succeeded.
	overwritten, unknown, identical string
	// once is true if the tool moves money or cannot be undone, and is not repeatable.
	once bool
}

// repeat is what to make of a call. The zero repeat is a call like any other.
type repeat struct {
	// same is true if the call is the resent action, and no new one.
	same bool
	// duplicateOf names the action that a new one may repeat, so that it must be reviewed.
	duplicateOf, reason string
}

// judgeRepeat is the one rule for repeats, however the call came. The first case that applies decides.
// It is asked when a repeat key is found taken, and again at each check, which knows the action's targets.
func judgeRepeat(a *models.Action, past precedents) repeat {
	switch {
	case past.resent != nil && !mayBeLaterCall(past.resent):
		return repeat{same: true}
	case past.resent != nil && past.resentRead:
		return repeat{}
	case past.resent != nil && past.overwritten == "":
		return repeat{same: true}
	case past.overwritten != "" && !a.Reviewed():
		return repeat{duplicateOf: past.overwritten, reason: words.RepeatsOverwritten}
	case past.unknown != "":
		return repeat{duplicateOf: past.unknown, reason: words.RepeatsUnknown}
	case past.identical != "" && mustNotRepeat(a, past.once):
		return repeat{duplicateOf: past.identical, reason: words.RepeatsIdentical}
	}
	return repeat{}
}

// mayBeLaterCall reports whether a call with the action's repeat key may be no resend: models
// reuse ids, and an MCP client may never collect a result. Only a key names one call for sure.
func mayBeLaterCall(first *models.Action) bool {
	return !strings.HasPrefix(first.RepeatKey, digest.ByHeader) && hasResult(first)
}

// hasResult is false of an unknown outcome, which is no answer.
func hasResult(a *models.Action) bool { return a.Status.Done() && a.Status != api.StatusUnknown }

// mustNotRepeat is false once people have been asked, and for a caller who says with a key of its own that the call is meant.
func mustNotRepeat(a *models.Action, once bool) bool {
	key, keyed := strings.CutPrefix(a.RepeatKey, digest.ByHeader)
	return once && !a.Reviewed() && (!keyed || strings.HasPrefix(key, api.AutoKeyPrefix))
}

// findResent returns the precedents of a submission whose repeat key may be taken. inForce may be nil.
func (s *Service) findResent(ctx context.Context, a *models.Action, inForce *policy.Policy) (past precedents, err error) {
	first, err := s.store.WithRepeatKey(ctx, a.Origin(), a.RepeatKey)
	past.resent = first
	switch {
	case first == nil:
		return past, err
	case strings.HasPrefix(first.RepeatKey, digest.ByHeader) && first.RequestDigest != a.RequestDigest:
		return past, api.Problemf(api.ProblemIdempotencyConflict, "This Idempotency-Key was used for %s, which had another body.", first.ID)
	case !mayBeLaterCall(first):
		return past, nil
	case first.AuthorizedAt != 0:
		past.resentRead = len(first.Terms.Claims) == 0
	case inForce != nil:
		past.resentRead = inForce.OnlyReads(first.Tool)
	}
	if past.resentRead {
		// Calling again is a way to collect what people approved.
		past.resentRead = !strings.HasPrefix(first.RepeatKey, digest.ByJoin) || !first.Reviewed()
		return past, nil
	}
	overwritten, err := s.store.Overwritten(ctx, first)
	if overwritten {
		past.overwritten = first.ID
	}
	return past, err
}

// precedents returns those of an action that is being checked.
func (d *decision) precedents(once bool) precedents {
	past := precedents{overwritten: d.Action.DuplicateOf, unknown: d.Unknown, identical: d.Identical, once: once}
	for _, claim := range d.Claims {
		past.unknown = cmp.Or(claim.DuplicateOf, past.unknown) // It waited behind that one.
	}
	return past
}

// Collect notes that the agent is being given a finished action's result, so the same call is a new action from now on.
// An unknown outcome is no result: a repeat keeps joining it until it is settled.
func (s *Service) Collect(ctx context.Context, caller auth.Caller, id string) error {
	_, err := s.apply(ctx, id, collect{byCaller{caller}})
	return err
}

type collect struct{ byCaller }

func (c collect) decide(d *decision) error {
	a := d.Action
	if c.caller.Origin() != a.Origin() {
		return store.ErrNotFound
	}
	if strings.HasPrefix(a.RepeatKey, digest.ByJoin) && hasResult(a) {
		a.RepeatKey = ""
		d.record(audit.Collected, audit.Details{}, nil)
	}
	return nil
}
