// Package runs opens, shows and stops an agent's runs, with their budgets, grants and tools.
package runs

import (
	"cmp"
	"context"
	"strings"

	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals"
	"github.com/twokey/twokey/approvals/internal/grants"
	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/approvals/internal/selection"
	"github.com/twokey/twokey/approvals/internal/words"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

// Service manages runs.
type Service struct {
	store   *store.Store
	actions *approvals.Service
}

// New returns the service of a deployment.
func New(stored *store.Store, actions *approvals.Service) *Service {
	return &Service{store: stored, actions: actions}
}

// maxTask is the longest task text, in characters.
const maxTask = 100_000

// OpenRun starts a run that may narrow the agent's profile. Repeating the request returns the first run, with created false.
func (s *Service) OpenRun(ctx context.Context, caller auth.Caller, request api.RunRequest) (view *RunView, created bool, err error) {
	if caller.Agent == nil {
		return nil, false, api.Problemf(api.ProblemForbidden, "Only an agent can open a run.")
	}
	inForce, err := s.store.Policy(ctx)
	if err != nil {
		return nil, false, err
	}
	agent := caller.Agent
	if err := checkRunRequest(inForce, agent.Profile, request); err != nil {
		return nil, false, err
	}
	wanted := &models.Run{
		Agent: agent.Name, Identity: caller.Token.Identity, Profile: agent.Profile, Name: request.Name, Task: request.Task, Narrowing: request.Narrowing,
		RequestDigest: canon.Digest("run request", request),
	}
	var run *models.Run
	err = s.store.DB.Write(ctx, func(tx *models.Tx) (err error) {
		if run, err = store.FindOrOpenRun(tx, inForce, request.Name, wanted); err != nil {
			return err
		}
		if run.RequestDigest != wanted.RequestDigest {
			return api.Problemf(api.ProblemAlreadyExists, "The run %s has this name, and cannot be changed. Choose another name.", run.ID)
		}
		if created = run == wanted; !created {
			return nil
		}
		return s.store.Audit.Append(tx, audit.Entry{Type: audit.RunOpened, Actor: caller.Actor(), Details: audit.Details{
			RunID: run.ID, Profile: run.Profile, Narrowing: run.Narrowing, Findings: inForce.Screen("task", run.Task).Findings,
		}})
	})
	if err != nil {
		return nil, false, err
	}
	view, err = s.GetRun(ctx, caller, run.ID)
	return view, created, err
}

func checkRunRequest(inForce *policy.Policy, profile string, request api.RunRequest) error {
	faults := []error{words.CheckText("name", request.Name, words.MaxName), words.CheckText("task", request.Task, maxTask)}
	for _, pattern := range request.Tools {
		faults = append(faults, words.CheckText("an entry of tools", pattern, words.MaxName))
	}
	if err := cmp.Or(faults...); err != nil {
		return err
	}
	return inForce.CheckNarrowing(profile, request.Narrowing)
}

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
	inForce, err := s.store.Policy(ctx)
	if err != nil {
		inForce = &policy.Policy{} // A run must open, and stop, even while no policy can be trusted.
	}
	now, err := s.store.DB.Now(ctx)
	if err != nil {
		return nil, err
	}
	view := &RunView{}
	err = s.store.DB.Snapshot(ctx, func(db *gorm.DB) error {
		run, err := store.VisibleRun(db, caller, id)
		if err != nil {
			return err
		}
		view.Run = api.Run{
			ID: run.ID, Name: run.Name, Agent: run.Agent, Task: run.Task, Narrowing: run.Narrowing,
			Findings: inForce.Screen("task", run.Task).Findings, Limits: inForce.RunLimits(run.Profile, run.Narrowing.Budget).Budget,
			CreatedAt: run.CreatedAt.Time(), StoppedAt: run.StoppedAt.TimeOrNil(), StoppedBy: run.StoppedBy, StopReason: run.StopReason,
		}
		view.Workspace = inForce.PrivateWorkspace(run.Agent, run.Profile, run.ID)
		view.CanSteer = store.RequireSteering(db, caller, run) == nil
		if view.Used, err = store.UsedBy(db, run, now); err != nil {
			return err
		}
		if caller.Agent == nil {
			var shown int64
			if err := store.InRun(selection.Visible(db, caller), run.ID).Count(&shown).Error; err != nil {
				return err
			}
			view.HiddenSteps = run.Steps - shown
		}
		view.Budget = left(view.Limits, view.Used)
		if view.Grants, err = s.describeGrants(db, inForce, run, now); err != nil {
			return err
		}
		first, err := store.FirstUntrusted(db, run)
		view.Untrusted = first != "" || run.TaintedBy != ""
		return err
	})
	if err != nil {
		return nil, err
	}
	return view, nil
}

// StopRun cancels what the run has waiting, and refuses what follows. Once it
// returns, no call of the run starts. One that is under way ends as it will.
func (s *Service) StopRun(ctx context.Context, caller auth.Caller, id string, stop api.Stop) (*RunView, error) {
	if err := words.CheckText("reason", stop.Reason, words.MaxComment); err != nil {
		return nil, err
	}
	committed := func() {}
	err := s.withRun(ctx, caller, id, func(tx *models.Tx, run *models.Run) (err error) {
		if run.StoppedAt != 0 {
			return nil
		}
		var open []string
		err = store.InRun(tx.DB, run.ID).Where("status IN ('submitted', 'pending', 'approved', 'running')").Pluck("id", &open).Error
		if err != nil {
			return err
		}
		if run.StoppedAt, err = tx.Now(); err != nil {
			return err
		}
		run.StoppedBy, run.StopReason, run.ErasedAt = caller.Name(), strings.TrimSpace(stop.Reason), 0
		if committed, err = s.actions.CancelWaiting(tx, caller, run, open); err != nil {
			return err
		}
		return s.store.SaveRun(tx, run, audit.Entry{Type: audit.RunStopped, Actor: caller.Actor(), Details: audit.Details{Via: caller.Via}})
	})
	if err != nil {
		return nil, err
	}
	committed()
	return s.GetRun(ctx, caller, id)
}

// steer runs fn on the locked row of a run that the caller may steer, and returns the run as it then is.
func (s *Service) steer(ctx context.Context, caller auth.Caller, id string, fn func(*models.Tx, *models.Run) error) (*RunView, error) {
	if err := s.withRun(ctx, caller, id, fn); err != nil {
		return nil, err
	}
	return s.GetRun(ctx, caller, id)
}

// withRun is the transaction of steer.
func (s *Service) withRun(ctx context.Context, caller auth.Caller, id string, fn func(*models.Tx, *models.Run) error) error {
	return s.store.DB.Write(ctx, func(tx *models.Tx) error {
		run, err := store.VisibleRun(tx.DB, caller, id)
		if err != nil {
			return err
		}
		if err := store.RequireSteering(tx.DB, caller, run); err != nil {
			return err
		}
		if run, err = store.LockRun(tx, run.ID); err != nil {
			return err
		}
		return fn(tx, run)
	})
}

// Expose must succeed before an agent's finished action is shown in a run that may not be its own, as after a
// reconnect. If the output is untrusted, that run has then read it too. The runs are as for SubmitOrJoin.
func (s *Service) Expose(ctx context.Context, a *models.Action, run, spareRun string) error {
	if a.Source == "" || !a.Status.Done() {
		return nil
	}
	inForce, err := s.store.Policy(ctx)
	if err != nil {
		return err
	}
	name := store.RunOrSpare(inForce, a.Profile, run, spareRun)
	if err := words.CheckText("run", name, words.MaxName); err != nil || name == "" || name == a.Run {
		return err
	}
	return s.store.DB.Write(ctx, func(tx *models.Tx) error {
		reader, err := store.RunByUse(tx, inForce, a, name)
		if err != nil {
			return err
		}
		tainted := tx.Exec("UPDATE runs SET tainted_by = ? WHERE id = ? AND tainted_by = ''", a.ID, reader.ID)
		if tainted.RowsAffected == 0 {
			return tainted.Error
		}
		return s.store.Audit.Append(tx, audit.Entry{Type: audit.RunTainted, Actor: audit.System, Details: audit.Details{RunID: reader.ID, TaintedBy: a.ID}})
	})
}

// RevokeGrant ends a grant. Once it returns, no call starts on that grant.
func (s *Service) RevokeGrant(ctx context.Context, caller auth.Caller, runID, grantID string) (*RunView, error) {
	return s.steer(ctx, caller, runID, func(tx *models.Tx, run *models.Run) error {
		found, err := s.store.RevokeGrants(tx, caller.Actor(), run.ID, func(g grants.Given) bool { return g.ID == grantID })
		if err == nil && !found {
			err = api.Problemf(api.ProblemNotFound, "The run has no such grant.")
		}
		return err
	})
}

func (s *Service) describeGrants(db *gorm.DB, inForce *policy.Policy, run *models.Run, now models.Instant) ([]api.Grant, error) {
	given, err := s.store.Grants(db, run.ID)
	return lists.Map(given, func(g grants.Given) api.Grant {
		expires, _ := g.LifeUnder(inForce, run, now)
		ended := g.Ending(inForce, run, now)
		grant := api.Grant{
			ID: g.ID, Scope: g.Scope, Tool: g.Tool, Action: g.ActionID, GrantedBy: g.Giver.Email, Uses: g.Uses,
			Active: ended == "", Ended: ended, ExpiresAt: expires.Time(),
		}
		if g.EndedBecause == "" {
			grant.RevokedAt = g.RevokedAt.TimeOrNil()
		}
		return grant
	}), err
}
