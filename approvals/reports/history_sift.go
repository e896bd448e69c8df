package reports

import (
	"slices"
	"strings"
	"unicode"

	"gorm.io/gorm"

	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/approvals/internal/selection"
	"github.com/twokey/twokey/internal/auth"
	"github.com/twokey/twokey/internal/sieve"
	"github.com/twokey/twokey/models"
)

// maxVoterClues is how many people a filter by reviewer may match and still be worth sifting for.
const maxVoterClues = 4

// sift leaves out segments that cannot hold an action which the caller sees and the filter selects.
func (f HistoryFilter) sift(view *gorm.DB, caller auth.Caller, period segments) (left segments, err error) {
	if left, err = f.siftByTotals(view, period); err != nil {
		return nil, err
	}
	for _, clue := range f.clues() {
		if left, err = left.sift(view, clue); err != nil {
			return nil, err
		}
	}
	if reviewer := strings.TrimSpace(f.Reviewer); reviewer != "" {
		var voters []string
		err = view.Model(&models.Person{}).Where(`email LIKE ? ESCAPE '\'`, selection.Containing(reviewer)).Limit(maxVoterClues+1).Pluck("id", &voters).Error
		if err == nil && len(voters) <= maxVoterClues {
			left, err = left.sift(view, lists.Map(voters, sieve.Name)...)
		}
	}
	if err != nil || caller.Person == nil || selection.SeesEverything(caller) {
		return left, err
	}
	return left.sift(view, lists.Map(selection.AudiencesOf(caller.Person), sieve.Name)...)
}

func (f HistoryFilter) siftByTotals(view *gorm.DB, period segments) (segments, error) {
	if len(f.Statuses) == 0 && strings.TrimSpace(f.Tool+f.Agent+f.Currency+f.Min+f.Max) == "" {
		return period, nil
	}
	totals, err := f.narrowTotals(period.derived(view, "segment_totals"))
	if err != nil {
		return nil, err
	}
	var holding []string
	err = totals.Distinct().Pluck("segment", &holding).Error
	slices.Sort(holding)
	return period.where(func(s models.Segment) bool {
		_, found := slices.BinarySearch(holding, s.FirstID)
		return found
	}), err
}

// clues returns keys that a segment's sieve must all hold.
func (f HistoryFilter) clues() (clues []sieve.Key) {
	words := lists.Map(selection.SearchWords(f.Search), selection.Searchable)
	// Beyond ASCII, the database may lower a target in another way than Go does.
	if target := models.Storable(f.Target); !strings.ContainsFunc(target, func(r rune) bool { return r > unicode.MaxASCII }) {
		words = append(words, selection.SearchWords(strings.ToLower(target))...)
	}
	for _, word := range words {
		clues = append(clues, sieve.Clues(word)...)
	}
	return clues
}

// totalled reports whether the segments' totals tell what the filter selects from what it does not.
func (f HistoryFilter) totalled() bool {
	return strings.TrimSpace(f.Reviewer+f.Target+f.Min+f.Max+f.Search) == ""
}
