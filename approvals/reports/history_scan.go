package reports

import (
	"bytes"
	"iter"
	"slices"
	"strings"
	"unicode"

	"gorm.io/gorm"

	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/approvals/internal/selection"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/money"
	"github.com/twokey/twokey/internal/sieve"
	"github.com/twokey/twokey/models"
)

const (
	// maxVoterClues is how many people a filter by reviewer may match and still be worth sifting for.
	maxVoterClues = 4
	// siftGrowth is how many segments are sifted at first, and the factor by which each batch is larger than the last.
	siftGrowth = 4
)

// inPeriod returns the segments that may hold an action of the period.
func (c criteria) inPeriod(all segments) segments {
	if c.date == DateSubmitted {
		return all.overlapping(c.period.ids())
	}
	return all.activeIn(c.period)
}

// likely yields the segments that their totals and sieves do not rule out, in batches and newest first.
// It sifts a few at a time, so a filter that matches often costs the same however long the period is.
func (c criteria) likely(view *gorm.DB, period segments) iter.Seq2[segments, error] {
	return func(yield func(segments, error) bool) {
		for size := siftGrowth; len(period) > 0; size *= siftGrowth {
			older := max(len(period)-size, 0)
			left, err := c.sift(view, period[older:])
			if err != nil {
				yield(nil, err)
				return
			}
			slices.Reverse(left)
			for batch := range left.batches() {
				if !yield(batch, nil) {
					return
				}
			}
			period = period[:older]
		}
	}
}

func (c criteria) sift(view *gorm.DB, batch segments) (left segments, err error) {
	left = batch.where(func(s models.Segment) bool { return s.Size > 0 })
	if len(c.statuses) > 0 || c.tool+c.agent+c.amounts.Currency != "" || c.minorRanges != nil {
		var holding []string
		err = c.narrowTotals(batch.derived(view, "segment_totals")).Distinct().Pluck("segment", &holding).Error
		left = left.where(func(s models.Segment) bool { return slices.Contains(holding, s.FirstID) })
	}
	for _, anyOf := range c.clues() {
		if err == nil {
			left, err = left.sift(view, anyOf)
		}
	}
	return left, err
}

// clues returns lists of keys. A segment's sieve must hold one key of each.
func (c criteria) clues() (clues [][]sieve.Key) {
	words := c.words
	// Beyond ASCII, the database may lower a target in another way than Go does.
	if !strings.ContainsFunc(c.target, func(r rune) bool { return r > unicode.MaxASCII }) {
		words = slices.Concat(words, selection.SearchWords(c.target))
	}
	for _, word := range words {
		for _, clue := range sieve.Clues(word) {
			clues = append(clues, []sieve.Key{clue})
		}
	}
	if c.rule != "" {
		clues = append(clues, []sieve.Key{sieve.Name(c.rule)})
	}
	for _, v := range c.votes {
		if v.personIDs != nil && len(v.personIDs) <= maxVoterClues {
			clues = append(clues, lists.Map(v.personIDs, sieve.Name))
		}
	}
	if !selection.SeesEverything(c.caller) {
		clues = append(clues, lists.Map(audiencesOf(c.caller), sieve.Name))
	}
	return clues
}

// audiencesOf lists the audiences through which a caller who does not see everything sees an action.
func audiencesOf(caller auth.Caller) []string {
	if !caller.Person.Has(models.RoleReviewer) {
		return nil
	}
	return selection.AudiencesOf(caller.Person)
}

// matches is those of a segment's actions that meet some criteria.
type matches struct {
	positions []int
	totals    []models.SegmentTotal
}

// scan tests every action of a segment.
func (c criteria) scan(cols *columns) matches {
	positions := upTo(0, len(cols.Amounts))
	keep := func(passes func(position int) bool) {
		positions = slices.DeleteFunc(positions, func(position int) bool { return !passes(position) })
	}

	keep(cols.Kinds.test(c.admitsKind))
	if c.minorRanges != nil {
		ranges := lists.Map(cols.Kinds.Values, func(k kind) money.Range { return c.minorRangeOf(k.Currency) })
		keep(func(i int) bool {
			r := &ranges[cols.Kinds.Index[i]]
			return r.Least <= cols.Amounts[i] && cols.Amounts[i] <= r.Most
		})
	}
	if times := c.timesOf(cols); times != nil {
		keep(func(i int) bool { return c.period.holds(models.Instant((*times)[i])) })
	}
	if !selection.SeesEverything(c.caller) {
		own := audiencesOf(c.caller)
		keep(cols.Audiences.test(func(admitted nameList) bool { return slices.ContainsFunc(own, admitted.holds) }))
	}
	for _, v := range c.votes {
		voted := v.scan(cols.Votes, len(cols.Amounts))
		keep(func(i int) bool { return voted[i] })
	}
	for _, word := range lists.Map(c.words, func(word string) []byte { return []byte(word) }) {
		keep(func(i int) bool { return bytes.Contains(cols.SearchTexts[i], word) })
	}
	if target := []byte(c.target); len(target) > 0 {
		keep(func(i int) bool { return bytes.Contains(cols.Targets[i], target) })
	}

	found := matches{positions: positions}
	for k, sum := range cols.sumsByKind(positions) {
		found.totals = append(found.totals, k.total(sum))
	}
	return found
}

// columnsOf returns those of the columns that scan reads.
func (c criteria) columnsOf(cols *columns) []any {
	needed := []any{&cols.Kinds, &cols.Amounts}
	if times := c.timesOf(cols); times != nil {
		needed = append(needed, times)
	}
	if !selection.SeesEverything(c.caller) {
		needed = append(needed, &cols.Audiences)
	}
	if len(c.votes) > 0 {
		needed = append(needed, &cols.Votes)
	}
	if len(c.words) > 0 {
		needed = append(needed, &cols.SearchTexts)
	}
	if c.target != "" {
		needed = append(needed, &cols.Targets)
	}
	return needed
}

// timesOf returns the column that must lie in the period, or nil if none must.
func (c criteria) timesOf(cols *columns) *[]int64 {
	if c.period == allTime {
		return nil
	}
	return map[string]*[]int64{DateSubmitted: &cols.Submitted, DateDecided: &cols.Decided, DateFinished: &cols.Finished}[c.date]
}

func (c criteria) admitsKind(k kind) bool {
	return (len(c.statuses) == 0 || slices.Contains(c.statuses, k.Status)) &&
		(c.tool == "" || c.tool == k.Tool) &&
		(c.agent == "" || c.agent == k.Agent) &&
		(c.amounts.Currency == "" || c.amounts.Currency == k.Currency) &&
		(c.rule == "" || k.Rules.holds(c.rule)) &&
		(c.reviews == nil || slices.Contains(c.reviews, k.Review))
}

// minorRangeOf returns an empty range for actions that have no amount.
func (c criteria) minorRangeOf(currency string) money.Range {
	for _, r := range c.minorRanges {
		if slices.Contains(r.Currencies, currency) {
			return r
		}
	}
	return money.Range{Least: 1}
}

// scan reports, for each of a segment's actions, whether it has such a vote.
func (v voteCriteria) scan(votes voteColumns, actions int) []bool {
	fits := votes.Ballots.test(func(b ballot) bool {
		return (v.personIDs == nil || slices.Contains(v.personIDs, b.PersonID)) &&
			(v.vote == "" || v.vote == b.Vote) &&
			(v.uncounted == nil || slices.Contains(v.uncounted, b.Uncounted))
	})
	voted := make([]bool, actions)
	for i, action := range votes.Actions {
		voted[action] = voted[action] || (fits(i) && v.cast.holds(models.Instant(votes.Cast[i])))
	}
	return voted
}
