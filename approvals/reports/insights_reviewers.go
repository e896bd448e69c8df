package reports

import (
	"cmp"
	"slices"
	"time"

	"gorm.io/gorm"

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

func reviewerHabits(view *gorm.DB, all segments, since models.Instant) (reviewers []ReviewerHabits, err error) {
	var people []models.Person
	if err := view.Select("id", "email").Find(&people).Error; err != nil {
		return nil, err
	}
	votes, err := votesSince(view, all, since)
	for _, person := range people {
		if len(votes[person.ID]) > 0 {
			reviewers = append(reviewers, habitsOf(person.Email, votes[person.ID]))
		}
	}
	slices.SortFunc(reviewers, func(a, b ReviewerHabits) int { return cmp.Or(b.Votes-a.Votes, cmp.Compare(a.Email, b.Email)) })
	return reviewers, err
}

// habitsOf does not time a vote on the person's own edit: they did their reading before it was asked for.
func habitsOf(email string, votes []timedVote) ReviewerHabits {
	slices.SortFunc(votes, func(a, b timedVote) int { return cmp.Compare(a.CastAt, b.CastAt) })
	h := ReviewerHabits{Email: email, Votes: len(votes), Waits: make(Durations, 0, len(votes))}
	var previous models.Instant
	for _, vote := range votes {
		if vote.Approves {
			h.Approved++
		}
		if !vote.OwnEdit {
			h.Waits = append(h.Waits, vote.CastAt.Sub(vote.AskedAt))
			if vote.Approves && vote.CastAt.Sub(max(vote.AskedAt, previous)) < Hasty {
				h.Hasty++
			}
		}
		previous = vote.CastAt
	}
	slices.Sort(h.Waits)
	return h
}
