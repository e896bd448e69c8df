package approvals

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"time"

	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

const (
	micros = 1e6
	// maxUsage keeps a total, in millionths, inside an int64.
	maxUsage = 1e12
)

// unspent lists the statuses in which an action has had no effect, and never will.
var unspent = []api.Status{api.StatusDenied, api.StatusRejected, api.StatusExpired, api.StatusCancelled, api.StatusStale}

// ReportUsage records what the run's model has consumed. A total never goes down, so reports may repeat or come out of order.
func (s *Service) ReportUsage(ctx context.Context, caller auth.Caller, id string, usage api.Usage) (*RunView, error) {
	switch {
	case caller.Agent == nil:
		return nil, api.Problemf(api.ProblemForbidden, "Only its agent can report a run's usage.")
	case usage.Tokens < 0 || usage.Tokens > maxUsage || !(usage.Cost >= 0 && usage.Cost <= maxUsage):
		return nil, api.Problemf(api.ProblemInvalidRequest, "tokens and cost are the run's totals so far, each from 0 to %.0f.", maxUsage)
	}
	return s.steer(ctx, caller, id, func(tx *models.Tx, run *models.Run) error {
		cost := int64(math.Round(usage.Cost * micros))
		if usage.Tokens <= run.Tokens && cost <= run.CostMicros {
			return nil
		}
		run.Tokens, run.CostMicros = max(run.Tokens, usage.Tokens), max(run.CostMicros, cost)
		return s.saveRun(tx, run, audit.Entry{Type: audit.RunUsage, Actor: caller.Actor(), Details: audit.Details{Usage: usage}})
	})
}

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
	if refusal := spentBudget(run, most, a.Step, a.CreatedAt); refusal != nil {
		return refusal, nil
	}
	calls, limited := most.Calls[a.Tool]
	if !limited {
		return nil, nil
	}
	used, err := usedBy(c.tx.DB, run, c.now)
	if err != nil || used.Calls[a.Tool] < calls {
		return nil, err
	}
	return exhausted("calls of "+a.Tool, calls), nil
}

// spentBudget returns why the run can afford no step of that number at that time, whatever its tool, or nil.
func spentBudget(run *models.Run, most policy.RunLimits, step int64, at models.Instant) *policy.Refusal {
	switch {
	case most.Steps != nil && step > *most.Steps:
		return exhausted("steps", *most.Steps)
	case most.Tokens != nil && run.Tokens >= *most.Tokens:
		return exhausted("tokens", *most.Tokens)
	case most.Cost != nil && float64(run.CostMicros) >= math.Round(*most.Cost*micros):
		return exhausted("cost", *most.Cost)
	case most.Seconds != nil && at.Sub(run.CreatedAt).Seconds() >= float64(*most.Seconds):
		return exhausted("time", time.Duration(*most.Seconds)*time.Second)
	}
	return nil
}

// outOfApprovals returns why the run may not ask people again, or nil.
func (c *change) outOfApprovals(f finding) (*policy.Refusal, error) {
	most := f.limits.Approvals
	if f.run == nil || most == nil {
		return nil, nil
	}
	used, err := usedBy(c.tx.DB, f.run, c.now)
	if err != nil || *used.Approvals < *most {
		return nil, err
	}
	return exhausted("approval requests", *most), nil
}

func exhausted[Limit int64 | float64 | time.Duration](name string, limit Limit) *policy.Refusal {
	return &policy.Refusal{Code: api.CodeBudgetExhausted, Reason: fmt.Sprintf("The run has used up its budget for %s, which is %v.", name, limit)}
}

func usedBy(db *gorm.DB, run *models.Run, now models.Instant) (api.Budget, error) {
	var rows []struct {
		Tool          string
		Calls, Parked int64
	}
	err := inRun(db, run.ID).Where("authorized_at <> 0").Group("tool").
		Select("tool, COUNT(*) FILTER (WHERE status NOT IN ?) AS calls, COUNT(*) FILTER (WHERE parked_at <> 0) AS parked", unspent).Scan(&rows).Error
	used := api.Budget{
		Steps: &run.Steps, Tokens: &run.Tokens, Cost: new(float64(run.CostMicros) / micros), Calls: map[string]int64{},
		Seconds: new(int64(cmp.Or(run.StoppedAt, now).Sub(run.CreatedAt).Seconds())), Approvals: new(int64(0)),
	}
	for _, row := range rows {
		if *used.Approvals += row.Parked; row.Calls > 0 {
			used.Calls[row.Tool] = row.Calls
		}
	}
	return used, err
}

func left(limits, used api.Budget) api.Budget {
	rest := api.Budget{
		Steps: minus(limits.Steps, used.Steps), Tokens: minus(limits.Tokens, used.Tokens), Cost: minus(limits.Cost, used.Cost),
		Seconds: minus(limits.Seconds, used.Seconds), Approvals: minus(limits.Approvals, used.Approvals), Calls: map[string]int64{},
	}
	if rest.Cost != nil {
		*rest.Cost = math.Round(*rest.Cost*micros) / micros
	}
	for tool, most := range limits.Calls {
		rest.Calls[tool] = max(most-used.Calls[tool], 0)
	}
	return rest
}

func minus[Number int64 | float64](limit, used *Number) *Number {
	if limit == nil {
		return nil
	}
	return new(max(*limit-*used, 0))
}
