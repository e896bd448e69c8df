package admin

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/approvals/internal/selection"
	"github.com/twokey/twokey/approvals/internal/words"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/forms"
	"github.com/twokey/twokey/internal/queue"
	"github.com/twokey/twokey/models"
)

// MaxPauseReason is the most characters in the reason for a pause.
const MaxPauseReason = 200

// Pause stops one agent, one tool or everything. Once it returns, no call that it covers is
// cleared to start; one that was cleared before is not interrupted. New actions are denied, and
// approved ones held. Pausing again replaces the reason.
func (s *Service) Pause(ctx context.Context, by auth.Caller, scope models.PauseScope, name, reason string) error {
	if err := by.Require(models.RoleAdmin); err != nil {
		return err
	}
	pause := models.Pause{Scope: scope, Name: name, Reason: strings.TrimSpace(reason), PausedBy: by.Name()}
	if pause.Reason == "" {
		return api.Problemf(api.ProblemInvalidRequest, "A pause needs a reason, which reviewers and agents will read.")
	}
	if err := words.CheckText("The reason", pause.Reason, MaxPauseReason); err != nil {
		return err
	}
	defer s.store.Queue.Announce(queue.Change{})
	return s.store.DB.Write(ctx, func(tx *models.Tx) (err error) {
		tx.Lock(store.PolicyLock)
		if err := s.requirePausable(tx, pause); err != nil {
			return err
		}
		if _, err := pauseAsShown(tx.DB, by, scope, name); err != nil {
			return err
		}
		if pause.PausedAt, err = tx.Now(); err != nil {
			return err
		}
		again := clause.OnConflict{
			Columns: []clause.Column{{Name: "scope"}, {Name: "name"}}, DoUpdates: clause.AssignmentColumns([]string{"reason", "paused_by"}),
		}
		if err := tx.Clauses(again).Create(&pause).Error; err != nil {
			return err
		}
		return s.store.Audit.Append(tx, audit.Entry{
			Type: audit.Paused, Actor: by.Actor(),
			Details: audit.Details{Subject: words.PauseSubject(scope, name)}, Payload: &audit.Payload{Text: pause.Reason},
		})
	})
}

// PauseState describes pauses, for the forms that set and lift them.
func PauseState(pauses ...models.Pause) forms.State {
	state := forms.State{}
	for _, pause := range pauses {
		state["the pause of "+pause.Object()] = pause.Reason
	}
	return state
}

// pauseAsShown returns a pause, or nil. It keeps an admin from replacing or lifting one that they have not seen.
func pauseAsShown(db *gorm.DB, by auth.Caller, scope models.PauseScope, name string) (*models.Pause, error) {
	pause, err := models.Find[models.Pause](db.Where("scope = ? AND name = ?", models.Storable(string(scope)), models.Storable(name)))
	if pause == nil {
		return nil, err
	}
	return pause, by.Shown.Require(PauseState(*pause))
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
		inForce, err := s.store.PolicyIn(tx.DB)
		if err != nil || slices.Contains(inForce.ToolNames(), pause.Name) {
			return err
		}
	default:
		return api.Problemf(api.ProblemInvalidRequest, "Choose what to pause: everything, one agent or one tool.")
	}
	return api.Problemf(api.ProblemInvalidRequest, "No %s is named %q.", pause.Scope, pause.Name)
}

// Resumption is an admin's decision to lift one pause.
type Resumption struct {
	Scope models.PauseScope
	Name  string
	// Shown is the LastApproval of the held actions that the admin saw. If it is set, nothing later runs unseen.
	Shown *models.Instant
	// Cancel, if set, picks the held actions that are not to run.
	Cancel func(*models.Action) bool
}

// LastApproval returns the time of the latest approval among held actions, or zero.
func LastApproval(held []*models.Action) (last models.Instant) {
	for _, a := range held {
		last = max(last, a.ApprovedAt)
	}
	return last
}

var errHeldMore = api.Problemf(api.ProblemInvalidRequest, "More has been approved since the list was shown, so the pause stays. Look at the list again.")

// Resume lifts one pause, and counts the held actions that it cancelled first. The run window of each
// other starts afresh. Other pauses on the same actions stay, and what was denied stays denied.
func (s *Service) Resume(ctx context.Context, by auth.Caller, r Resumption) (cancelled int, err error) {
	held, err := s.HeldBy(ctx, by, r.Scope, r.Name)
	if err != nil {
		return 0, err
	}
	if r.Shown != nil && LastApproval(held) > *r.Shown {
		return 0, errHeldMore
	}
	// lift checks again, but by then actions have been cancelled.
	if _, err := pauseAsShown(s.store.DB.Read(ctx), by, r.Scope, r.Name); err != nil {
		return 0, err
	}
	canceller := by
	canceller.Shown = nil // It is of the pause, and not of an action.
	for _, a := range held {
		if r.Cancel == nil || !r.Cancel(a) {
			continue
		}
		if _, err := s.actions.Cancel(ctx, canceller, a.ID); err != nil {
			return cancelled, err
		}
		cancelled++
	}
	return cancelled, s.lift(ctx, by, r)
}

func (s *Service) lift(ctx context.Context, by auth.Caller, r Resumption) error {
	scope, name := r.Scope, r.Name
	var committed func()
	err := s.store.DB.Write(ctx, func(tx *models.Tx) error {
		tx.Lock(store.PolicyLock)
		pause, err := pauseAsShown(tx.DB, by, scope, name)
		if pause == nil || err != nil {
			return cmp.Or[error](err, api.Problemf(api.ProblemNotFound, "That is not paused. It may have been resumed already."))
		}
		var covered []*models.Action
		if err := approvedUnder(tx.DB, scope, name).Select("id", "approved_at").Order("id").Find(&covered).Error; err != nil {
			return err
		}
		if r.Shown != nil && LastApproval(covered) > *r.Shown {
			return errHeldMore
		}
		if err := tx.Where("scope = ? AND name = ?", pause.Scope, pause.Name).Delete(&models.Pause{}).Error; err != nil {
			return err
		}
		err = s.store.Audit.Append(tx, audit.Entry{Type: audit.Resumed, Actor: by.Actor(), Details: audit.Details{Subject: words.PauseSubject(scope, name)}})
		if err != nil {
			return err
		}
		committed, err = s.actions.ReleaseHeld(tx, by, pause, lists.Map(covered, func(a *models.Action) string { return a.ID }))
		return err
	})
	if err != nil {
		return err
	}
	committed()
	s.store.Queue.Announce(queue.Change{})
	return nil
}

// HeldBy returns the approved actions that a pause covers, in the order in which they would run. They lack their arguments.
func (s *Service) HeldBy(ctx context.Context, by auth.Caller, scope models.PauseScope, name string) (held []*models.Action, err error) {
	if err := by.Require(models.RoleAdmin); err != nil {
		return nil, err
	}
	err = selection.Brief(approvedUnder(s.store.DB.Read(ctx), scope, name)).Order("approved_at, id").Find(&held).Error
	return held, err
}

// approvedUnder selects the approved actions that a pause covers, or none if there is no such pause.
func approvedUnder(db *gorm.DB, scope models.PauseScope, name string) *gorm.DB {
	return db.Model(&models.Action{}).Where(`status = 'approved' AND agent <> ? AND EXISTS (
		SELECT 1 FROM pauses WHERE scope = ? AND name = ? AND (scope = ? OR (scope = ? AND name = agent) OR (scope = ? AND name = tool)))`,
		models.RequestAgent, models.Storable(string(scope)), models.Storable(name), models.PauseEverything, models.PauseAgent, models.PauseTool)
}

// Pauses lists what is paused, oldest first. Every person may know, so that no one approves into a pause.
func (s *Service) Pauses(ctx context.Context, by auth.Caller) (pauses []models.Pause, err error) {
	if by.Person == nil && by.Require(models.RoleAdmin) != nil {
		return nil, api.Problemf(api.ProblemForbidden, "Only people can list the pauses.")
	}
	err = s.store.DB.Read(ctx).Order("paused_at, scope, name").Find(&pauses).Error
	return pauses, err
}
