package store

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/digest"
	"github.com/twokey/twokey/approvals/internal/grants"
	"github.com/twokey/twokey/approvals/internal/selection"
	"github.com/twokey/twokey/approvals/internal/words"
	"github.com/twokey/twokey/approvals/masking"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/keyring"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

// RunNamed returns the origin's run of that name or id, or nil.
func RunNamed(db *gorm.DB, origin models.Origin, name string) (*models.Run, error) {
	if name == "" {
		return nil, nil
	}
	return models.Find[models.Run](db.
		Where("agent = ? AND identity = ? AND (id = ? OR name_digest = ?)", origin.Agent, origin.Identity, name, digest.RunName(origin, name)))
}

// FindRun is RunNamed in one query with all others that are being looked for.
func (s *Store) FindRun(ctx context.Context, origin models.Origin, name string) (*models.Run, error) {
	if name == "" {
		return nil, nil
	}
	run, err := s.runsByName.Load(ctx, digest.RunName(origin, name))
	if run == nil && err == nil && strings.HasPrefix(name, models.RunIDPrefix+"_") {
		run, err = s.runsByID.Load(ctx, name)
	}
	if run == nil || run.Origin() != origin {
		return nil, err
	}
	return run, err
}

// StepsLock is held to add a step to a run, and budgetLock to go by its totals, rejections or grants.
func StepsLock(runID string) string  { return "steps of " + runID }
func budgetLock(runID string) string { return "budget of " + runID }

// LockRun reads a run, and keeps commands from changing it or going by it until the transaction ends. It returns nil if there is none.
func LockRun(tx *models.Tx, id string) (*models.Run, error) {
	var runs []models.Run
	var q models.Batch
	q.LockShared(PolicyLock) // Publishing changes the run's actions and grants, in another order.
	q.Lock(StepsLock(id))
	q.Lock(budgetLock(id))
	models.LoadLocked(&q, &runs, true, "FROM runs WHERE id = ?", id)
	if err := tx.Send(&q); err != nil || len(runs) == 0 {
		return nil, err
	}
	return &runs[0], nil
}

// RunOrSpare falls back on the spare only for a profile that needs a run.
func RunOrSpare(inForce *policy.Policy, profile, run, spare string) string {
	if inForce.RunLimits(profile, api.Budget{}).RunsPerHour == 0 {
		return run
	}
	return cmp.Or(run, spare)
}

// FindOrOpenRun returns the agent's run of that name or id, or else stores wanted and returns it.
func FindOrOpenRun(tx *models.Tx, inForce *policy.Policy, name string, wanted *models.Run) (*models.Run, error) {
	if run, err := RunNamed(tx.DB, wanted.Origin(), name); run != nil || err != nil {
		return run, err
	}
	tx.Lock(canon.Digest("runs of", wanted.Agent))
	if run, err := RunNamed(tx.DB, wanted.Origin(), name); run != nil || err != nil {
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
	wanted.Name, wanted.NameDigest = cmp.Or(wanted.Name, wanted.ID), digest.RunName(wanted.Origin(), cmp.Or(name, wanted.ID))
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

// RunByUse returns the run of that name of the action's agent, and opens it if need be.
func RunByUse(tx *models.Tx, inForce *policy.Policy, a *models.Action, name string) (*models.Run, error) {
	return FindOrOpenRun(tx, inForce, name, &models.Run{
		Agent: a.Agent, Identity: a.Identity, Profile: a.Profile, Name: masking.Of(a).Text(name),
		RequestDigest: canon.Digest("run request", api.RunRequest{Name: name}),
	})
}

var errNoRun = api.Problemf(api.ProblemNotFound, "There is no such run, or it is not yours to see.")

// VisibleRun shows a run to its agent, to auditors and admins, and to whoever sees one of its actions.
func VisibleRun(db *gorm.DB, caller auth.Caller, id string) (run *models.Run, err error) {
	if words.CheckText("run", id, words.MaxName) != nil {
		return nil, errNoRun
	}
	switch {
	case caller.Agent != nil:
		run, err = RunNamed(db, caller.Origin(), id)
	case selection.SeesEverything(caller):
		run, err = models.Find[models.Run](db.Where("id = ?", id))
	default:
		run, err = models.Find[models.Run](db.Where("id = ? AND EXISTS (?)", id, InRun(selection.Visible(db, caller), id).Select("1")))
	}
	if run == nil && err == nil {
		err = errNoRun
	}
	return run, err
}

// RequireSteering is for a caller who sees the run. Seeing it as an auditor is not enough.
func RequireSteering(db *gorm.DB, caller auth.Caller, run *models.Run) error {
	if caller.Agent != nil || caller.Require(models.RoleAdmin) == nil {
		return nil
	}
	own, err := models.Find[models.Action](InRun(selection.Admitted(db, caller), run.ID).Select("id"))
	if own == nil && err == nil {
		err = api.Problemf(api.ProblemForbidden, "Only its agent, an admin or a reviewer of one of its actions can do this to a run.")
	}
	return err
}

// InRun repeats the index's condition, which a planner cannot work out from a parameter.
func InRun(actions *gorm.DB, runID string) *gorm.DB {
	return actions.Model(&models.Action{}).Where("run_id = ? AND run_id <> ''", runID)
}

// UsedBy returns what a run has used of each budget.
func UsedBy(db *gorm.DB, run *models.Run, now models.Instant) (api.Budget, error) {
	totals, err := models.Rows[models.RunTotal](db, "FROM run_totals WHERE run_id = ?", run.ID)
	return grants.Used(run, totals, now), err
}

// firstUntrusted counts an origin's actions that name no run as one run.
const firstUntrusted = "SELECT COALESCE(MIN(id), '') FROM actions WHERE agent = ? AND identity = ? AND run_id = ? AND source <> ''"

// FirstUntrusted returns the id of the first action that brought untrusted content into a run.
func FirstUntrusted(db *gorm.DB, run *models.Run) (id string, err error) {
	err = db.Raw(firstUntrusted, run.Agent, run.Identity, run.ID).Scan(&id).Error
	return id, err
}

// SaveRun stores a locked run, with the event that says why.
func (s *Store) SaveRun(tx *models.Tx, run *models.Run, event audit.Entry) error {
	if err := tx.Select("*").Updates(run).Error; err != nil {
		return err
	}
	event.Details.RunID = run.ID
	return s.Audit.Append(tx, event)
}

// Grants returns a run's grants, oldest first, less any that Twokey did not seal.
func (s *Store) Grants(db *gorm.DB, runID string) ([]grants.Given, error) {
	var q models.Batch
	given := s.askGrants(&q, []string{runID})
	err := models.Send(db, &q)
	return given()[runID], err
}

// askGrants adds the queries of Grants to a batch. Its answer is by run.
func (s *Store) askGrants(q *models.Batch, runIDs []string) func() map[string][]grants.Given {
	var rows []models.Grant
	var people []models.Person
	var agents []runAgent
	models.Load(q, &rows, "FROM grants WHERE run_id IN ? ORDER BY run_id, id", runIDs)
	models.Load(q, &people, "FROM people WHERE id IN (SELECT person_id FROM grants WHERE run_id IN ?)", runIDs)
	models.Load(q, &agents, `FROM (SELECT agents.*, runs.id AS run_id FROM runs JOIN agents ON agents.name = runs.agent
		WHERE runs.id IN (SELECT run_id FROM grants WHERE run_id IN ?)) AS granted`, runIDs)
	return func() map[string][]grants.Given {
		given := map[string][]grants.Given{}
		givers, agentOf := byKey(people, func(p *models.Person) string { return p.ID }), byKey(agents, func(a *runAgent) string { return a.RunID })
		for _, g := range rows {
			giver, agent := givers[g.PersonID], agentOf[g.RunID]
			if giver != nil && agent != nil && s.Keys.Sealed(keyring.Grant, digest.SealedGrant(g), g.Seal) {
				given[g.RunID] = append(given[g.RunID], grants.Given{Grant: g, Giver: giver, Agent: &agent.Agent})
			}
		}
		return given
	}
}

type runAgent struct {
	models.Agent
	RunID string
}

// RevokeGrants revokes the chosen grants of a run, and reports whether any was chosen.
func (s *Store) RevokeGrants(tx *models.Tx, actor, runID string, chosen func(grants.Given) bool) (found bool, err error) {
	given, err := s.Grants(tx.DB, runID)
	if err != nil {
		return false, err
	}
	for _, g := range given {
		if !chosen(g) {
			continue
		}
		found = true
		if g.RevokedAt != 0 {
			continue
		}
		if err := s.Revoke(tx, actor, g.Grant); err != nil {
			return false, err
		}
	}
	return found, nil
}

// Revoke ends a grant, for a transaction that has locked its run or the policy.
func (s *Store) Revoke(tx *models.Tx, actor string, g models.Grant) (err error) {
	if g.RevokedAt, err = tx.Now(); err != nil {
		return err
	}
	var q models.Batch
	s.saveGrant(&q, g)
	return cmp.Or(tx.Send(&q), s.Audit.Append(tx, grants.Revocation(g, actor)))
}
