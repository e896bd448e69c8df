package approvals

import (
	"errors"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/policy"
)

// joinRun gives a new action the next step of its run, which it opens on first use. It holds the
// run's row until the action is stored, so whoever stops the run sees every action before that.
func (c *change) joinRun(inForce *policy.Policy) (*policy.Refusal, error) {
	a := c.action
	if a.Run == "" {
		return nil, nil
	}
	run, err := store.RunByUse(c.tx, inForce, a, a.Run)
	if problem, ok := errors.AsType[*api.Problem](err); ok && problem.Code == api.ProblemTooManyRuns {
		return &policy.Refusal{Code: api.CodeBudgetExhausted, Reason: problem.Detail}, nil
	}
	if err != nil {
		return nil, err
	}
	a.RunID, a.TaintedBy = run.ID, run.TaintedBy
	// The run follows its agent into a new profile.
	return nil, c.tx.Raw("UPDATE runs SET steps = steps + 1, profile = ? WHERE id = ? RETURNING steps", a.Profile, run.ID).Scan(&a.Step).Error
}
