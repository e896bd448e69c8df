package reports

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"time"

	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/models"
)

const (
	// Hasty is too short a time to have read a card.
	Hasty = 10 * time.Second
	// EnoughVotes is how many votes it takes to tell a habit.
	EnoughVotes = 20
)

// ReviewerHabits is how one person voted. Withdrawn votes are left out.
type ReviewerHabits struct {
	Email           string
	Votes, Approved int
	// Hasty counts approvals that came within Hasty of the request, or of the person's vote
	// before. The second finds someone who clicks through a queue that has waited for hours.
	Hasty int
	// Waits holds the time from being asked to voting.
	Waits Durations
}

// RubberStamps reports whether the person approves at least 95% of the time, and at least half of that in haste.
func (h ReviewerHabits) RubberStamps() bool {
	return h.Votes >= EnoughVotes && h.Approved*100 >= h.Votes*95 && h.Hasty*2 >= h.Approved
}

func reviewerHabits(view *gorm.DB, since models.Instant) (reviewers []ReviewerHabits, err error) {
	var people []models.Person
	if err := view.Select("id", "email").Find(&people).Error; err != nil {
		return nil, err
	}
	habits, previous := map[string]*ReviewerHabits{}, map[string]models.Instant{}
	for _, person := range people {
		habits[person.ID] = &ReviewerHabits{Email: person.Email}
	}
	// An edit makes a revision, so a vote on the first spares the look at its action.
	rows, err := view.Raw(`SELECT person_id, vote, asked_at, cast_at, CASE WHEN revision > 1
			THEN COALESCE((SELECT editors FROM actions WHERE actions.id = action_id AND edited_revision = votes.revision), '') ELSE '' END
		FROM votes WHERE cast_at >= ? AND withdrawn_at = 0 ORDER BY cast_at`, since).Rows()
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, rows.Close()) }()

	var vote models.Vote
	var editors string
	for rows.Next() {
		if err := rows.Scan(&vote.PersonID, &vote.Vote, &vote.AskedAt, &vote.CastAt, &editors); err != nil {
			return nil, err
		}
		if h := habits[vote.PersonID]; h != nil {
			h.add(vote, previous[vote.PersonID], editors != "" && strings.Contains(editors, string(canon.Marshal(h.Email))))
			previous[vote.PersonID] = vote.CastAt
		}
	}
	for _, h := range habits {
		if slices.Sort(h.Waits); h.Votes > 0 {
			reviewers = append(reviewers, *h)
		}
	}
	slices.SortFunc(reviewers, func(a, b ReviewerHabits) int { return cmp.Or(b.Votes-a.Votes, cmp.Compare(a.Email, b.Email)) })
	return reviewers, rows.Err()
}

// add does not time a vote on the person's own edit: they did their reading before it was asked for.
func (h *ReviewerHabits) add(vote models.Vote, previous models.Instant, ownEdit bool) {
	h.Votes++
	if !ownEdit {
		h.Waits = append(h.Waits, vote.CastAt.Sub(vote.AskedAt))
	}
	if vote.Vote != api.Approve {
		return
	}
	h.Approved++
	if !ownEdit && vote.CastAt.Sub(max(vote.AskedAt, previous)) < Hasty {
		h.Hasty++
	}
}
