package approvals

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"gorm.io/gorm"

	"github.com/twokey/twokey/approvals/internal/chore"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/keyring"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

const (
	// firstListing is how long after a policy is published a list of tools waits for its new upstreams.
	firstListing = 5 * time.Second
	listingPoll  = 50 * time.Millisecond
)

// bind returns the policy with the stored catalogues of its upstreams. One that
// was made for other settings, or not by Twokey, counts as none.
func (s *Service) bind(db *gorm.DB, file *policy.Policy) (*policy.Policy, error) {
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
	catalogues := map[string]policy.Catalogue{}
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

func (s *Service) counts(row models.Catalogue, inForce *policy.Policy) bool {
	return s.keys.Sealed(keyring.Catalogue, sealedCatalogue(row), row.Seal) &&
		slices.ContainsFunc(inForce.Upstreams(), func(u policy.Upstream) bool { return u.Name == row.Upstream && u.Config == row.Config })
}

func (s *Service) open(row models.Catalogue, inForce *policy.Policy) (catalogue policy.Catalogue, ok bool) {
	if !s.counts(row, inForce) || canon.DigestBytes(row.Tools) != row.Digest || json.Unmarshal(row.Tools, &catalogue) != nil {
		return nil, false
	}
	return catalogue, true
}

func sealedCatalogue(row models.Catalogue) []byte {
	return canon.Marshal([]string{row.Upstream, row.Config, row.Digest})
}

// listedPolicy is Policy, but gives a new upstream a moment to list its tools, since many clients ask only once.
func (s *Service) listedPolicy(ctx context.Context) (*policy.Policy, error) {
	for {
		inForce, err := s.Policy(ctx)
		if err != nil || !slices.ContainsFunc(inForce.Upstreams(), func(u policy.Upstream) bool { return !inForce.Listed(u) }) {
			return inForce, err
		}
		publication, err := lastPublication(s.db.Read(ctx)).One()
		if err != nil {
			return nil, err
		}
		now, err := s.db.Now(ctx)
		if err != nil || now.Sub(publication.PublishedAt) > firstListing || !chore.Sleep(ctx, listingPoll) {
			return inForce, err
		}
	}
}

// upstreamGaps says which upstreams are down, and where the policy does not fit their tools.
func (f fleet) upstreamGaps(inForce *policy.Policy) (gaps []Gap) {
	for _, u := range inForce.Upstreams() {
		for _, w := range f {
			if fault := w.UpstreamFaults[u.Name]; fault != "" {
				gaps = append(gaps, Gap{
					fmt.Sprintf("The upstream %s is down on %s: %s", u.Name, w.Host, sentence(fault)),
					"Check its entry under upstreams, and the worker's log. Twokey keeps trying.",
				})
			}
		}
	}
	for _, mismatch := range inForce.Mismatches {
		gaps = append(gaps, Gap{
			fmt.Sprintf("Line %d of the policy does not fit an upstream's tools. %s", mismatch.Line, sentence(mismatch.Cause)),
			"Mend the policy or the upstream.",
		})
	}
	return gaps
}
