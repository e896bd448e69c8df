package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/digest"
	"github.com/twokey/twokey/approvals/internal/grants"
	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/keyring"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
	"github.com/twokey/twokey/policy/calls"
)

// PolicyLock is shared by every transaction that applies the policy, and taken
// alone to publish. So once Publish returns, nothing commits under an older one.
const PolicyLock = models.PolicyLock

// ErrPolicyTampered stops all authorizing and running, until a server publishes its file again.
var ErrPolicyTampered = errors.New("the stored policy was not published by Twokey; reload the server to publish the file again")

// Policy returns the policy in force. Before any is published, that is one which denies everything.
func (s *Store) Policy(ctx context.Context) (*policy.Policy, error) {
	return s.PolicyIn(s.DB.Read(ctx))
}

// TrustedPolicy takes a tampered policy for none, since reports matter most when work has stopped.
func (s *Store) TrustedPolicy(ctx context.Context) (*policy.Policy, error) {
	inForce, err := s.Policy(ctx)
	if errors.Is(err, ErrPolicyTampered) {
		return &policy.Policy{}, nil
	}
	return inForce, err
}

// RecentPolicy returns the policy that was last found in force, or nil. Whoever goes by it must check that it still is.
func (s *Store) RecentPolicy() *policy.Policy { return s.recent.Load() }

// PolicyIn is Policy for a transaction or a snapshot.
func (s *Store) PolicyIn(db *gorm.DB) (*policy.Policy, error) {
	last, err := models.Rows[models.Publication](db, lastPublication)
	if err != nil {
		return nil, err
	}
	return s.policyOf(db, last)
}

// policyOf is PolicyIn for a caller that has read the last publication already, if there is one.
func (s *Store) policyOf(db *gorm.DB, last []models.Publication) (inForce *policy.Policy, err error) {
	if len(last) == 0 {
		return &policy.Policy{}, nil
	}
	if !s.GenuinePublication(last[0]) {
		return nil, ErrPolicyTampered
	}
	inForce = s.compiled.Load()
	if inForce == nil || inForce.Version != last[0].Version {
		if inForce, err = s.compile(db, last[0].Version); err != nil {
			return nil, err
		}
	}
	inForce, err = s.Bind(db, inForce)
	s.recent.Store(inForce)
	return inForce, err
}

// compile loads a stored policy, once for all who ask at the same time. It reads before it
// waits, since a caller that holds a connection must not wait for one who needs another.
func (s *Store) compile(db *gorm.DB, version string) (*policy.Policy, error) {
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

const lastPublication = "FROM publications ORDER BY number DESC LIMIT 1"

// LastPublication returns the one that counts, or the zero one before the first.
func LastPublication(db *gorm.DB) (last models.Publication, err error) {
	err = db.Order("number DESC").Limit(1).Find(&last).Error
	return last, err
}

// GenuinePublication reports whether Twokey wrote the publication.
func (s *Store) GenuinePublication(p models.Publication) bool {
	return s.Keys.Sealed(keyring.Policy, digest.SealedPublication(p), p.Seal)
}

// Bind returns the policy with the stored catalogues of its upstreams. One that
// was made for other settings, or not by Twokey, counts as none.
func (s *Store) Bind(db *gorm.DB, file *policy.Policy) (*policy.Policy, error) {
	if len(file.Upstreams()) == 0 {
		return file, nil
	}
	var rows []models.Catalogue
	if err := db.Omit("tools").Find(&rows).Error; err != nil {
		return nil, err
	}
	digests := map[string]string{}
	for _, row := range rows {
		if s.counts(row, file) {
			digests[row.Upstream] = row.Digest
		}
	}
	current := func(cached *policy.Policy) bool {
		return cached != nil && cached.Version == file.Version && cached.BoundTo(digests)
	}
	if cached := s.bound.Load(); current(cached) {
		return cached, nil
	}

	if err := db.Find(&rows).Error; err != nil {
		return nil, err
	}
	s.compiling.Lock()
	defer s.compiling.Unlock()
	if cached := s.bound.Load(); current(cached) {
		return cached, nil
	}
	catalogues := map[string]calls.Catalogue{}
	for _, row := range rows {
		if catalogue, ok := s.open(row, file); ok {
			catalogues[row.Upstream] = catalogue
		}
	}
	bound, err := file.Bind(catalogues)
	if err != nil {
		return nil, fmt.Errorf("cannot give the policy its upstreams' tools: %w", err)
	}
	s.bound.Store(bound)
	return bound, nil
}

func (s *Store) counts(row models.Catalogue, inForce *policy.Policy) bool {
	return s.Keys.Sealed(keyring.Catalogue, digest.SealedCatalogue(row), row.Seal) &&
		slices.ContainsFunc(inForce.Upstreams(), func(u calls.Upstream) bool { return u.Name == row.Upstream && u.Config == row.Config })
}

func (s *Store) open(row models.Catalogue, inForce *policy.Policy) (catalogue calls.Catalogue, ok bool) {
	if !s.counts(row, inForce) || canon.DigestBytes(row.Tools) != row.Digest || json.Unmarshal(row.Tools, &catalogue) != nil {
		return nil, false
	}
	return catalogue, true
}

// RequirePolicyReader admits admins and auditors.
func RequirePolicyReader(by auth.Caller) error {
	if by.Require(models.RoleAdmin) != nil && by.Require(models.RoleAuditor) != nil {
		return api.Problemf(api.ProblemForbidden, "This needs the admin or the auditor role.")
	}
	return nil
}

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
		if is, _ := after.Find(offer.Name); was.SchemaDigest() != is.SchemaDigest() {
			changed = append(changed, models.Storable(u.ToolName(offer)))
		}
	}
	return lists.Union(changed, nil)
}

// Clock returns the database's clock, for a policy's `now`, so that all workers agree on when a freeze begins.
func (s *Store) Clock(ctx context.Context) func() (time.Time, error) {
	return func() (time.Time, error) {
		now, err := s.DB.Now(ctx)
		return now.Time(), err
	}
}
