package reports

import (
	"cmp"
	"slices"
	"time"

	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/models"
)

const (
	// Hasty is too short a time to have read a card.
	Hasty = 10 * time.Second
	// EnoughVotes is how many votes it takes to tell a habit.
	EnoughVotes = 20
)

// ReviewerHabits is how one person voted. Only Uncounted is about votes that do not count.
type ReviewerHabits struct {
	// Person has only a name and an address.
	Person             models.Person
	Approved, Rejected int
	// Uncounted holds, for each reason, the number of actions on which a vote of theirs does not count.
	Uncounted map[api.Uncounted]int
	// Hasty counts approvals that came within Hasty of the request, or of the person's vote
	// before. The second finds someone who clicks through a queue that has waited for hours.
	Hasty int
	// Waits holds the time from being asked to voting.
	Waits Durations
}

// Votes is the number of the person's votes that count.
func (h ReviewerHabits) Votes() int { return h.Approved + h.Rejected }

// RubberStamps reports whether the person approves at least 95% of the time, and at least half of that in haste.
func (h ReviewerHabits) RubberStamps() bool {
	return h.Votes() >= EnoughVotes && h.Approved*100 >= h.Votes()*95 && h.Hasty*2 >= h.Approved
}

// timedVote is one vote. Its action is a number that tells it from the others.
type timedVote struct {
	*ballot
	action          int
	askedAt, castAt models.Instant
}

func reviewerHabits(view *gorm.DB, all segments, period interval) (reviewers []ReviewerHabits, err error) {
	var people []models.Person
	if err := view.Select("id", "email", "name").Find(&people).Error; err != nil {
		return nil, err
	}
	votes, err := votesByPerson(view, all, period)
	for _, person := range people {
		if len(votes[person.ID]) > 0 {
			reviewers = append(reviewers, habitsOf(person, votes[person.ID]))
		}
	}
	slices.SortFunc(reviewers, func(a, b ReviewerHabits) int {
		return cmp.Or(b.Votes()-a.Votes(), cmp.Compare(a.Person.Email, b.Person.Email))
	})
	return reviewers, err
}

// votesByPerson returns the votes that were cast in a period, however old their actions are.
func votesByPerson(view *gorm.DB, all segments, period interval) (map[string][]timedVote, error) {
	votes := map[string][]timedVote{}
	earlierActions := 0
	add := func(_ string, cols *columns) {
		cast := cols.Votes
		for i, action := range cast.Actions {
			if b, castAt := &cast.Ballots.Values[cast.Ballots.Index[i]], models.Instant(cast.Cast[i]); period.holds(castAt) {
				votes[b.PersonID] = append(votes[b.PersonID], timedVote{b, earlierActions + action, models.Instant(cast.Asked[i]), castAt})
			}
		}
		if len(cast.Actions) > 0 {
			earlierActions += slices.Max(cast.Actions) + 1
		}
	}
	active := all.activeIn(period)
	if err := active.eachLoaded(view, func(cols *columns) []any { return []any{&cols.Votes} }, add); err != nil {
		return nil, err
	}
	for _, selected := range active.stale().runs(rowsOf(view, "votes", "action_id")) {
		var cols columns
		position, lastID := 0, ""
		err := cols.Votes.read(selected.Where("cast_at >= ?", period.start), func(actionID string) int {
			if actionID != lastID {
				position, lastID = position+1, actionID
			}
			return position
		})
		if err != nil {
			return nil, err
		}
		add("", &cols)
	}
	return votes, nil
}

// habitsOf does not time a vote on the person's own edit: they did their reading before it was asked for.
func habitsOf(person models.Person, votes []timedVote) ReviewerHabits {
	slices.SortFunc(votes, func(a, b timedVote) int { return cmp.Compare(a.castAt, b.castAt) })
	h := ReviewerHabits{Person: person, Uncounted: map[api.Uncounted]int{}, Waits: make(Durations, 0, len(votes))}
	uncountedActions := map[api.Uncounted][]int{}
	var previous models.Instant
	for _, vote := range votes {
		switch {
		case vote.Uncounted != "":
			uncountedActions[vote.Uncounted] = append(uncountedActions[vote.Uncounted], vote.action)
		case vote.Vote == api.Approve:
			h.Approved++
		default:
			h.Rejected++
		}
		if vote.Uncounted == "" && !vote.OwnEdit {
			h.Waits = append(h.Waits, vote.castAt.Sub(vote.askedAt))
			if vote.Vote == api.Approve && vote.castAt.Sub(max(vote.askedAt, previous)) < Hasty {
				h.Hasty++
			}
		}
		previous = vote.castAt
	}
	for reason, actions := range uncountedActions {
		slices.Sort(actions)
		h.Uncounted[reason] = len(slices.Compact(actions))
	}
	slices.Sort(h.Waits)
	return h
}
