package approvals

import (
	"github.com/twokey/twokey/approvals/internal/grants"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/policy"
)

// budgetLocks names the lock under which a run's calls and approvals are counted, if they are
// limited, so that concurrent actions cannot slip under a limit together. Steps are numbered at submission.
func (f finding) budgetLocks() []string {
	if _, limited := f.limits.Calls[f.seen.Tool]; f.run == nil || f.seen.Reviewed() || (!limited && f.limits.Approvals == nil) {
		return nil
	}
	return []string{f.run.ID}
}

// overBudget returns why the run cannot afford the action, or nil.
func (c *change) overBudget(f finding) (*policy.Refusal, error) {
	a, run, most := c.action, f.run, f.limits
	if refusal := grants.SpentBudget(run, most, a.Step, a.CreatedAt); refusal != nil {
		return refusal, nil
	}
	calls, limited := most.Calls[a.Tool]
	if !limited {
		return nil, nil
	}
	used, err := store.UsedBy(c.tx.DB, run, c.now)
	if err != nil || used.Calls[a.Tool] < calls {
		return nil, err
	}
	return grants.Exhausted("calls of "+a.Tool, calls), nil
}

// outOfApprovals returns why the run may not ask people again, or nil.
func (c *change) outOfApprovals(f finding) (*policy.Refusal, error) {
	most := f.limits.Approvals
	if f.run == nil || most == nil {
		return nil, nil
	}
	used, err := store.UsedBy(c.tx.DB, f.run, c.now)
	if err != nil || *used.Approvals < *most {
		return nil, err
	}
	return grants.Exhausted("approval requests", *most), nil
}
