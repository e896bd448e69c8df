package approvals

import (
	"context"
	"errors"
	"slices"
	"sync"

	"gorm.io/gorm/clause"

	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/keyring"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

// listings is the last listing of each upstream that a worker has published. Each is published once, so that two
// workers whose upstreams disagree overwrite each other only as often as they list.
type listings struct {
	sync.Mutex
	published map[string]int64
}

// tendUpstreams keeps the upstreams of the policy in force running, and publishes what they have listed. It waits for none of them.
func (w *Worker) tendUpstreams(ctx context.Context) error {
	w.listings.Lock()
	defer w.listings.Unlock()
	inForce, err := w.Policy(ctx)
	if err != nil {
		return err
	}
	pool, published := w.executor.Upstreams(), map[string]int64{}
	pool.Keep(inForce.Upstreams())
	var failures []error
	for _, u := range inForce.Upstreams() {
		state := pool.State(u)
		fresh := state.Listing != w.listings.published[u.Name] && !inForce.Lists(u, state.Catalogue)
		if state.Listing != 0 && (fresh || !inForce.Listed(u)) {
			if err := w.publishCatalogue(ctx, u, state.Catalogue); err != nil {
				failures = append(failures, err)
				continue
			}
		}
		published[u.Name] = state.Listing
	}
	w.listings.published = published
	return errors.Join(failures...)
}

// policyFor returns the policy in force, with all that this worker knows of the tool's upstream.
func (w *Worker) policyFor(ctx context.Context, toolName string) (*policy.Policy, error) {
	inForce, err := w.Policy(ctx)
	if err != nil {
		return nil, err
	}
	if _, remote := inForce.UpstreamOf(toolName); !remote {
		return inForce, nil
	}
	if err := w.tendUpstreams(ctx); err != nil {
		return nil, err
	}
	return w.Policy(ctx)
}

// publishCatalogue changes the policy in force, and so takes its lock alone.
func (s *Service) publishCatalogue(ctx context.Context, u policy.Upstream, catalogue policy.Catalogue) error {
	row := models.Catalogue{Upstream: u.Name, Config: u.Config, Tools: canon.Marshal(catalogue), Digest: catalogue.Digest()}
	row.Seal = s.keys.Seal(keyring.Catalogue, sealedCatalogue(row))
	return s.db.Write(ctx, func(tx *models.Tx) error {
		tx.Lock(policyLock)
		inForce, err := s.policyInForce(tx.DB)
		if err != nil || !s.counts(row, inForce) {
			return err
		}
		var stored models.Catalogue
		if err := tx.Limit(1).Find(&stored, "upstream = ?", u.Name).Error; err != nil {
			return err
		}
		before, sound := s.open(stored, inForce)
		if sound && stored.Digest == row.Digest {
			return nil
		}
		if err := tx.Clauses(clause.OnConflict{UpdateAll: true}).Create(&row).Error; err != nil {
			return err
		}
		changed := changedTools(u, before, catalogue)
		if err := s.applyCatalogue(tx, changed); err != nil {
			return err
		}
		details := audit.Details{Subject: u.Name, CatalogueDigest: row.Digest, Tools: changed}
		return s.audit.Append(tx, audit.Entry{Type: audit.CataloguePublished, Actor: audit.System, Details: details})
	})
}

// applyCatalogue ends what people gave to the tools as they were: approvals, through a new assessment, and grants.
func (s *Service) applyCatalogue(tx *models.Tx, changed []string) error {
	next, err := s.policyInForce(tx.DB)
	if err != nil || len(changed) == 0 {
		return err
	}
	now, err := tx.Now()
	if err != nil {
		return err
	}
	if err := backfillTallies(tx, next, now); err != nil {
		return err
	}
	if err := reassessPending(tx, tx.Where("tool IN ?", changed)); err != nil {
		return err
	}
	var runIDs []string
	err = tx.Model(&models.Grant{}).Where("tool IN ? AND revoked_at = 0 AND expires_at > ?", changed, now).Distinct().Pluck("run_id", &runIDs).Error
	for _, runID := range runIDs {
		if _, err := s.revokeGrants(tx, audit.System, runID, func(g givenGrant) bool { return slices.Contains(changed, g.Tool) }); err != nil {
			return err
		}
	}
	return err
}

// changedTools names those that are new, gone, or have another schema.
func changedTools(u policy.Upstream, before, after policy.Catalogue) []string {
	var changed []string
	for _, offer := range slices.Concat(before, after) {
		was, _ := before.Find(offer.Name)
		if is, _ := after.Find(offer.Name); string(was.Schema) != string(is.Schema) {
			changed = append(changed, models.Storable(u.Prefix+offer.Name))
		}
	}
	return lists.Union(changed, nil)
}

func (w *Worker) upstreamFaults(inForce *policy.Policy) map[string]string {
	faults := map[string]string{}
	for _, u := range inForce.Upstreams() {
		if fault := w.executor.Upstreams().State(u).Fault; fault != "" {
			faults[u.Name] = models.Storable(fault)
		}
	}
	return faults
}

// retooled reports whether an upstream has changed a tool's schema between two calls of it.
func retooled(before, after policy.Call) bool {
	return before.MCP != nil && after.MCP != nil && before.MCP.Schema != after.MCP.Schema
}
