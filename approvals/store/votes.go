package store

import (
	"slices"

	"github.com/twokey/twokey/approvals/internal/digest"
	"github.com/twokey/twokey/approvals/votes"
	"github.com/twokey/twokey/dualcontrol"
	"github.com/twokey/twokey/internal/keyring"
	"github.com/twokey/twokey/models"
)

// SaveSeating stores the votes whose seats or marks the tally changes, and any that is new. It returns them all.
func (s *Store) SaveSeating(tx *models.Tx, current votes.Current, tally dualcontrol.Tally) []votes.Cast {
	seated := current.Seating(tally)
	for i, vote := range seated {
		if stored := current.All[i]; stored.Seal == "" || stored.Uncounted != vote.Uncounted || !slices.Equal(stored.Seats, vote.Seats) {
			s.SaveVote(tx, vote.Vote)
		}
	}
	return seated
}

// SaveVote seals the vote afresh, so that no one can bring it back or reseat it by changing a column.
func (s *Store) SaveVote(tx *models.Tx, vote models.Vote) {
	vote.Seal = s.Keys.Seal(keyring.Vote, digest.SealedVote(vote))
	models.Insert(tx, `ON CONFLICT (id) DO UPDATE
		SET withdrawn_at = excluded.withdrawn_at, seats = excluded.seats, uncounted = excluded.uncounted, seal = excluded.seal`, vote)
}
