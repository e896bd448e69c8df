package runs

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/grants"
	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/approvals/internal/selection"
	"github.com/twokey/twokey/approvals/internal/words"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

// maxUsage keeps a total, in millionths, inside an int64.
const maxUsage = 1e12

// ReportUsage records what the run's model has consumed. A total never goes down, so reports may repeat or come out of order.
func (s *Service) ReportUsage(ctx context.Context, caller auth.Caller, id string, usage api.Usage) (*RunView, error) {
	switch {
	case caller.Agent == nil:
		return nil, api.Problemf(api.ProblemForbidden, "Only its agent can report a run's usage.")
	case usage.Tokens < 0 || usage.Tokens > maxUsage || !(usage.Cost >= 0 && usage.Cost <= maxUsage):
		return nil, api.Problemf(api.ProblemInvalidRequest, "tokens and cost are the run's totals so far, each from 0 to %.0f.", maxUsage)
	}
	return s.steer(ctx, caller, id, func(tx *models.Tx, run *models.Run) error {
		cost := int64(math.Round(usage.Cost * grants.Micros))
		if usage.Tokens <= run.Tokens && cost <= run.CostMicros {
			return nil
		}
		run.Tokens, run.CostMicros = max(run.Tokens, usage.Tokens), max(run.CostMicros, cost)
		return s.store.SaveRun(tx, run, audit.Entry{Type: audit.RunUsage, Actor: caller.Actor(), Details: audit.Details{Usage: usage}})
	})
}

func left(limits, used api.Budget) api.Budget {
	rest := api.Budget{
		Steps: minus(limits.Steps, used.Steps), Tokens: minus(limits.Tokens, used.Tokens), Cost: minus(limits.Cost, used.Cost),
		Seconds: minus(limits.Seconds, used.Seconds), Approvals: minus(limits.Approvals, used.Approvals), Calls: map[string]int64{},
	}
	if rest.Cost != nil {
		*rest.Cost = math.Round(*rest.Cost*grants.Micros) / grants.Micros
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

// maxCompleted is how many of a run's latest successes a refusal lists.
const maxCompleted = 20

// AddBudgets tells described actions what their runs have left, and one that
// was denied for want of budget what its run did get done. Both are as of now.
func (s *Service) AddBudgets(ctx context.Context, caller auth.Caller, actions []api.Action) error {
	if !slices.ContainsFunc(actions, func(a api.Action) bool { return a.RunID != "" }) {
		return nil
	}
	inForce, err := s.store.Policy(ctx)
	if err != nil {
		return err
	}
	budgets := map[string]*api.Budget{"": nil}
	for i := range actions {
		a := &actions[i]
		if _, known := budgets[a.RunID]; !known {
			if budgets[a.RunID], err = s.budgetOf(ctx, inForce, a.RunID); err != nil {
				return err
			}
		}
		if a.Budget = budgets[a.RunID]; a.Code == api.CodeBudgetExhausted && a.RunID != "" {
			if err := addCompleted(store.InRun(selection.Visible(s.store.DB.Read(ctx), caller), a.RunID), a); err != nil {
				return err
			}
		}
	}
	return nil
}

// budgetOf returns nil for a run without limits.
func (s *Service) budgetOf(ctx context.Context, inForce *policy.Policy, runID string) (*api.Budget, error) {
	run, err := models.Find[models.Run](s.store.DB.Read(ctx).Omit("task").Where("id = ?", runID))
	if run == nil {
		return nil, err
	}
	most := inForce.RunLimits(run.Profile, run.Narrowing.Budget).Budget
	if most.Steps == nil && most.Tokens == nil && most.Cost == nil && most.Seconds == nil && most.Approvals == nil && len(most.Calls) == 0 {
		return nil, nil
	}
	now, err := s.store.DB.Now(ctx)
	if err != nil {
		return nil, err
	}
	used, err := store.UsedBy(s.store.DB.Read(ctx), run, now)
	return new(left(most, used)), err
}

func addCompleted(ofRun *gorm.DB, a *api.Action) error {
	var count int64
	a.Completed = []api.Step{}
	err := ofRun.Where("status = ?", api.StatusSucceeded).Count(&count).
		Select("id, tool, summary").Order("id DESC").Limit(maxCompleted).Scan(&a.Completed).Error
	if err != nil {
		return err
	}
	slices.Reverse(a.Completed)
	done := lists.Map(a.Completed, func(step api.Step) string { return lists.Clip(cmp.Or(step.Summary, step.Tool), words.MaxName) })
	switch earlier := int(count) - len(done); {
	case count == 0:
		done = []string{"nothing"}
	case earlier > 0:
		done = slices.Insert(done, 0, fmt.Sprintf("%d earlier steps", earlier))
	}
	a.Message += " The run has completed: " + words.Sentence(strings.Join(done, "; "))
	return nil
}
