package digest

import (
	"fmt"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/models"
)

// SealedVote is what a vote's seal covers. It leaves out the comment, which can be erased.
func SealedVote(vote models.Vote) []byte {
	return canon.Marshal(struct {
		ID           string         `json:"id"`
		ActionID     string         `json:"action"`
		Revision     int            `json:"revision"`
		ReviewDigest string         `json:"review_digest"`
		PersonID     string         `json:"person"`
		Groups       []string       `json:"groups"`
		Vote         api.Vote       `json:"vote"`
		CastAt       models.Instant `json:"cast_at"`
		WithdrawnAt  models.Instant `json:"withdrawn_at,omitzero"`
		SignedInAt   models.Instant `json:"signed_in_at,omitzero"`
		Seats        []api.Seat     `json:"seats,omitempty"`
		Uncounted    api.Uncounted  `json:"uncounted,omitzero"`
		Signature    string         `json:"signature,omitzero"`
		FromSlack    bool           `json:"from_slack,omitzero"`
	}{
		vote.ID, vote.ActionID, vote.Revision, vote.ReviewDigest, vote.PersonID, vote.Groups, vote.Vote,
		vote.CastAt, vote.WithdrawnAt, vote.SignedInAt, vote.Seats, vote.Uncounted, vote.Signature, vote.FromSlack,
	})
}

// SealedRevision is what a revision's seal covers.
func SealedRevision(r models.Revision) []byte { return SealedRevisionOf(r, canon.Marshal(r.Facts)) }

// SealedRevisionOf is SealedRevision for a caller that has the canonical JSON of its facts.
func SealedRevisionOf(r models.Revision, facts []byte) []byte {
	return fmt.Appendf(nil, "%s %d %d %s %s", r.ActionID, r.Number, r.ReadAt, canon.DigestBytes(r.Arguments), facts)
}

// SealedCall ties the stored call to its action, its idempotency key and the time that it was first sent.
func SealedCall(a *models.Action) []byte {
	return fmt.Appendf(nil, "%s %d %d %s%s", a.ID, a.Revision, a.StartedAt, a.StoredCall, a.CallKey)
}

// SealedGrant covers all of a grant but its count of uses, and the words for why it ended.
func SealedGrant(g models.Grant) []byte {
	return canon.Marshal(struct {
		Names  []string         `json:"names"`
		Groups []string         `json:"groups"`
		Rules  []string         `json:"rules"`
		Times  []models.Instant `json:"times"`
	}{
		[]string{g.ID, g.RunID, g.ActionID, g.PersonID, string(g.Scope), g.Tool, g.Fingerprint},
		g.Groups, g.Rules, []models.Instant{g.CreatedAt, g.ExpiresAt, g.RevokedAt},
	})
}

// SealedPublication is what a publication's seal covers.
func SealedPublication(p models.Publication) []byte {
	return fmt.Appendf(nil, "%d %d %s", p.Number, p.PublishedAt, p.Version)
}

// SealedCatalogue is what a catalogue's seal covers.
func SealedCatalogue(row models.Catalogue) []byte {
	return canon.Marshal([]string{row.Upstream, row.Config, row.Digest})
}
