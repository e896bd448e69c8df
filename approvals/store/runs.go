package store

import (
	"cmp"
	"fmt"
	"slices"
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

// RunNamed returns the agent's run of that name or id, or nil.
func RunNamed(db *gorm.DB, agent, name string) (*models.Run, error) {
	if name == "" {
		return nil, nil
	}
	return models.Find[models.Run](db.Where("agent = ? AND (id = ? OR name_digest = ?)", agent, name, digest.RunName(agent, name)))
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
	if run, err := RunNamed(tx.DB, wanted.Agent, name); run != nil || err != nil {
		return run, err
	}
	tx.Lock(canon.Digest("runs of", wanted.Agent))
	if run, err := RunNamed(tx.DB, wanted.Agent, name); run != nil || err != nil {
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
	wanted.Name, wanted.NameDigest = cmp.Or(wanted.Name, wanted.ID), digest.RunName(wanted.Agent, cmp.Or(name, wanted.ID))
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
		Agent: a.Agent, Profile: a.Profile, Name: masking.Of(a).Text(name), RequestDigest: canon.Digest("run request", api.RunRequest{Name: name}),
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
		run, err = RunNamed(db, caller.Agent.Name, id)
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

// UsedBy returns how much of its budget a run has used.
func UsedBy(db *gorm.DB, run *models.Run, now models.Instant) (api.Budget, error) {
	var rows []struct {
		Tool          string
		Calls, Parked int64
	}
	err := InRun(db, run.ID).Where("authorized_at <> 0").Group("tool").
		Select("tool, COUNT(*) FILTER (WHERE status NOT IN ?) AS calls, COUNT(*) FILTER (WHERE parked_at <> 0) AS parked", grants.Unspent).Scan(&rows).Error
	used := api.Budget{
		Steps: &run.Steps, Tokens: &run.Tokens, Cost: new(float64(run.CostMicros) / grants.Micros), Calls: map[string]int64{},
		Seconds: new(int64(cmp.Or(run.StoppedAt, now).Sub(run.CreatedAt).Seconds())), Approvals: new(int64(0)),
	}
	for _, row := range rows {
		if *used.Approvals += row.Parked; row.Calls > 0 {
			used.Calls[row.Tool] = row.Calls
		}
	}
	return used, err
}

// FirstUntrusted asks for the id of the first action that brought untrusted
// content into a run. An agent's actions that name no run count as one.
func FirstUntrusted(db *gorm.DB, agent, runID string) *models.Answer[string] {
	return models.Values[string](db, "SELECT COALESCE(MIN(id), '') FROM actions WHERE agent = ? AND run_id = ? AND source <> ''", agent, runID)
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
	var sealed []models.Grant
	if err := db.Where("run_id = ?", runID).Order("id").Find(&sealed).Error; err != nil || len(sealed) == 0 {
		return nil, err
	}
	var givers []*models.Person
	if err := db.Where("id IN (SELECT person_id FROM grants WHERE run_id = ?)", runID).Find(&givers).Error; err != nil {
		return nil, err
	}
	agent, err := models.Find[models.Agent](db.Where("name = (SELECT agent FROM runs WHERE id = ?)", runID))
	if agent == nil {
		return nil, err
	}
	var given []grants.Given
	for _, g := range sealed {
		i := slices.IndexFunc(givers, func(p *models.Person) bool { return p.ID == g.PersonID })
		if i >= 0 && s.Keys.Sealed(keyring.Grant, digest.SealedGrant(g), g.Seal) {
			given = append(given, grants.Given{Grant: g, Giver: givers[i], Agent: agent})
		}
	}
	return given, nil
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

// Revoke ends one grant, and writes its event.
func (s *Store) Revoke(tx *models.Tx, actor string, g models.Grant) (err error) {
	if g.RevokedAt, err = tx.Now(); err != nil {
		return err
	}
	// Sealing it again keeps anyone from bringing it back by clearing the column.
	g.Seal = s.Keys.Seal(keyring.Grant, digest.SealedGrant(g))
	if err := tx.Select("revoked_at", "ended_because", "seal").Updates(&g).Error; err != nil {
		return err
	}
	event := audit.Entry{Type: audit.GrantRevoked, Actor: actor, Details: audit.Details{RunID: g.RunID, GrantID: g.ID, Tool: g.Tool}}
	if g.EndedBecause != "" {
		event.Payload = &audit.Payload{Text: g.EndedBecause}
	}
	return s.Audit.Append(tx, event)
}
