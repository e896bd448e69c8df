package store

import (
	"cmp"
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
	"github.com/twokey/twokey/policy/calls"
)

// ErrNotFound also answers for an action that the caller may not see.
var ErrNotFound = api.Problemf(api.ProblemNotFound, "There is no such action, or it is not yours to see.")

// Reading is an action as a worker finds it, and the policy that was in force just then.
type Reading struct {
	// Action is nil if there is none.
	Action *models.Action
	// Policy is nil if PolicyErr says why there is none.
	Policy    *policy.Policy
	PolicyErr error
	// SomePause is true if anything at all was paused.
	SomePause bool
}

// Read reads an action afresh, in one query with all others that are being read.
func (s *Store) Read(ctx context.Context, id string) (Reading, error) {
	if !selection.WellFormed(id) {
		return Reading{}, nil
	}
	read, err := s.readings.Load(ctx, id)
	if err != nil {
		return Reading{}, err
	}
	return read(s.DB.Read(ctx)), nil
}

// askReadings leaves the policy to each caller, since compiling it must not hold up other reads.
func (s *Store) askReadings(q *models.Batch, ids []string) func(id string) func(*gorm.DB) Reading {
	var actions []models.Action
	var publication []models.Publication
	models.Load(q, &actions, "FROM actions WHERE id IN ?", ids)
	var paused bool
	models.Load(q, &publication, lastPublication)
	models.Value(q, &paused, "SELECT EXISTS (SELECT 1 FROM pauses)")
	return func(id string) func(*gorm.DB) Reading {
		return func(db *gorm.DB) (read Reading) {
			read.Action = byKey(actions, func(a *models.Action) string { return a.ID })[id]
			read.SomePause = paused
			read.Policy, read.PolicyErr = s.policyOf(db, publication)
			return read
		}
	}
}

// Get returns an action that the caller may see.
func (s *Store) Get(ctx context.Context, caller auth.Caller, id string) (*models.Action, error) {
	if !selection.WellFormed(id) {
		return nil, ErrNotFound
	}
	a, err := s.actions.Load(ctx, id)
	if err != nil {
		return nil, err
	}
	return ifVisible(s.DB.Read(ctx), caller, a)
}

// GetIn is Get for a snapshot.
func GetIn(db *gorm.DB, caller auth.Caller, id string) (*models.Action, error) {
	if !selection.WellFormed(id) {
		return nil, ErrNotFound
	}
	actions, err := models.Rows[models.Action](db, "FROM actions WHERE id = ?", id)
	if len(actions) == 0 {
		return nil, cmp.Or[error](err, ErrNotFound)
	}
	return ifVisible(db, caller, &actions[0])
}

// ifVisible answers for an action that the caller may not see as if it did not exist.
func ifVisible(db *gorm.DB, caller auth.Caller, a *models.Action) (*models.Action, error) {
	if a == nil {
		return nil, ErrNotFound
	}
	if selection.Sees(caller, a, nil) {
		return a, nil
	}
	viewers, err := Viewers(db, a.ID)
	if !selection.Sees(caller, a, viewers) {
		return nil, cmp.Or[error](err, ErrNotFound)
	}
	return a, nil
}

// Viewers returns the audiences that may see an action.
func Viewers(db *gorm.DB, id string) ([]models.Viewer, error) {
	return models.Rows[models.Viewer](db, "FROM viewers WHERE action_id = ?", id)
}

// Recheck is how often a watcher looks for itself, in case a wake-up was lost.
const Recheck = 2 * time.Second

// Watch signals after any action changes. Signals can be lost, so also look every Recheck.
func (s *Store) Watch() (changed <-chan struct{}, stop func()) { return s.Queue.Watch("", nil) }

// Goal is what a wait is for.
type Goal struct {
	// Status accepts the statuses that end it.
	Status func(api.Status) bool
	// Question has it end too while the agent has a question to answer.
	Question bool
}

// Reached reports whether the wait is over. Whoever waits for an action to be pending, or
// for a question, also gets one that is parked for its agent to start.
func (g Goal) Reached(a *models.Action) bool {
	return g.Status(a.Status) || (a.AwaitsStart() && g.endsInReview()) || (g.Question && len(a.OpenQuestions()) > 0)
}

func (g Goal) endsInReview() bool { return g.Question || g.Status(api.StatusPending) }

// mayBeReached is Reached for a wake-up, which has only the status.
func (g Goal) mayBeReached(status api.Status) bool {
	return g.Status(status) || ((status == api.StatusPending || status == api.StatusApproved) && g.endsInReview())
}

// Wait returns the action once it has reached the goal, or as it stands when patience ends.
func (s *Store) Wait(ctx context.Context, caller auth.Caller, id string, goal Goal, patience <-chan struct{}) (*models.Action, error) {
	return s.waitFrom(ctx, caller, id, goal, patience, 0)
}

// WaitAfter is Wait for an action that the caller has only just changed, so that there is no need to look at once.
func (s *Store) WaitAfter(
	ctx context.Context, caller auth.Caller, changed *models.Action, goal Goal, patience <-chan struct{},
) (*models.Action, error) {
	if goal.Reached(changed) {
		return changed, nil
	}
	// The first look covers a wake-up that came before the watch began.
	return s.waitFrom(ctx, caller, changed.ID, goal, patience, 100*time.Millisecond)
}

func (s *Store) waitFrom(
	ctx context.Context, caller auth.Caller, id string, goal Goal, patience <-chan struct{}, firstLook time.Duration,
) (*models.Action, error) {
	changed, stop := s.Queue.Watch(id, goal.mayBeReached)
	defer stop()
	for pause, last := firstLook, false; ; pause = Recheck {
		if pause > 0 {
			select {
			case <-changed:
			case <-time.After(pause):
			case <-patience:
				last = true
			case <-ctx.Done():
				return nil, ctx.Err()
			}
		}
		action, err := s.Get(ctx, caller, id)
		if err != nil || last || goal.Reached(action) {
			return action, err
		}
	}
}

// Genuine reports whether Twokey wrote the vote.
func (s *Store) Genuine(vote models.Vote) bool {
	return s.Keys.Sealed(keyring.Vote, digest.SealedVote(vote), vote.Seal)
}

// CastVotes returns the action's votes in every revision, oldest first, less any that Twokey did not seal.
func (s *Store) CastVotes(db *gorm.DB, actionID string) ([]votes.Cast, error) {
	cast, err := s.CastVotesOf(db, actionID)
	return cast[actionID], err
}

// CastVotesOf is CastVotes for several actions.
func (s *Store) CastVotesOf(db *gorm.DB, actionIDs ...string) (map[string][]votes.Cast, error) {
	var q models.Batch
	cast := s.askVotes(&q, actionIDs, nil)
	err := models.Send(db, &q)
	byAction, _ := cast()
	return byAction, err
}

// askVotes adds the queries of CastVotes to a batch. Its answer has the voters too, and the people with the given ids.
func (s *Store) askVotes(q *models.Batch, actionIDs, personIDs []string) func() (map[string][]votes.Cast, map[string]*models.Person) {
	var rows []models.Vote
	var people []models.Person
	models.Load(q, &rows, "FROM votes WHERE action_id IN ? ORDER BY action_id, id", actionIDs)
	models.Load(q, &people, "FROM people WHERE id IN (SELECT person_id FROM votes WHERE action_id IN ? UNION ALL SELECT value FROM list(?))",
		actionIDs, personIDs)
	return func() (map[string][]votes.Cast, map[string]*models.Person) {
		cast, voters := map[string][]votes.Cast{}, byKey(people, func(p *models.Person) string { return p.ID })
		for _, vote := range rows {
			if voter := voters[vote.PersonID]; voter != nil && s.Genuine(vote) {
				cutOff := voter.VotesEndedAt >= vote.CastAt && vote.Vote == api.Approve
				cast[vote.ActionID] = append(cast[vote.ActionID], votes.Cast{Vote: vote, Voter: voter, CutOff: cutOff})
			}
		}
		return cast, voters
	}
}

// passkeysOfVoters takes the ids of some actions, and of some further people.
const passkeysOfVoters = "FROM passkeys WHERE person_id IN (SELECT person_id FROM votes WHERE action_id IN ? UNION ALL SELECT value FROM list(?))"

// Passkeys returns all that the action's voters and the given people have ever had, less any that Twokey did not seal.
func (s *Store) Passkeys(db *gorm.DB, actionID string, personIDs ...string) ([]models.Passkey, error) {
	rows, err := models.Rows[models.Passkey](db, passkeysOfVoters, []string{actionID}, personIDs)
	return models.GenuinePasskeys(rows, s.Keys), err
}

// Recipients reads the action's votes, if it can have any.
func (s *Store) Recipients(ctx context.Context, a *models.Action) (_ votes.Recipients, err error) {
	var cast []votes.Cast
	now, err := s.DB.Now(ctx)
	if err == nil && a.Reviewed() {
		cast, err = s.CastVotes(s.DB.Read(ctx), a.ID)
	}
	return votes.RecipientsOf(a, cast, now), err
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

// PauseOn says why a pause would stop the action, or returns nil.
func PauseOn(db *gorm.DB, a *models.Action) (*calls.Refusal, error) {
	pauses, err := models.Rows[models.Pause](db, allPauses)
	return PauseRefusal(models.PauseOn(pauses, a)), err
}

const allPauses = "FROM pauses ORDER BY paused_at"

// PauseRefusal puts a pause into words. It returns nil for nil.
func PauseRefusal(pause *models.Pause) *calls.Refusal {
	if pause == nil {
		return nil
	}
	return &calls.Refusal{Code: api.CodePaused, Reason: strings.TrimSpace("An admin has paused " + pause.Object() + ". " + pause.Reason)}
}

// ReadRevision returns the action's present revision, or the last that has facts, or nil.
func (s *Store) ReadRevision(ctx context.Context, a *models.Action) (*models.Revision, error) {
	return Revision(s.DB.Read(ctx), a.ID, a.Revision)
}

// WithRepeatKey returns the origin's action that has a repeat key, or nil.
func (s *Store) WithRepeatKey(ctx context.Context, origin models.Origin, key string) (*models.Action, error) {
	return models.Find[models.Action](s.DB.Read(ctx).
		Where("agent = ? AND identity = ? AND repeat_key = ? AND repeat_key <> ''", origin.Agent, origin.Identity, key))
}

// Overwritten reports whether another write has changed the target of a finished one since, or may have.
// Files and commands have their workspace for a target, and a call with none has its tool.
func (s *Store) Overwritten(ctx context.Context, first *models.Action) (bool, error) {
	db := s.DB.Read(ctx)
	sameTarget := db.Where("tool || '' = ?", first.Tool)
	if claims := first.Terms.Claims; len(claims) > 0 && !slices.Contains(claims, first.Fingerprint) {
		sameTarget = db.Where("1 = 0")
		for _, claim := range claims {
			sameTarget = sameTarget.Or("terms LIKE ?", "%"+claim+"%") // A claim is a digest, with no wildcard in it.
		}
	}
	const tookEffect = `status || '' IN ('succeeded', 'unknown') OR (status || '' = 'failed' AND terms LIKE '%"partial":true%')`
	// Running ones are looked for first, so that none is missed by finishing between the two queries.
	for _, since := range []*gorm.DB{
		db.Where("status = 'running'"),
		db.Where("finished_at > 0 AND erased_at = 0 AND finished_at > ? AND started_at > 0", first.FinishedAt).Where(tookEffect),
	} {
		if later, err := models.Find[models.Action](since.Select("id").Where(sameTarget)); later != nil || err != nil {
			return later != nil, err
		}
	}
	return false, nil
}
