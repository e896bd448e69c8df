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
	"github.com/twokey/twokey/internal/bloom"
	"github.com/twokey/twokey/internal/money"
	"github.com/twokey/twokey/models"
)

const (
	// maxVoterKeys is how many people a filter by reviewer may match and still be worth pruning by.
	maxVoterKeys = 4
	// pruneGrowth is how many segments are pruned at first, and the factor by which each batch is larger than the last.
	pruneGrowth = 4
)

// likely yields the segments that their totals and Bloom filters do not rule out, in batches and newest first.
// It prunes a few at a time, so a filter that matches often costs the same however long the period is.
func (c criteria) likely(view *gorm.DB, period segments) iter.Seq2[segments, error] {
	return func(yield func(segments, error) bool) {
		for size := pruneGrowth; len(period) > 0; size *= pruneGrowth {
			older := max(len(period)-size, 0)
			left, err := c.prune(view, period[older:])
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

func (c criteria) prune(view *gorm.DB, batch segments) (left segments, err error) {
	left = batch.where(func(s models.Segment) bool { return s.Size > 0 })
	if len(c.statuses) > 0 || c.tool+c.agent+c.amounts.Currency != "" || c.minorRanges != nil {
		var holding []string
		err = c.narrowTotals(batch.derived(view, "segment_totals")).Distinct().Pluck("segment", &holding).Error
		left = left.where(func(s models.Segment) bool { return slices.Contains(holding, s.FirstID) })
	}
	for _, anyOf := range c.requiredKeys() {
		if err == nil {
			left, err = left.mayHold(view, anyOf)
		}
	}
	return left, err
}

// requiredKeys returns lists of keys. A segment's Bloom filter must hold one key of each.
func (c criteria) requiredKeys() (required [][]bloom.Key) {
	words := c.words
	// Beyond ASCII, the database may lower a target in another way than Go does.
	if !strings.ContainsFunc(c.target, func(r rune) bool { return r > unicode.MaxASCII }) {
		words = slices.Concat(words, selection.SearchWords(c.target))
	}
	for _, word := range words {
		for _, ngram := range bloom.NGrams(word) {
			required = append(required, []bloom.Key{ngram})
		}
	}
	if c.rule != "" {
		required = append(required, []bloom.Key{bloom.Name(c.rule)})
	}
	for _, v := range c.votes {
		if v.personIDs != nil && len(v.personIDs) <= maxVoterKeys {
			required = append(required, lists.Map(v.personIDs, bloom.Name))
		}
	}
	if !selection.SeesEverything(c.caller) {
		required = append(required, lists.Map(audiencesOf(c.caller), bloom.Name))
	}
	return required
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
	if c.boundsOwnTime() {
		times := map[string][]int64{DateSubmitted: cols.Submitted, DateDecided: cols.Decided, DateFinished: cols.Finished}[c.date]
		keep(func(i int) bool { return c.period.holds(models.Instant(times[i])) })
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
		inID := selection.LooksInID(string(word))
		keep(func(i int) bool {
			text := cols.SearchTexts[i]
			if !inID {
				_, text, _ = bytes.Cut(text, []byte(" "))
			}
			return bytes.Contains(text, word)
		})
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

// columnNames lists the columns that scan reads.
func (c criteria) columnNames() []string {
	needed := []string{"kinds", "amounts"}
	if c.boundsOwnTime() {
		needed = append(needed, c.date) // Each of an action's times is stored under the name of its date.
	}
	if !selection.SeesEverything(c.caller) {
		needed = append(needed, "audiences")
	}
	if len(c.votes) > 0 {
		needed = append(needed, "votes")
	}
	if len(c.words) > 0 {
		needed = append(needed, "search_texts")
	}
	if c.target != "" {
		needed = append(needed, "targets")
	}
	return needed
}

// boundsOwnTime reports whether one of an action's own times, and not a vote's, must lie in the period.
func (c criteria) boundsOwnTime() bool { return c.period != allTime && c.date != DateVoted }

func (c criteria) admitsKind(k kind) bool {
	return (len(c.statuses) == 0 || slices.Contains(c.statuses, k.Status)) &&
		(c.tool == "" || c.tool == k.Tool) &&
		(c.agent == "" || c.agent == k.Agent || (c.agent == EveryAgent && k.Agent != models.RequestAgent)) &&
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

// idRange returns the ids that the selected actions lie between.
func (c criteria) idRange() (firstID, endID string) {
	if c.date != DateSubmitted {
		return allTime.ids()
	}
	return c.period.ids()
}

// actionsAmong selects the actions that meet the criteria, for a query that reads most of a range of ids.
func (c criteria) actionsAmong(view *gorm.DB, firstID, endID string) *gorm.DB {
	periodFirst, periodEnd := c.idRange()
	firstID, endID = max(firstID, periodFirst), min(endID, periodEnd)
	actions := c.narrow(selection.VisibleAmong(view, c.caller, firstID, endID))
	for _, related := range c.related() {
		actions = actions.Where(related.Among(firstID, endID))
	}
	return actions
}

// actionsBefore selects the actions that meet the criteria, for a query that stops after the newest few before an id.
func (c criteria) actionsBefore(view *gorm.DB, endID string) *gorm.DB {
	firstID, periodEnd := c.idRange()
	actions := c.narrow(selection.Visible(view, c.caller).Where("id >= ? AND id < ?", firstID, min(endID, periodEnd)))
	for _, related := range c.related() {
		actions = actions.Where(related.ForEach())
	}
	return actions
}

// narrow applies what the criteria ask of an action's own row, other than its id.
func (c criteria) narrow(actions *gorm.DB) *gorm.DB {
	status := "status"
	if len(c.statuses) > 1 {
		// This hides the index, through which SQLite would read all that is left again for each batch of an export.
		status = "(status || '')"
	}
	actions = c.narrowKind(actions, status, "amount_minor", "amount_minor")
	if column, ok := map[string]string{DateDecided: decisionAtSQL, DateFinished: "finished_at"}[c.date]; ok {
		actions = actions.Where(column+" BETWEEN ? AND ?", c.period.start, c.period.end-1)
	}
	if c.reviews != nil {
		actions = actions.Where(reviewStateSQL+" IN ?", c.reviews)
	}
	if c.rule != "" {
		actions = actions.Where(models.MatchedRule(actions, c.rule))
	}
	for _, word := range c.words {
		actions = selection.Matching(actions, word)
	}
	return actions
}

// narrowTotals selects the totals of segments that hold, or with amounts may hold, what meets the criteria.
func (c criteria) narrowTotals(totals *gorm.DB) *gorm.DB {
	return c.narrowKind(totals, "status", "least_amount", "most_amount")
}

func (c criteria) narrowKind(rows *gorm.DB, statusColumn, leastColumn, mostColumn string) *gorm.DB {
	if len(c.statuses) > 0 {
		rows = rows.Where(statusColumn+" IN ?", c.statuses)
	}
	for _, equal := range [][2]string{{"tool", c.tool}, {"agent", c.agent}, {"currency", c.amounts.Currency}} {
		if column, value := equal[0], equal[1]; column == "agent" && value == EveryAgent {
			rows = rows.Where("agent <> ?", models.RequestAgent)
		} else if value != "" {
			rows = rows.Where(column+" = ?", value)
		}
	}
	if c.minorRanges == nil {
		return rows
	}
	within := gorm.Expr("1 = 0")
	for _, r := range c.minorRanges {
		within = gorm.Expr("? OR ("+mostColumn+" >= ? AND "+leastColumn+" <= ? AND currency IN ?)", within, r.Least, r.Most, r.Currencies)
	}
	return rows.Where("(?)", within)
}

// related returns what the criteria ask of an action's votes and targets.
func (c criteria) related() (related []selection.Related) {
	for _, v := range c.votes {
		voted := gorm.Expr("cast_at >= ? AND cast_at < ?", v.cast.start, v.cast.end)
		if v.personIDs != nil {
			voted = gorm.Expr("? AND person_id IN ?", voted, v.personIDs)
		}
		if v.vote != "" {
			voted = gorm.Expr("? AND vote = ?", voted, v.vote)
		}
		if v.uncounted != nil {
			voted = gorm.Expr("? AND uncounted IN ?", voted, v.uncounted)
		}
		related = append(related, selection.Related{Table: "votes", Where: voted})
	}
	if c.target != "" {
		labelled := gorm.Expr("REPLACE(LOWER(label), ?, '') <> LOWER(label)", c.target)
		related = append(related, selection.Related{Table: "action_targets", Where: labelled})
	}
	return related
}
