// Package reports reads many actions at once: history, exports, insights and the deployment's vitals. It changes none.
package reports

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/approvals/internal/selection"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/models"
)

const (
	// HistoryPageSize is how many rows one page of the history holds.
	HistoryPageSize = 50
	// WholeTotalsPeriod is the longest period that is always totalled whole: a month, and a change of the clocks.
	WholeTotalsPeriod = 32 * day
	// quickTotals is about how many actions are tested for the totals of a longer one, unless all are asked for.
	quickTotals = 50_000
)

// HistoryQuery selects a page of the history.
type HistoryQuery struct {
	HistoryFilter
	Cursor string
	// TotalAll asks for the totals of all that the filter selects, however long that takes.
	TotalAll bool
}

// History is one page of the actions that a filter selects, and the totals of them all.
type History struct {
	Rows api.Page[HistoryRow]
	// Count includes actions without an amount, which Totals leaves out.
	Count  int
	Totals []Totals
	// CountedSince is set if Count and Totals leave out what was submitted earlier, which would take long to read.
	CountedSince models.Instant
	Amounts      AmountRange
	// Names is also set if the filter is refused, so that it can be corrected.
	Names HistoryNames
}

// HistoryRow is an action with its votes, oldest first.
type HistoryRow struct {
	*models.Action
	Votes []HistoryVote
}

// HistoryVote is a vote that Twokey sealed. Voter has only a name and an address.
type HistoryVote struct {
	Voter     models.Person
	Vote      api.Vote
	Uncounted api.Uncounted
}

// Counted returns the approvals or the rejections that count.
func (r HistoryRow) Counted(vote api.Vote) []HistoryVote {
	return slices.DeleteFunc(slices.Clone(r.Votes), func(v HistoryVote) bool { return v.Uncounted != "" || v.Vote != vote })
}

// Uncounted returns the votes that do not count.
func (r HistoryRow) Uncounted() []HistoryVote {
	return slices.DeleteFunc(slices.Clone(r.Votes), func(v HistoryVote) bool { return v.Uncounted == "" })
}

// History returns the actions that the caller may see and the filter selects, the latest submission first.
func (s *Service) History(ctx context.Context, caller auth.Caller, query HistoryQuery) (history History, err error) {
	err = s.db.Survey(ctx, func(view *gorm.DB) error {
		found, err := newSearch(view, caller, query.HistoryFilter)
		history.Names = found.names
		if err != nil {
			return err
		}
		if query.Cursor != "" && !selection.WellFormed(query.Cursor) {
			return selection.ErrBadCursor
		}
		actions, err := found.newestBefore(cmp.Or(query.Cursor, endOfIDs), HistoryPageSize+1)
		if err != nil {
			return err
		}
		rows, err := s.withVotes(view, actions)
		if err != nil {
			return err
		}
		history.Rows = selection.PageOf(rows, HistoryPageSize, func(r HistoryRow) string { return r.ID })
		history.Amounts = found.amounts

		groups := lists.Map(actions, totalOf)
		if query.Cursor != "" || history.Rows.NextCursor != nil {
			groups, history.CountedSince, err = found.totals(query.TotalAll)
		}
		history.addUp(groups)
		return err
	})
	return history, err
}

func totalOf(a *models.Action) models.SegmentTotal {
	var amount sum
	amount.add(a.AmountMinor)
	return kind{Status: a.Status, Currency: a.Currency}.total(amount)
}

func (h *History) addUp(groups []models.SegmentTotal) {
	slices.SortFunc(groups, func(a, b models.SegmentTotal) int { return cmp.Compare(a.Currency, b.Currency) })
	for _, group := range groups {
		h.Count += group.Count
		if group.Currency == "" {
			continue
		}
		if len(h.Totals) == 0 || h.Totals[len(h.Totals)-1].Currency != group.Currency {
			h.Totals = append(h.Totals, newTotals(group.Currency))
		}
		h.Totals[len(h.Totals)-1].add(group)
	}
}

func (s *Service) withVotes(view *gorm.DB, actions []*models.Action) ([]HistoryRow, error) {
	if len(actions) == 0 {
		return nil, nil
	}
	cast, err := s.store.CastVotesOf(view, lists.Map(actions, func(a *models.Action) string { return a.ID })...)
	rows := make([]HistoryRow, len(actions))
	for i, a := range actions {
		rows[i].Action = a
		for _, v := range cast[a.ID] {
			voter := models.Person{Email: v.Voter.Email, Name: v.Voter.Name}
			rows[i].Votes = append(rows[i].Votes, HistoryVote{Voter: voter, Vote: v.Vote.Vote, Uncounted: v.Uncounted})
		}
	}
	return rows, err
}

// search finds the actions that meet some criteria: in the columns of a segment that is built, and in the tables for a stale one.
type search struct {
	criteria
	view  *gorm.DB
	names HistoryNames
	// segments holds those that may have an action of the period.
	segments segments
	// scanned is by first id. The page and the totals share it.
	scanned map[string]matches
}

// newSearch checks a filter. If it refuses the filter, the search still has its names.
func newSearch(view *gorm.DB, caller auth.Caller, filter HistoryFilter) (search, error) {
	s := search{view: view, scanned: map[string]matches{}}
	all, err := segmentsIn(view)
	if err != nil {
		return s, err
	}
	if s.names, err = namesSeenBy(view, all, caller); err != nil {
		return s, err
	}
	if s.criteria, err = filter.criteria(view, caller, s.names.known); err != nil {
		return s, err
	}
	if s.date == DateSubmitted {
		s.segments = all.overlapping(s.period.ids())
	} else {
		s.segments = all.activeIn(s.period)
	}
	return s, nil
}

// scanAll fills in scanned for those of some segments that are not stale.
func (s search) scanAll(batch segments) error {
	unscanned := batch.where(func(segment models.Segment) bool {
		_, done := s.scanned[segment.FirstID]
		return !done
	})
	return unscanned.eachLoaded(s.view, s.columnNames(), func(segment string, cols *columns) { s.scanned[segment] = s.scan(cols) })
}

// newestBefore returns the last actions before an id, newest first.
func (s search) newestBefore(endID string, limit int) (actions []*models.Action, err error) {
	var ids []string
	for batch, err := range s.likely(s.view, s.segments.overlapping("", endID)) {
		if err != nil {
			return nil, err
		}
		more, err := s.newestIn(batch, endID, limit-len(ids))
		if err != nil {
			return nil, err
		}
		if ids = append(ids, more...); len(ids) == limit {
			break
		}
	}
	if len(ids) == 0 {
		return nil, nil
	}
	// No segment is trusted with who may see an action.
	err = selection.Brief(selection.VisibleOfFew(s.view, s.caller)).Where("id IN ?", ids).Order("id DESC").Find(&actions).Error
	return actions, err
}

// newestIn returns the last ids before endID in a batch of segments, newest first.
func (s search) newestIn(batch segments, endID string, limit int) (ids []string, err error) {
	if err := s.scanAll(batch); err != nil {
		return nil, err
	}
	matching := batch.where(func(segment models.Segment) bool { return len(s.scanned[segment.FirstID].positions) > 0 })
	err = matching.eachLoaded(s.view, []string{"ids"}, func(segment string, cols *columns) {
		for _, position := range s.scanned[segment].positions {
			if id := string(cols.IDs[position]); id < endID {
				ids = append(ids, id)
			}
		}
	})
	for _, segment := range batch.stale() {
		var more []string
		newest := s.actionsAmong(s.view, segment.FirstID, min(segment.EndID, endID)).Order("id DESC").Limit(limit)
		err = errors.Join(err, newest.Pluck("id", &more).Error)
		ids = append(ids, more...)
	}
	slices.Sort(ids)
	slices.Reverse(ids)
	return ids[:min(len(ids), limit)], err
}

// totals adds up the actions by currency and status. If it leaves older ones out, it says since when it counts.
func (s search) totals(whole bool) (groups []models.SegmentTotal, since models.Instant, err error) {
	rest := s.segments
	if s.answeredByTotals() {
		inside, edges := rest.inside(s.idRange())
		if groups, err = sumsBy("currency, status", sumsOfTotals, s.narrowTotals(inside.derived(s.view, "segment_totals"))); err != nil {
			return nil, 0, err
		}
		rest, whole = slices.Concat(edges, inside.stale()), true
		slices.SortFunc(rest, func(a, b models.Segment) int { return cmp.Compare(a.FirstID, b.FirstID) })
	}
	whole = whole || min(s.period.end, models.InstantOf(time.Now())) <= s.period.start.Add(WholeTotalsPeriod)

	tested := 0
	for batch, err := range s.likely(s.view, rest) {
		if err != nil {
			return nil, 0, err
		}
		if tested >= quickTotals && !whole {
			return groups, models.InstantOfID(batch[0].EndID), nil
		}
		if err := s.scanAll(batch); err != nil {
			return nil, 0, err
		}
		for _, segment := range batch {
			more := s.scanned[segment.FirstID].totals
			if segment.Stale {
				if more, err = sumsBy("currency, status", sumsOfActions, s.actionsAmong(s.view, segment.FirstID, segment.EndID)); err != nil {
					return nil, 0, err
				}
			}
			groups, tested = append(groups, more...), tested+segment.Size
		}
	}
	return groups, 0, nil
}

// answeredByTotals reports whether the segments' totals tell what meets the criteria from what does not.
func (c criteria) answeredByTotals() bool {
	return selection.SeesEverything(c.caller) && c.date == DateSubmitted && c.rule+c.target == "" &&
		c.reviews == nil && c.minorRanges == nil && len(c.votes)+len(c.words) == 0
}

// Service reports on the actions of a deployment.
type Service struct {
	store *store.Store
	db    *models.DB
	audit *audit.Log
}

// New returns the reports on a store's actions.
func New(stored *store.Store) *Service {
	return &Service{store: stored, db: stored.DB, audit: stored.Audit}
}

// MaxNames is the length past which a list of tools or agents may be incomplete. An agent can make up tools without end.
const MaxNames = 1000

// HistoryNames is what a filter can choose from: the names on all the actions that a caller may see, in order.
type HistoryNames struct {
	Tools, Agents []string
	// Reviewers have only an id, a name and an address.
	Reviewers []models.Person
	// known holds everyone whom the caller may know of.
	known []models.Person
}

// The fields whose names a segment stores for each audience.
const (
	toolField  = "tool"
	agentField = "agent"
	voterField = "voter"
)

func namesSeenBy(view *gorm.DB, all segments, caller auth.Caller) (HistoryNames, error) {
	if selection.SeesEverything(caller) {
		return allNames(view)
	}
	audiences := audiencesOf(caller)
	if len(audiences) == 0 {
		return HistoryNames{}, nil
	}
	// What a stale segment lists is still so, since only erasure takes an audience away, and that deletes the list.
	var seen []models.SegmentName
	if err := view.Distinct("field", "name").Where("audience IN ?", audiences).Find(&seen).Error; err != nil {
		return HistoryNames{}, err
	}
	for _, segment := range all.stale() {
		more, err := readNames(view.Where("audience IN ?", audiences), segment)
		if err != nil {
			return HistoryNames{}, err
		}
		seen = append(seen, more...)
	}
	byField := map[string][]string{voterField: {caller.Person.ID}}
	for _, row := range seen {
		byField[row.Field] = append(byField[row.Field], row.Name)
	}
	names := HistoryNames{Tools: lists.Union(byField[toolField], nil), Agents: lists.Union(byField[agentField], nil)}
	err := view.Select("id", "email", "name").Where("id IN ?", lists.Union(byField[voterField], nil)).Order("email").Find(&names.known).Error
	names.Reviewers = names.known
	return names, err
}

// readNames returns the names on a segment's actions, some of them more than once. db may hold a condition on the audience.
func readNames(db *gorm.DB, segment models.Segment) (names []models.SegmentName, err error) {
	viewers := rowsOf(db, "viewers", "viewers.action_id", segment.FirstID, segment.EndID).Session(&gorm.Session{})
	// PostgreSQL needs the range on both sides, or it may read the other table whole. To SQLite, CROSS says which comes first.
	joined := func(table, id string) *gorm.DB {
		return viewers.Joins("CROSS JOIN "+table).Where(id+" = viewers.action_id AND "+id+" >= ? AND "+id+" < ?", segment.FirstID, segment.EndID)
	}
	var audience, tool, agent, voter string
	add := func(field, name string) {
		names = append(names, models.SegmentName{Segment: segment.FirstID, Audience: audience, Field: field, Name: name})
	}
	err = errors.Join(
		eachRow(joined("actions", "actions.id").Select("DISTINCT audience, tool, agent"), []any{&audience, &tool, &agent}, func() error {
			add(toolField, tool)
			add(agentField, agent)
			return nil
		}),
		eachRow(joined("votes", "votes.action_id").Select("DISTINCT audience, person_id"), []any{&audience, &voter}, func() error {
			add(voterField, voter)
			return nil
		}),
	)
	return names, err
}

func allNames(view *gorm.DB) (names HistoryNames, err error) {
	var voters []string
	err = errors.Join(
		distinctValues(view, "actions", "tool", MaxNames+1).Scan(&names.Tools).Error,
		distinctValues(view, "actions", "agent", MaxNames+1).Scan(&names.Agents).Error,
		distinctValues(view, "votes", "person_id", math.MaxInt32).Scan(&voters).Error,
		view.Select("id", "email", "name", "roles").Order("email").Find(&names.known).Error,
	)
	for _, person := range names.known {
		if slices.Contains(person.Roles, models.RoleReviewer) || slices.Contains(voters, person.ID) {
			names.Reviewers = append(names.Reviewers, person)
		}
	}
	slices.Sort(names.Tools)
	slices.Sort(names.Agents)
	return names, err
}

// distinctValues skips through a column's index from one value to the next, which neither database does by itself.
func distinctValues(view *gorm.DB, table, column string, limit int) *gorm.DB {
	return view.Raw(fmt.Sprintf(`WITH RECURSIVE names(name) AS (
			SELECT MIN(%[2]s) FROM %[1]s
			UNION ALL SELECT (SELECT MIN(%[2]s) FROM %[1]s WHERE %[2]s > name) FROM names WHERE name IS NOT NULL
		) SELECT name FROM names WHERE name <> '' LIMIT ?`, table, column), limit)
}
