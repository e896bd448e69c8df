// Package admin is what admins and operators do to a deployment: publishing, pausing, erasing, restoring and resealing.
package admin

import (
	"cmp"
	"context"
	"slices"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals"
	"github.com/twokey/twokey/approvals/internal/digest"
	"github.com/twokey/twokey/approvals/internal/grants"
	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/approvals/internal/selection"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/keyring"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

// Service administers a deployment.
type Service struct {
	store     *store.Store
	actions   *approvals.Service
	directory *auth.Directory
	// environment is set by SetEnvironment.
	environment func(name string) (string, bool)
}

// New returns the service of a deployment.
func New(stored *store.Store, actions *approvals.Service, directory *auth.Directory) *Service {
	return &Service{store: stored, actions: actions, directory: directory}
}

// Publisher is who publishes, and how the policy came. Request is the approved proposal, if there is one.
type Publisher struct {
	Actor   string
	Origin  audit.Origin
	Request string
}

// byServer publishes a server's file.
var byServer = Publisher{Actor: audit.Operator}

// Reload publishes a server's file after SIGHUP. It returns ErrFileUnchanged if an approved policy stays, or a RejectedError.
func (s *Service) Reload(ctx context.Context, reading Reading) (published bool, err error) {
	err = s.store.DB.Write(ctx, func(tx *models.Tx) (err error) {
		tx.Lock(store.PolicyLock)
		if err := s.requireNews(tx.DB, reading); err != nil {
			return err
		}
		published, err = s.PublishIn(tx, reading.File, byServer)
		return err
	})
	return published, err
}

// PublishIn puts a policy in force and has every pending action assessed against it. The transaction must hold PolicyLock.
// It reports false if that policy was in force already.
func (s *Service) PublishIn(tx *models.Tx, next *policy.Policy, by Publisher) (published bool, err error) {
	// Storing it even when nothing is new mends a row that was tampered with.
	if err := tx.Clauses(clause.OnConflict{UpdateAll: true}).Create(&models.Policy{Version: next.Version, Source: next.Source}).Error; err != nil {
		return false, err
	}
	last, err := store.LastPublication(tx.DB)
	if err != nil || (last.Version == next.Version && s.store.GenuinePublication(last)) {
		return false, err
	}
	if err := s.publish(tx, next, last.Number+1, by); err != nil || by.Actor != audit.Operator || by.Request != "" || last.Number == 0 {
		return true, err
	}
	return true, s.tellAdmins(tx, next, by)
}

// tellAdmins is for the operator's publications, which need no second person. Once set-up is over, the admins are told instead.
func (s *Service) tellAdmins(tx *models.Tx, published *policy.Policy, by Publisher) error {
	if past, err := s.directory.PastSetUpIn(tx.DB); !past {
		return err
	}
	publisher := "A server published its file as"
	if by.Origin == audit.FromCommand {
		publisher = "The command line published"
	}
	return s.store.Audit.TellAdmins(tx, "", publisher+" the policy "+policy.ShortVersion(published.Version)+", with no second person.")
}

func (s *Service) publish(tx *models.Tx, next *policy.Policy, number int64, by Publisher) error {
	now, err := tx.Now()
	if err != nil {
		return err
	}
	var policies []*policy.Policy
	if outgoing, err := s.store.PolicyIn(tx.DB); err == nil { // Publishing is how a policy that cannot be loaded is mended.
		policies = append(policies, outgoing)
	}
	publication := models.Publication{Number: number, Version: next.Version, PublishedAt: now}
	publication.Seal = s.store.Keys.Seal(keyring.Policy, digest.SealedPublication(publication))
	if err := tx.Create(&publication).Error; err != nil {
		return err
	}
	if next, err = s.store.Bind(tx.DB, next); err != nil {
		return err
	}
	if err := store.BackfillTallies(tx, next, now); err != nil {
		return err
	}
	if err := store.ReassessPending(tx, tx.DB); err != nil {
		return err
	}
	if err := s.revokeEndedGrants(tx, now, append(policies, next)...); err != nil {
		return err
	}
	details := audit.Details{PolicyVersion: next.Version, Origin: by.Origin, Request: by.Request}
	return s.store.Audit.Append(tx, audit.Entry{Type: audit.PolicyPublished, Actor: by.Actor, Details: details})
}

// revokeEndedGrants revokes every unexpired grant that has ended under one of the policies.
func (s *Service) revokeEndedGrants(tx *models.Tx, now models.Instant, policies ...*policy.Policy) error {
	var runs []*models.Run
	err := tx.Where("stopped_at = 0 AND id IN (SELECT run_id FROM grants WHERE revoked_at = 0 AND expires_at > ?)", now).Order("id").Find(&runs).Error
	if err != nil {
		return err
	}
	for _, run := range runs {
		given, err := s.store.Grants(tx.DB, run.ID)
		if err != nil {
			return err
		}
		for _, g := range slices.DeleteFunc(given, func(g grants.Given) bool { return g.RevokedAt != 0 || now >= g.ExpiresAt }) {
			run := *run
			last, err := models.Find[models.Action](tx.Select("id").Where("run_id = ? AND grant_id = ? AND status = 'approved'", run.ID, g.ID))
			if err != nil {
				return err
			}
			if last != nil {
				run.Steps-- // The run's last step may still be waiting to run on the grant.
			}
			for _, p := range policies {
				g.EndedBecause = cmp.Or(g.EndedBecause, g.Ending(p, &run, now))
			}
			if g.EndedBecause == "" {
				continue
			}
			if err := s.store.Revoke(tx, audit.System, g.Grant); err != nil {
				return err
			}
		}
	}
	return nil
}

// Publication is one time that a policy was put in force.
type Publication struct {
	models.Publication
	// Sealed is false for a row that Twokey did not write, or that was changed since.
	Sealed bool
}

// PolicyVersion is a stored policy file.
type PolicyVersion struct {
	models.Policy
	// Intact is false if the source no longer has the digest that names it.
	Intact bool
}

// Publications lists every publication, the one in force first.
func (s *Service) Publications(ctx context.Context, by auth.Caller) ([]Publication, error) {
	if err := store.RequirePolicyReader(by); err != nil {
		return nil, err
	}
	var rows []models.Publication
	err := s.store.DB.Read(ctx).Order("number DESC").Find(&rows).Error
	return lists.Map(rows, func(row models.Publication) Publication {
		return Publication{Publication: row, Sealed: s.store.GenuinePublication(row)}
	}), err
}

// PolicyVersion returns the source of a version, in force or not.
func (s *Service) PolicyVersion(ctx context.Context, by auth.Caller, version string) (*PolicyVersion, error) {
	if err := store.RequirePolicyReader(by); err != nil {
		return nil, err
	}
	stored, err := models.Find[models.Policy](s.store.DB.Read(ctx).Where("version = ?", models.Storable(version)))
	if err != nil {
		return nil, err
	}
	if stored == nil {
		return nil, api.Problemf(api.ProblemNotFound, "No policy with that version was published.")
	}
	return &PolicyVersion{Policy: *stored, Intact: canon.DigestBytes(stored.Source) == stored.Version}, nil
}

// reassess is ReassessPending in a transaction of its own. It takes the policy's lock
// alone, because publishing updates the same rows in another order.
func (s *Service) reassess(ctx context.Context, which clause.Expr) error {
	return s.store.DB.Write(ctx, func(tx *models.Tx) error {
		tx.Lock(store.PolicyLock)
		return store.ReassessPending(tx, tx.Where(which))
	})
}

// Recount has workers tally again the pending actions that a person voted on. Call it
// when their access has changed. It keeps inboxes true; safety does not depend on it.
func (s *Service) Recount(ctx context.Context, person *models.Person) error {
	return s.reassess(ctx, dependsOn(person.Email))
}

// RecountIn is Recount for a transaction that holds the policy's lock alone.
func RecountIn(tx *models.Tx, email string) error {
	return store.ReassessPending(tx, tx.Where(dependsOn(email)))
}

// dependsOn includes every request, since the person may be its target, its requester or one of its deciders.
func dependsOn(email string) clause.Expr {
	return gorm.Expr(`(agent = ? OR id IN (SELECT action_id FROM votes WHERE person_id = (SELECT id FROM people WHERE email = ?))
		OR EXISTS (SELECT 1 FROM viewers WHERE action_id = actions.id AND audience = ?`+selection.OneByOne+`))`,
		models.RequestAgent, email, selection.GroupAudience(email))
}

// ReassessAgent makes an agent's pending actions due. Call it when the agent has been revoked or changed, to have them
// denied at once. Its lock also waits out any last check that began before, so nothing starts after it returns.
func (s *Service) ReassessAgent(ctx context.Context, name string) error {
	return s.reassess(ctx, gorm.Expr("agent IN ?", []string{name, models.RequestAgent}))
}
