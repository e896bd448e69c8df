package approvals

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/approvals/internal/selection"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

// maxCompleted is how many of a run's latest successes a refusal lists.
const maxCompleted = 20

// AddBudgets tells described actions what their runs have left, and one that
// was denied for want of budget what its run did get done. Both are as of now.
func (s *Service) AddBudgets(ctx context.Context, caller auth.Caller, actions []api.Action) error {
	if !slices.ContainsFunc(actions, func(a api.Action) bool { return a.RunID != "" }) {
		return nil
	}
	inForce, err := s.Policy(ctx)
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
			if err := addCompleted(inRun(selection.Visible(s.db.Read(ctx), caller), a.RunID), a); err != nil {
				return err
			}
		}
	}
	return nil
}

// budgetOf returns nil for a run without limits.
func (s *Service) budgetOf(ctx context.Context, inForce *policy.Policy, runID string) (*api.Budget, error) {
	run, err := models.Find[models.Run](s.db.Read(ctx).Omit("task").Where("id = ?", runID))
	if run == nil {
		return nil, err
	}
	most := inForce.RunLimits(run.Profile, run.Narrowing.Budget).Budget
	if most.Steps == nil && most.Tokens == nil && most.Cost == nil && most.Seconds == nil && most.Approvals == nil && len(most.Calls) == 0 {
		return nil, nil
	}
	now, err := s.db.Now(ctx)
	if err != nil {
		return nil, err
	}
	used, err := usedBy(s.db.Read(ctx), run, now)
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
	done := lists.Map(a.Completed, func(step api.Step) string { return lists.Clip(cmp.Or(step.Summary, step.Tool), maxName) })
	switch earlier := int(count) - len(done); {
	case count == 0:
		done = []string{"nothing"}
	case earlier > 0:
		done = slices.Insert(done, 0, fmt.Sprintf("%d earlier steps", earlier))
	}
	a.Message += " The run has completed: " + sentence(strings.Join(done, "; "))
	return nil
}
