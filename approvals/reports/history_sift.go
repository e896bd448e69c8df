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

const (
	// maxVoterClues is how many people a filter by reviewer may match and still be worth sifting for.
	maxVoterClues = 4
	// siftGrowth is how many segments are sifted at first, and the factor by which each batch is larger than the last.
	siftGrowth = 4
)

// sifter leaves out segments that cannot hold an action which a caller sees and a filter selects.
type sifter struct {
	view   *gorm.DB
	filter HistoryFilter
	// A segment's sieve must hold one key of each of these.
	needs [][]sieve.Key
}

func newSifter(view *gorm.DB, caller auth.Caller, f HistoryFilter) (s sifter, err error) {
	s = sifter{view: view, filter: f, needs: lists.Map(f.clues(), func(clue sieve.Key) []sieve.Key { return []sieve.Key{clue} })}
	if reviewer := strings.TrimSpace(f.Reviewer); reviewer != "" {
		var voters []string
		err = view.Model(&models.Person{}).Where(`email LIKE ? ESCAPE '\'`, selection.Containing(reviewer)).Limit(maxVoterClues+1).Pluck("id", &voters).Error
		if len(voters) <= maxVoterClues {
			s.needs = append(s.needs, lists.Map(voters, sieve.Name))
		}
	}
	if caller.Person != nil && !selection.SeesEverything(caller) {
		s.needs = append(s.needs, lists.Map(selection.AudiencesOf(caller.Person), sieve.Name))
	}
	return s, err
}

// newestFirst shows what is left of a period to visit, a batch at a time, until that has enough.
// So a filter that matches often costs the same however long the period is.
func (s sifter) newestFirst(period segments, visit func(likely segments) (enough bool, err error)) error {
	for size := siftGrowth; len(period) > 0; size *= siftGrowth {
		older := max(len(period)-size, 0)
		likely, err := s.sift(period[older:])
		if err != nil {
			return err
		}
		if enough, err := visit(likely); enough || err != nil {
			return err
		}
		period = period[:older]
	}
	return nil
}

func (s sifter) sift(batch segments) (segments, error) {
	left, err := s.filter.siftByTotals(s.view, batch)
	for _, anyOf := range s.needs {
		if err == nil {
			left, err = left.sift(s.view, anyOf)
		}
	}
	return left, err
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
