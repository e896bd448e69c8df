package approvals

import (
	"context"

	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/selection"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

var errNoRun = api.Problemf(api.ProblemNotFound, "There is no such run, or it is not yours to see.")

// RunView is a run as of one moment.
type RunView struct {
	api.Run
	// CanSteer is true if the caller may stop the run and revoke its grants.
	CanSteer bool
	// HiddenSteps counts the steps that the caller may not see.
	HiddenSteps int64
}

// GetRun returns a run that the caller may see. An agent may give its name in place of its id.
func (s *Service) GetRun(ctx context.Context, caller auth.Caller, id string) (*RunView, error) {
	inForce, err := s.Policy(ctx)
	if err != nil {
		inForce = &policy.Policy{} // A run must open, and stop, even while no policy can be trusted.
	}
	now, err := s.db.Now(ctx)
	if err != nil {
		return nil, err
	}
	view := &RunView{}
	err = s.db.Snapshot(ctx, func(db *gorm.DB) error {
		run, err := visibleRun(db, caller, id)
		if err != nil {
			return err
		}
		view.Run = api.Run{
			ID: run.ID, Name: run.Name, Agent: run.Agent, Task: run.Task, Narrowing: run.Narrowing,
			Findings: inForce.Screen("task", run.Task).Findings, Limits: inForce.RunLimits(run.Profile, run.Narrowing.Budget).Budget,
			CreatedAt: run.CreatedAt.Time(), StoppedAt: run.StoppedAt.TimeOrNil(), StoppedBy: run.StoppedBy, StopReason: run.StopReason,
		}
		view.Workspace = inForce.PrivateWorkspace(run.Agent, run.Profile, run.ID)
		view.CanSteer = requireSteering(db, caller, run) == nil
		if view.Used, err = usedBy(db, run, now); err != nil {
			return err
		}
		if caller.Agent == nil {
			var shown int64
			if err := inRun(selection.Visible(db, caller), run.ID).Count(&shown).Error; err != nil {
				return err
			}
			view.HiddenSteps = run.Steps - shown
		}
		view.Budget = left(view.Limits, view.Used)
		if view.Grants, err = s.describeGrants(db, inForce, run, now); err != nil {
			return err
		}
		first, err := firstUntrusted(db, run.Agent, run.ID).One()
		view.Untrusted = first != "" || run.TaintedBy != ""
		return err
	})
	if err != nil {
		return nil, err
	}
	return view, nil
}

// visibleRun shows a run to its agent, to auditors and admins, and to whoever sees one of its actions.
func visibleRun(db *gorm.DB, caller auth.Caller, id string) (run *models.Run, err error) {
	if checkText("run", id, maxName) != nil {
		return nil, errNoRun
	}
	switch {
	case caller.Agent != nil:
		run, err = runNamed(db, caller.Agent.Name, id)
	case selection.SeesEverything(caller):
		run, err = models.Find[models.Run](db.Where("id = ?", id))
	default:
		run, err = models.Find[models.Run](db.Where("id = ? AND EXISTS (?)", id, inRun(selection.Visible(db, caller), id).Select("1")))
	}
	if run == nil && err == nil {
		err = errNoRun
	}
	return run, err
}

// requireSteering is for a caller who sees the run. Seeing it as an auditor is not enough.
func requireSteering(db *gorm.DB, caller auth.Caller, run *models.Run) error {
	if caller.Agent != nil || caller.Require(models.RoleAdmin) == nil {
		return nil
	}
	own, err := models.Find[models.Action](inRun(selection.Admitted(db, caller), run.ID).Select("id"))
	if own == nil && err == nil {
		err = api.Problemf(api.ProblemForbidden, "Only its agent, an admin or a reviewer of one of its actions can do this to a run.")
	}
	return err
}

// inRun repeats the index's condition, which a planner cannot work out from a parameter.
func inRun(actions *gorm.DB, runID string) *gorm.DB {
	return actions.Model(&models.Action{}).Where("run_id = ? AND run_id <> ''", runID)
}
