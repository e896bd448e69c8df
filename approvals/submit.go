package approvals

import (
	"cmp"
	"context"
	"errors"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/masking"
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
	return s.submit(ctx, caller, submission, arrival{idempotencyKey: idempotencyKey})
}

func (s *Service) submit(ctx context.Context, caller auth.Caller, submission api.Submission, how arrival) (*models.Action, bool, error) {
	if caller.Agent == nil {
		return nil, false, api.Problemf(api.ProblemForbidden, "Only an agent can submit an action.")
	}
	ctx = store.AsAgent(ctx, store.NameHash(caller.Agent.Name))
	inForce, err := s.store.Policy(ctx)
	if err != nil && !errors.Is(err, store.ErrPolicyTampered) {
		return nil, false, err
	}
	// replaces names a finished action whose repeat key this one takes over.
	var replaces, duplicateOf string
	for {
		action, err := draft(caller.Agent, submission, how, inForce)
		if err != nil {
			return nil, false, err
		}
		action.DuplicateOf = duplicateOf
		if err := s.withinLimit(ctx, action, replaces, func() error { return s.save(ctx, caller, action, replaces, inForce) }); err == nil {
			return action, true, nil
		} else if !errors.Is(err, errRepeat) {
			return nil, false, err
		}
		past, err := findResent(s.store.DB.Read(ctx), action, inForce)
		if err != nil {
			return nil, false, err
		}
		if past.resent == nil {
			continue
		}
		verdict := judgeRepeat(action, past)
		if verdict.same {
			return past.resent, false, nil
		}
		replaces, duplicateOf = past.resent.ID, verdict.duplicateOf
	}
}

func (s *Service) save(ctx context.Context, caller auth.Caller, action *models.Action, replaces string, inForce *policy.Policy) error {
	c := &change{Service: s, actor: audit.System, action: action}
	err := s.store.DB.Write(ctx, func(tx *models.Tx) error {
		c.tx = tx
		refusal, err := c.joinRun(inForce)
		if err != nil {
			return err
		}
		if err := c.insert(caller, replaces); err != nil || refusal == nil {
			return err
		}
		return c.apply(func(c *change) error {
			return c.move(api.StatusDenied, cause{code: refusal.Code, detail: refusal.Reason})
		})
	})
	if err == nil {
		c.committed()
		s.store.Queue.Enqueue(store.JobFor(action.Errand()))
	}
	return err
}

// errRepeat rolls back the step that a repeated submission took from its run.
var errRepeat = errors.New("the repeat key is taken")

func (c *change) insert(caller auth.Caller, replaces string) (err error) {
	a := c.action
	if replaces != "" {
		c.tx.Queue("UPDATE actions SET repeat_key = '' WHERE id = ?", replaces)
	}
	untrusted := store.FirstUntrusted(c.tx.DB, a.Agent, a.RunID)
	if c.now, err = c.tx.Now(); err != nil {
		return err
	}
	a.ID, a.CreatedAt, a.DueAt = models.NewID(models.ActionIDPrefix, c.now), c.now, c.now.Add(store.RedeliverAfter)
	a.SearchText, c.id = searchText(a), a.ID
	c.noteMove("")
	first, err := untrusted.One()
	if err != nil {
		return err
	}
	a.TaintedBy = cmp.Or(first, a.TaintedBy)
	if inserted, err := c.tx.InsertAction(a); !inserted {
		return cmp.Or(err, errRepeat)
	}
	admit(c.tx, a.ID, requesterAudiences(a)...)
	return c.store.Audit.Append(c.tx, audit.Entry{
		Type: audit.Became(api.StatusSubmitted), Actor: caller.Actor(), ActionID: a.ID,
		Details: audit.Details{
			Status: a.Status, Revision: a.Revision, Tool: a.Tool, Profile: a.Profile, RunID: a.RunID,
			ActionDigest: a.ActionDigest, ArgumentNames: argumentNames(a.Arguments), Replaces: replaces, Owner: a.Owner, TaintedBy: a.TaintedBy,
		},
		Payload: masking.Payload(masking.Of(a), &audit.Payload{Submission: &api.Submission{
			Tool: a.Tool, Arguments: a.Arguments, Reason: a.Reason, Run: a.Run, OnBehalfOf: a.OnBehalfOf,
		}}),
	})
}

// LimitOpenActions replaces DefaultMaxOpen. Call it before the service is shared.
func (s *Service) LimitOpenActions(most int) { s.limits.SetMaxOpen(most) }

// withinLimit calls save, unless one of the agent's limits refuses the action. A repeat is errRepeat even then,
// unless it is known to be a new action that replaces the first.
func (s *Service) withinLimit(ctx context.Context, action *models.Action, replaces string, save func() error) error {
	admitted := false
	err := s.limits.Within(ctx, action, func() error {
		admitted = true
		return save()
	})
	if !admitted && api.ProblemCodeOf(err) != "" && action.RepeatKey != "" {
		switch first, err := original(s.store.DB.Read(ctx), action); {
		case err != nil:
			return err
		case first != nil && first.ID != replaces:
			return errRepeat
		}
	}
	return err
}
