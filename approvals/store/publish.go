package store

import (
	"context"
	"slices"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/twokey/twokey/approvals/internal/digest"
	"github.com/twokey/twokey/approvals/internal/grants"
	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/keyring"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
	"github.com/twokey/twokey/policy/calls"
)

// ReassessPending makes the pending actions among a selection due, for the sweeper to hand out.
func ReassessPending(tx *models.Tx, selection *gorm.DB) error {
	now, err := tx.Now()
	if err != nil {
		return err
	}
	return selection.Model(&models.Action{}).Where("status = 'pending'").Update("due_at", now).Error
}

// Tallies are how `over` rules count. An action is totalled and tallied under its
// buckets' locks, so concurrent actions cannot slip under a limit together.

const backfillBatch = 200

// BackfillTallies makes a new `over` rule count the actions that are already inside its window.
func BackfillTallies(tx *models.Tx, next *policy.Policy, now models.Instant) error {
	for _, scope := range next.Scopes() {
		actions := tx.Omit("output").Where("status IN ? AND tool IN ? AND authorized_at > ?", Counted, scope.Tools, now.Add(-scope.Window))
		if len(scope.Profiles) > 0 {
			actions = actions.Where("profile IN ?", scope.Profiles)
		}
		var batch []*models.Action
		err := actions.Where("NOT EXISTS (SELECT 1 FROM tallies WHERE action_id = actions.id AND per = ?)", scope.Per).
			FindInBatches(&batch, backfillBatch, func(*gorm.DB, int) error { return backfill(tx, next, scope.Per, batch) }).Error
		if err != nil {
			return err
		}
	}
	return nil
}

func backfill(tx *models.Tx, next *policy.Policy, per string, actions []*models.Action) error {
	var tallies []models.Tally
	var shares []models.BucketTotal
	for _, a := range actions {
		revision, err := Revision(tx.DB, a.ID, a.Revision)
		if err != nil {
			return err
		}
		if revision == nil {
			continue
		}
		if bucket, ok := next.BucketOf(per, digest.Proposal(a), revision.Facts.Targets); ok {
			tally := models.Tally{ActionID: a.ID, Per: per, Bucket: bucket.Key, AuthorizedAt: a.AuthorizedAt}
			tallies, shares = append(tallies, tally), append(shares, bucketShares(State{Action: a, Tallies: []models.Tally{tally}})...)
		}
	}
	var q models.Batch
	models.Insert(&q, "", tallies...)
	addToBuckets(&q, shares)
	return tx.Send(&q)
}

// PublishCatalogue changes the policy in force, and so takes its lock alone.
func (s *Store) PublishCatalogue(ctx context.Context, u calls.Upstream, catalogue calls.Catalogue) error {
	row := models.Catalogue{Upstream: u.Name, Config: u.Config, Tools: canon.Marshal(catalogue), Digest: catalogue.Digest()}
	row.Seal = s.Keys.Seal(keyring.Catalogue, digest.SealedCatalogue(row))
	return s.DB.Write(ctx, func(tx *models.Tx) error {
		tx.Lock(PolicyLock)
		inForce, err := s.PolicyIn(tx.DB)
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
		return s.Audit.Append(tx, audit.Entry{Type: audit.CataloguePublished, Actor: audit.System, Details: details})
	})
}

// applyCatalogue ends what people gave to the tools as they were: approvals, through a new assessment, and grants.
func (s *Store) applyCatalogue(tx *models.Tx, changed []string) error {
	next, err := s.PolicyIn(tx.DB)
	if err != nil || len(changed) == 0 {
		return err
	}
	now, err := tx.Now()
	if err != nil {
		return err
	}
	if err := BackfillTallies(tx, next, now); err != nil {
		return err
	}
	if err := ReassessPending(tx, tx.Where("tool IN ?", changed)); err != nil {
		return err
	}
	var runIDs []string
	err = tx.Model(&models.Grant{}).Where("tool IN ? AND revoked_at = 0 AND expires_at > ?", changed, now).Distinct().Pluck("run_id", &runIDs).Error
	for _, runID := range runIDs {
		if _, err := s.RevokeGrants(tx, audit.System, runID, func(g grants.Given) bool { return slices.Contains(changed, g.Tool) }); err != nil {
			return err
		}
	}
	return err
}

// changedTools names those that are new, gone, or have another schema.
func changedTools(u calls.Upstream, before, after calls.Catalogue) []string {
	var changed []string
	for _, offer := range slices.Concat(before, after) {
		was, _ := before.Find(offer.Name)
		if is, _ := after.Find(offer.Name); string(was.Schema) != string(is.Schema) {
			changed = append(changed, models.Storable(u.Prefix+offer.Name))
		}
	}
	return lists.Union(changed, nil)
}
