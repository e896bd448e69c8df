package approvals

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

// maxTask is the longest task text, in characters.
const maxTask = 100_000

// OpenRun starts a run that may narrow the agent's profile. Repeating the request returns the first run, with created false.
func (s *Service) OpenRun(ctx context.Context, caller auth.Caller, request api.RunRequest) (view *RunView, created bool, err error) {
	if caller.Agent == nil {
		return nil, false, api.Problemf(api.ProblemForbidden, "Only an agent can open a run.")
	}
	inForce, err := s.Policy(ctx)
	if err != nil {
		return nil, false, err
	}
	agent := caller.Agent
	if err := checkRunRequest(inForce, agent.Profile, request); err != nil {
		return nil, false, err
	}
	wanted := &models.Run{
		Agent: agent.Name, Profile: agent.Profile, Name: request.Name, Task: request.Task, Narrowing: request.Narrowing,
		RequestDigest: canon.Digest("run request", request),
	}
	var run *models.Run
	err = s.db.Write(ctx, func(tx *models.Tx) (err error) {
		if run, err = findOrOpen(tx, inForce, request.Name, wanted); err != nil {
			return err
		}
		if run.RequestDigest != wanted.RequestDigest {
			return api.Problemf(api.ProblemAlreadyExists, "The run %s has this name, and cannot be changed. Choose another name.", run.ID)
		}
		if created = run == wanted; !created {
			return nil
		}
		return s.audit.Append(tx, audit.Entry{Type: audit.RunOpened, Actor: caller.Actor(), Details: audit.Details{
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
	faults := []error{checkText("name", request.Name, maxName), checkText("task", request.Task, maxTask)}
	for _, pattern := range request.Tools {
		faults = append(faults, checkText("an entry of tools", pattern, maxName))
	}
	if err := cmp.Or(faults...); err != nil {
		return err
	}
	return inForce.CheckNarrowing(profile, request.Narrowing)
}

// joinRun gives a new action the next step of its run, which it opens on first use. It holds the
// run's row until the action is stored, so whoever stops the run sees every action before that.
func (c *change) joinRun(inForce *policy.Policy) (*policy.Refusal, error) {
	a := c.action
	if a.Run == "" {
		return nil, nil
	}
	run, err := runByUse(c.tx, inForce, a, a.Run)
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

// runByUse returns the run of that name of the action's agent, and opens it if need be.
func runByUse(tx *models.Tx, inForce *policy.Policy, a *models.Action, name string) (*models.Run, error) {
	return findOrOpen(tx, inForce, name, &models.Run{
		Agent: a.Agent, Profile: a.Profile, Name: maskOf(a).Text(name), RequestDigest: canon.Digest("run request", api.RunRequest{Name: name}),
	})
}

// findOrOpen returns the agent's run of that name or id, or else stores wanted and returns it.
func findOrOpen(tx *models.Tx, inForce *policy.Policy, name string, wanted *models.Run) (*models.Run, error) {
	if run, err := runNamed(tx.DB, wanted.Agent, name); run != nil || err != nil {
		return run, err
	}
	tx.Lock(canon.Digest("runs of", wanted.Agent))
	if run, err := runNamed(tx.DB, wanted.Agent, name); run != nil || err != nil {
		return run, err
	}
	now, err := tx.Now()
	if err != nil {
		return nil, err
	}
	// Under a policy that cannot be trusted nothing runs, and the action must still be stored.
	if inForce != nil {
		if err := checkRunRate(tx.DB, wanted.Agent, inForce.RunLimits(wanted.Profile, api.Budget{}).RunsPerHour, now); err != nil {
			return nil, err
		}
	}
	wanted.ID, wanted.CreatedAt = models.NewID(models.RunIDPrefix, now), now
	wanted.Name, wanted.NameDigest = cmp.Or(wanted.Name, wanted.ID), nameDigest(wanted.Agent, cmp.Or(name, wanted.ID))
	return wanted, tx.Create(wanted).Error
}

func checkRunRate(db *gorm.DB, agent string, perHour int, now models.Instant) error {
	if perHour == 0 {
		return nil
	}
	last, err := models.Find[models.Run](db.Select("created_at").
		Where("agent = ? AND created_at > ?", agent, now.Add(-time.Hour)).Order("created_at DESC").Offset(perHour - 1))
	if last == nil {
		return err
	}
	wait := last.CreatedAt.Add(time.Hour).Sub(now).Truncate(time.Second) + time.Second
	return &api.Problem{
		Code: api.ProblemTooManyRuns, RetryAfter: wait,
		Detail: fmt.Sprintf("The agent has reached its limit of runs opened in an hour (%d). It can open another in %s.", perHour, wait),
	}
}

func runNamed(db *gorm.DB, agent, name string) (*models.Run, error) {
	if name == "" {
		return nil, nil
	}
	return models.Find[models.Run](db.Where("agent = ? AND (id = ? OR name_digest = ?)", agent, name, nameDigest(agent, name)))
}

func nameDigest(agent, name string) string { return canon.Digest("run name", []string{agent, name}) }
