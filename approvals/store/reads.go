package store

import (
	"context"
	"slices"
	"strings"
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/digest"
	"github.com/twokey/twokey/approvals/internal/selection"
	"github.com/twokey/twokey/approvals/votes"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/keyring"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

// ErrNotFound also answers for an action that the caller may not see.
var ErrNotFound = api.Problemf(api.ProblemNotFound, "There is no such action, or it is not yours to see.")

// Get returns an action that the caller may see.
func (s *Store) Get(ctx context.Context, caller auth.Caller, id string) (*models.Action, error) {
	return GetIn(s.DB.Read(ctx), caller, id)
}

// GetIn is Get within a transaction or a snapshot.
func GetIn(db *gorm.DB, caller auth.Caller, id string) (*models.Action, error) {
	if !selection.WellFormed(id) {
		return nil, ErrNotFound
	}
	action, err := models.Select[models.Action](db, "WHERE id = ?", id).First()
	if err == nil {
		err = AskVisible(db, caller, id)(action)
	}
	if err != nil {
		return nil, err
	}
	return action, nil
}

// AskVisible is selection.Visible for one action. Its check answers for one that the caller may not see as if it did not exist.
func AskVisible(db *gorm.DB, caller auth.Caller, id string) (check func(*models.Action) error) {
	var admissions *models.Answer[string]
	if caller.Person.Has(models.RoleReviewer) && !selection.SeesEverything(caller) {
		admissions = models.Values[string](db, "SELECT audience FROM viewers WHERE action_id = ? AND audience IN ?", id, selection.AudiencesOf(caller.Person))
	}
	return func(a *models.Action) error {
		switch {
		case a == nil:
		case admissions != nil:
			if audience, err := admissions.One(); audience != "" || err != nil {
				return err
			}
		case selection.SeesEverything(caller), caller.Agent != nil && caller.Agent.Name == a.Agent:
			return nil
		}
		return ErrNotFound
	}
}

// RequireResolver admits an admin, and a reviewer who sees the action as a reviewer: being an auditor too adds nothing.
func RequireResolver(db *gorm.DB, caller auth.Caller, id string) error {
	if caller.Person.Has(models.RoleAdmin) {
		return nil
	}
	if caller.Person.Has(models.RoleReviewer) {
		viewer, err := models.Find[models.Viewer](db.Where("action_id = ? AND audience IN ?", id, selection.AudiencesOf(caller.Person)))
		if viewer != nil || err != nil {
			return err
		}
	}
	return api.Problemf(api.ProblemForbidden, "Only an admin or one of the action's reviewers can resolve it.")
}

// Recheck is how often a watcher looks for itself, in case a wake-up was lost.
const Recheck = 2 * time.Second

// Watch signals after any action changes. Signals can be lost, so also look every Recheck.
func (s *Store) Watch() (changed <-chan struct{}, stop func()) { return s.Queue.Watch("") }

// Wait returns the action once reached accepts its status, or as it stands when patience ends.
func (s *Store) Wait(
	ctx context.Context, caller auth.Caller, id string, reached func(api.Status) bool, patience <-chan struct{},
) (*models.Action, error) {
	changed, stop := s.Queue.Watch(id)
	defer stop()
	for last := false; ; {
		action, err := s.Get(ctx, caller, id)
		if err != nil || last || reached(action.Status) {
			return action, err
		}
		select {
		case <-changed:
		case <-time.After(Recheck):
		case <-patience:
			last = true
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// Genuine reports whether Twokey wrote the vote.
func (s *Store) Genuine(vote models.Vote) bool {
	return s.Keys.Sealed(keyring.Vote, digest.SealedVote(vote), vote.Seal)
}

// CastVotes returns the action's votes in every revision, oldest first, less any that Twokey did not seal.
func (s *Store) CastVotes(db *gorm.DB, actionID string) ([]votes.Cast, error) {
	return s.AskCastVotes(db, actionID)()
}

// AskCastVotes is CastVotes in two steps, so that its queries can be sent together with others.
func (s *Store) AskCastVotes(db *gorm.DB, actionID string) func() ([]votes.Cast, error) {
	askedVotes := models.Select[models.Vote](db, "WHERE action_id = ? ORDER BY id", actionID)
	askedVoters := models.Select[models.Person](db, "WHERE id IN (SELECT person_id FROM votes WHERE action_id = ?)", actionID)
	return func() (cast []votes.Cast, err error) {
		ballots, err := askedVotes.All()
		if err != nil {
			return nil, err
		}
		voters, err := askedVoters.All()
		for _, vote := range ballots {
			i := slices.IndexFunc(voters, func(p models.Person) bool { return p.ID == vote.PersonID })
			if i >= 0 && s.Genuine(vote) {
				cast = append(cast, votes.Cast{Vote: vote, Voter: &voters[i]})
			}
		}
		return cast, err
	}
}

// Recipients reads the action's votes, if it can have any.
func (s *Store) Recipients(ctx context.Context, a *models.Action) (_ votes.Recipients, err error) {
	var cast []votes.Cast
	if a.Reviewed() {
		cast, err = s.CastVotes(s.DB.Read(ctx), a.ID)
	}
	return votes.RecipientsOf(a, cast), err
}

// Revision returns the action's latest revision up to the given number, or nil.
func Revision(db *gorm.DB, actionID string, upTo int) (*models.Revision, error) {
	return models.Find[models.Revision](db.Where("action_id = ? AND number <= ?", actionID, upTo).Order("number DESC"))
}

// GenuineRevision reports whether Twokey wrote the revision.
func (s *Store) GenuineRevision(r *models.Revision) bool {
	return s.Keys.Sealed(keyring.Revision, digest.SealedRevision(*r), r.Seal)
}

// TwinOf is the condition that another action is the same call, before or after an edit of either.
func TwinOf(a *models.Action) clause.Expr {
	return gorm.Expr("(fingerprint IN ? OR (edited_fingerprint <> '' AND edited_fingerprint IN ?))", digest.Fingerprints(a), digest.Fingerprints(a))
}

// AskPause asks for the oldest pause that covers the action.
func AskPause(db *gorm.DB, a *models.Action) *models.Answer[models.Pause] {
	return models.Select[models.Pause](db, "WHERE scope = ? OR (scope = ? AND name = ?) OR (scope = ? AND name = ?) ORDER BY paused_at LIMIT 1",
		models.PauseEverything, models.PauseAgent, a.Agent, models.PauseTool, a.Tool)
}

// PauseOn returns the refusal of the oldest pause that covers the action, or nil.
func PauseOn(db *gorm.DB, a *models.Action) (*policy.Refusal, error) {
	pause, err := AskPause(db, a).First()
	return PauseRefusal(pause), err
}

// PauseRefusal puts a pause into words. It returns nil for nil.
func PauseRefusal(pause *models.Pause) *policy.Refusal {
	if pause == nil {
		return nil
	}
	return &policy.Refusal{Code: api.CodePaused, Reason: strings.TrimSpace("An admin has paused " + pause.Object() + ". " + pause.Reason)}
}
