package approvals

import (
	"context"

	"github.com/twokey/twokey/models"
)

// UnseatVotes makes every vote as schema 13 stored it.
func UnseatVotes(ctx context.Context, s *Service) error {
	return s.store.DB.Write(ctx, func(tx *models.Tx) error {
		votes, err := models.Select[models.Vote](tx.DB, "").All()
		for _, vote := range votes {
			vote.Seats, vote.Uncounted = nil, ""
			s.store.SaveVote(tx, vote)
		}
		return err
	})
}
