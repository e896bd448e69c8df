package admin

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/selection"
	"github.com/twokey/twokey/approvals/votes"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/models"
)

const seatingBatch = 500

// SeatStoredVotes finishes the migration to schema 14: it works out which of the votes from before then counted.
// Several processes may run it at once, and it goes on where it was stopped.
func (s *Service) SeatStoredVotes(ctx context.Context) error {
	var waiting bool
	if err := s.store.DB.Read(ctx).Raw("SELECT EXISTS (SELECT 1 FROM unseated_actions)").Scan(&waiting).Error; err != nil || !waiting {
		return err
	}
	history := accessHistory{}
	err := s.store.Audit.Walk(s.store.DB.Read(ctx), []string{""}, history.add)
	for more := true; more && err == nil; {
		err = s.store.DB.Write(ctx, func(tx *models.Tx) (err error) {
			more, err = s.seatBatch(tx, history)
			return err
		})
	}
	return err
}

func (s *Service) seatBatch(tx *models.Tx, history accessHistory) (more bool, err error) {
	tx.Lock("unseated actions")
	var ids []string
	err = tx.Raw("SELECT id FROM unseated_actions ORDER BY id LIMIT ?", seatingBatch).Scan(&ids).Error
	if len(ids) == 0 {
		return false, err
	}
	var actions []*models.Action
	if err := selection.Brief(tx.DB).Where("id IN ?", ids).Find(&actions).Error; err != nil {
		return false, err
	}
	stored, err := s.store.CastVotesOf(tx.DB, ids...)
	if err != nil {
		return false, err
	}
	var seated []models.Vote
	for _, a := range actions {
		cast := stored[a.ID]
		if slices.ContainsFunc(cast, func(vote votes.Cast) bool { return len(vote.Seats) > 0 || vote.Uncounted != "" }) {
			continue // A tally has been recorded since.
		}
		for i, vote := range cast {
			cast[i].Voter = history.asOf(vote.Voter, cmp.Or(a.StartedAt, a.FinishedAt, math.MaxInt64))
			cast[i].CutOff = false // That is the voter as they are today.
		}
		if err := s.markWithdrawnByPolicy(tx, cast); err != nil {
			return false, err
		}
		then := votes.Of(a, cast, a.ParkedAt)
		for _, vote := range then.Seating(then.Tally()) {
			seated = append(seated, vote.Vote)
		}
	}
	var q models.Batch
	s.store.SaveVotes(&q, seated...)
	q.Exec("DELETE FROM unseated_actions WHERE id IN ?", ids)
	q.Lock(models.SegmentsLock)
	q.Exec("UPDATE segments SET stale = TRUE WHERE NOT stale")
	return true, tx.Send(&q)
}

// markWithdrawnByPolicy tells the approvals that a policy withdrew from those that their voters did.
func (s *Service) markWithdrawnByPolicy(tx *models.Tx, cast []votes.Cast) error {
	if !slices.ContainsFunc(cast, func(vote votes.Cast) bool { return vote.WithdrawnAt != 0 }) {
		return nil
	}
	return s.store.Audit.Walk(tx.DB, []string{cast[0].ActionID}, func(record audit.Record) error {
		i := slices.IndexFunc(cast, func(vote votes.Cast) bool { return vote.ID == record.Details.VoteID })
		if i >= 0 && audit.Type(record.Type) == audit.VoteWithdrawn && record.Details.Subject != "" {
			cast[i].Uncounted = api.Uncounted(record.Details.Code)
		}
		return nil
	})
}

// accessHistory holds the events that changed what each person may approve, by their address, oldest first.
type accessHistory map[string][]audit.Record

func (h accessHistory) add(record audit.Record) error {
	switch audit.Type(record.Type) {
	case audit.PersonAdded, audit.AccessChanged, audit.PersonDisabled, audit.PersonEnabled, audit.AliasAdded:
		h[record.Details.Subject] = append(h[record.Details.Subject], record)
	}
	return nil
}

// asOf returns the person as the log had them at a time.
func (h accessHistory) asOf(now *models.Person, at models.Instant) *models.Person {
	then := &models.Person{ID: now.ID, Email: now.Email}
	for _, record := range h[now.Email] {
		if models.InstantOf(record.At) > at {
			break
		}
		switch audit.Type(record.Type) {
		case audit.PersonDisabled:
			then.DisabledAt = models.InstantOf(record.At)
		case audit.PersonEnabled:
			then.DisabledAt = 0
		case audit.AliasAdded:
			then.Aliases = append(then.Aliases, record.Details.Alias)
		default:
			then.Roles, then.Groups = record.Details.Roles, record.Details.Groups
		}
	}
	return then
}
