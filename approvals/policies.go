package approvals

import (
	"context"
	"errors"
	"fmt"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/keyring"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

// policyLock is shared by every transaction that applies the policy, and taken
// alone to publish. So once Publish returns, nothing commits under an older one.
const policyLock = "policy"

// ErrPolicyTampered stops all authorizing and running, until a server publishes its file again.
var ErrPolicyTampered = errors.New("the stored policy was not published by Twokey; reload the server to publish the file again")

// Publish puts a policy in force and has every pending action assessed against it.
// It reports false if that policy was in force already.
func (s *Service) Publish(ctx context.Context, next *policy.Policy) (published bool, err error) {
	err = s.db.Write(ctx, func(tx *models.Tx) (err error) {
		tx.Lock(policyLock)
		published, err = s.putInForce(tx, next)
		return err
	})
	return published, err
}

// putInForce is Publish for a transaction that holds policyLock.
func (s *Service) putInForce(tx *models.Tx, next *policy.Policy) (published bool, err error) {
	// Storing it even when nothing is new mends a row that was tampered with.
	if err := tx.Clauses(clause.OnConflict{UpdateAll: true}).Create(&models.Policy{Version: next.Version, Source: next.Source}).Error; err != nil {
		return false, err
	}
	last, err := lastPublication(tx.DB).One()
	if err != nil || (last.Version == next.Version && s.sealed(last)) {
		return false, err
	}
	return true, s.publish(tx, next, last.Number+1)
}

func (s *Service) publish(tx *models.Tx, next *policy.Policy, number int64) error {
	now, err := tx.Now()
	if err != nil {
		return err
	}
	var policies []*policy.Policy
	if outgoing, err := s.policyInForce(tx.DB); err == nil { // Publishing is how a policy that cannot be loaded is mended.
		policies = append(policies, outgoing)
	}
	publication := models.Publication{Number: number, Version: next.Version, PublishedAt: now}
	publication.Seal = s.keys.Seal(keyring.Policy, sealedPublication(publication))
	if err := tx.Create(&publication).Error; err != nil {
		return err
	}
	if next, err = s.bind(tx.DB, next); err != nil {
		return err
	}
	if err := backfillTallies(tx, next, now); err != nil {
		return err
	}
	if err := reassessPending(tx, tx.DB); err != nil {
		return err
	}
	if err := s.revokeEndedGrants(tx, now, append(policies, next)...); err != nil {
		return err
	}
	return s.audit.Append(tx, audit.Entry{Type: audit.PolicyPublished, Actor: audit.Operator, Details: audit.Details{PolicyVersion: next.Version}})
}

// reassess is reassessPending in a transaction of its own. It takes the policy's lock
// alone, because publishing updates the same rows in another order.
func (s *Service) reassess(ctx context.Context, which clause.Expr) error {
	return s.db.Write(ctx, func(tx *models.Tx) error {
		tx.Lock(policyLock)
		return reassessPending(tx, tx.Where(which))
	})
}

// reassessPending makes the pending actions among a selection due, for the sweeper to hand out.
func reassessPending(tx *models.Tx, selection *gorm.DB) error {
	now, err := tx.Now()
	if err != nil {
		return err
	}
	return selection.Model(&models.Action{}).Where("status = 'pending'").Update("due_at", now).Error
}

// Policy returns the policy in force. Before any is published, that is one which denies everything.
func (s *Service) Policy(ctx context.Context) (*policy.Policy, error) {
	return s.policyInForce(s.db.Read(ctx))
}

func (s *Service) policyInForce(db *gorm.DB) (*policy.Policy, error) {
	return s.policyOf(db, lastPublication(db))
}

// policyOf is policyInForce for a caller that has asked for the last publication already.
func (s *Service) policyOf(db *gorm.DB, last *models.Answer[models.Publication]) (*policy.Policy, error) {
	publication, err := last.One()
	switch {
	case err != nil:
		return nil, err
	case publication == models.Publication{}:
		return &policy.Policy{}, nil
	case !s.sealed(publication):
		return nil, ErrPolicyTampered
	}
	compiled := s.compiled.Load()
	if compiled == nil || compiled.Version != publication.Version {
		if compiled, err = s.compile(db, publication.Version); err != nil {
			return nil, err
		}
	}
	return s.bind(db, compiled)
}

// compile loads a stored policy, once for all who ask at the same time. It reads before it
// waits, since a caller that holds a connection must not wait for one who needs another.
func (s *Service) compile(db *gorm.DB, version string) (*policy.Policy, error) {
	var stored models.Policy
	if err := db.Take(&stored, "version = ?", version).Error; err != nil {
		return nil, err
	}
	if canon.DigestBytes(stored.Source) != version {
		return nil, ErrPolicyTampered
	}
	s.compiling.Lock()
	defer s.compiling.Unlock()
	if cached := s.compiled.Load(); cached != nil && cached.Version == version {
		return cached, nil
	}
	compiled, err := policy.Load(stored.Source)
	if err != nil {
		return nil, fmt.Errorf("this build cannot load the policy in force: %w", err)
	}
	s.compiled.Store(compiled)
	return compiled, nil
}

func lastPublication(db *gorm.DB) *models.Answer[models.Publication] {
	return models.Select[models.Publication](db, "ORDER BY number DESC LIMIT 1")
}

func sealedPublication(p models.Publication) []byte {
	return fmt.Appendf(nil, "%d %d %s", p.Number, p.PublishedAt, p.Version)
}

func (s *Service) sealed(p models.Publication) bool {
	return s.keys.Sealed(keyring.Policy, sealedPublication(p), p.Seal)
}

func proposalOf(a *models.Action) policy.Proposal {
	return policy.Proposal{
		Agent: a.Agent, Profile: a.Profile, Run: a.Run, OnBehalfOf: a.OnBehalfOf, Tool: a.Tool, Arguments: a.Arguments, Reason: a.Reason,
		RunID: a.RunID, Untrusted: a.TaintedBy != "",
	}
}
