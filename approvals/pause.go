package approvals

import (
	"context"
	"slices"
	"strings"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/audit"
	"github.com/twokey/twokey/internal/auth"
	"github.com/twokey/twokey/models"
)

// MaxPauseReason is the most characters in the reason for a pause.
const MaxPauseReason = 200

// Pause stops one agent, one tool or everything. Once it returns, no call that it covers is
// cleared to start; one that was cleared before is not interrupted. Pausing again replaces the reason.
func (s *Service) Pause(ctx context.Context, by auth.Caller, scope models.PauseScope, name, reason string) error {
	if err := by.Require(models.RoleAdmin); err != nil {
		return err
	}
	pause := models.Pause{Scope: scope, Name: name, Reason: strings.TrimSpace(reason), PausedBy: by.Name()}
	if pause.Reason == "" {
		return api.Problemf(api.ProblemInvalidRequest, "A pause needs a reason, which reviewers and agents will read.")
	}
	if err := checkText("The reason", pause.Reason, MaxPauseReason); err != nil {
		return err
	}
	return s.db.Write(ctx, func(tx *models.Tx) (err error) {
		tx.Lock(policyLock)
		if err := s.requirePausable(tx, pause); err != nil {
			return err
		}
		if pause.PausedAt, err = tx.Now(); err != nil {
			return err
		}
		if err := tx.Clauses(clause.OnConflict{UpdateAll: true}).Create(&pause).Error; err != nil {
			return err
		}
		return s.audit.Append(tx, audit.Entry{
			Type: audit.Paused, Actor: by.Actor(),
			Details: audit.Details{Subject: pauseSubject(scope, name)}, Payload: &audit.Payload{Text: pause.Reason},
		})
	})
}

// requirePausable refuses a name that nothing has, since a misspelt pause would seem to protect.
func (s *Service) requirePausable(tx *models.Tx, pause models.Pause) error {
	switch {
	case pause.Scope == models.PauseEverything && pause.Name == "":
		return nil
	case pause.Scope == models.PauseAgent:
		agent, err := models.Find[models.Agent](tx.Where("name = ?", models.Storable(pause.Name)))
		if agent != nil || err != nil {
			return err
		}
	case pause.Scope == models.PauseTool:
		inForce, err := s.policyInForce(tx.DB)
		if err != nil || slices.Contains(inForce.ToolNames(), pause.Name) {
			return err
		}
	default:
		return api.Problemf(api.ProblemInvalidRequest, "Choose what to pause: everything, one agent or one tool.")
	}
	return api.Problemf(api.ProblemInvalidRequest, "No %s is named %q.", pause.Scope, pause.Name)
}

// Resume lifts one pause. Others that cover the same actions stay, and what was denied stays denied.
func (s *Service) Resume(ctx context.Context, by auth.Caller, scope models.PauseScope, name string) error {
	if err := by.Require(models.RoleAdmin); err != nil {
		return err
	}
	return s.db.Write(ctx, func(tx *models.Tx) error {
		tx.Lock(policyLock)
		lifted := tx.Where("scope = ? AND name = ?", models.Storable(string(scope)), models.Storable(name)).Delete(&models.Pause{})
		if lifted.Error != nil {
			return lifted.Error
		}
		if lifted.RowsAffected == 0 {
			return api.Problemf(api.ProblemNotFound, "That is not paused. It may have been resumed already.")
		}
		return s.audit.Append(tx, audit.Entry{Type: audit.Resumed, Actor: by.Actor(), Details: audit.Details{Subject: pauseSubject(scope, name)}})
	})
}

// Pauses lists what is paused, oldest first. Every person may know, so that no one approves into a pause.
func (s *Service) Pauses(ctx context.Context, by auth.Caller) (pauses []models.Pause, err error) {
	if by.Person == nil && by.Require(models.RoleAdmin) != nil {
		return nil, api.Problemf(api.ProblemForbidden, "Only people can list the pauses.")
	}
	err = s.db.Read(ctx).Order("paused_at, scope, name").Find(&pauses).Error
	return pauses, err
}

func pauseSubject(scope models.PauseScope, name string) string {
	return strings.TrimSuffix(string(scope)+":"+name, ":")
}

// ReassessAgent makes an agent's pending actions due. Call it when the agent has been revoked, to have them
// denied at once. Its lock also waits out any last check that began before, so nothing starts after it returns.
func (s *Service) ReassessAgent(ctx context.Context, name string) error {
	return s.reassess(ctx, gorm.Expr("agent = ?", name))
}
