package reports

import (
	"cmp"
	"context"
	"maps"
	"math/big"
	"slices"
	"time"

	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/money"
	"github.com/twokey/twokey/internal/zone"
	"github.com/twokey/twokey/models"
)

// Period is a run of steps, of which the last holds the present. A day or a week is as long as its zone makes it.
type Period struct {
	Name, Label string
	Step        time.Duration
	Steps       int
}

// Periods lists the periods that insights can cover.
func Periods() []Period {
	return []Period{
		{"24h", "24 hours", time.Hour, 24}, {"7d", "7 days", day, 7}, {"30d", "30 days", day, 30},
		{"90d", "90 days", day, 90}, {"52w", "52 weeks", 7 * day, 52},
	}
}

// Insights describes the actions that were submitted in a period, and the votes that were cast in it. It leaves admins' requests out.
type Insights struct {
	Period Period
	Zone   *time.Location
	// Whole covers the period, and Steps each of its steps.
	Whole Activity
	Steps []Activity
	// Amounts is by currency and then largest first. Rules and Reviewers are busiest first.
	Amounts   []ToolTotals
	Rules     []RuleUse
	Reviewers []ReviewerHabits
}

// Activity is what became of the actions that were submitted in some stretch of time.
type Activity struct {
	// Start and End are in the zone of the insights.
	Start, End time.Time
	Count      int
	ByStatus   map[api.Status]int
	// Reviewed counts those sent to people, and Expired those of them that nobody decided in time.
	Reviewed, Expired int
	// Decisions holds the time from being sent to review to being approved or rejected.
	Decisions Durations
}

// Durations is a sample, shortest first.
type Durations []time.Duration

// Percentile returns the shortest duration that p percent of the sample do not exceed, or zero for an empty one.
func (d Durations) Percentile(p int) time.Duration {
	if len(d) == 0 {
		return 0
	}
	return d[max((len(d)*p+99)/100, 1)-1]
}

// ToolTotals is the amounts of one tool in one currency.
type ToolTotals struct {
	Tool string
	Totals
}

// RuleUse counts the actions that a rule matched.
type RuleUse struct {
	Name                      string
	Count, Reviewed, Rejected int
}

// Insights returns the figures of the named period, by default 30 days, in the hours and days of a zone.
// They are for an auditor or an admin.
func (s *Service) Insights(ctx context.Context, caller auth.Caller, periodName string, location *time.Location) (*Insights, error) {
	if caller.Require(models.RoleAuditor) != nil && caller.Require(models.RoleAdmin) != nil {
		return nil, api.Problemf(api.ProblemForbidden, "This needs the auditor or the admin role.")
	}
	chosen := slices.IndexFunc(Periods(), func(p Period) bool { return p.Name == cmp.Or(periodName, "30d") })
	if chosen < 0 {
		return nil, api.Problemf(api.ProblemInvalidParameter, "%q is not a period. Choose 24h, 7d, 30d, 90d or 52w.", periodName)
	}
	now, err := s.db.Now(ctx)
	if err != nil {
		return nil, err
	}
	in := &Insights{Period: Periods()[chosen], Zone: location}
	bounds := in.Period.bounds(now.Time().In(location))
	in.Whole = Activity{Start: bounds[0], End: bounds[len(bounds)-1], ByStatus: map[api.Status]int{}}
	for i := range in.Period.Steps {
		in.Steps = append(in.Steps, Activity{Start: bounds[i], End: bounds[i+1], ByStatus: map[api.Status]int{}})
	}
	// One snapshot makes the figures agree with each other.
	return in, s.db.Survey(ctx, func(view *gorm.DB) error {
		all, err := segmentsIn(view)
		if err != nil {
			return err
		}
		if in.Reviewers, err = reviewerHabits(view, all, in.Whole.interval()); err != nil {
			return err
		}
		return in.readActions(view, all)
	})
}

// bounds returns the start of each step, and the end of the last, in the zone of now. Weeks begin on Monday.
func (p Period) bounds(now time.Time) []time.Time {
	bounds := make([]time.Time, p.Steps+1)
	_, offset := now.Zone()
	shift := time.Duration(offset) * time.Second
	// On the wall clock, steps are of equal length. Go's zero time is a Monday at midnight.
	lastStep := now.UTC().Add(shift).Truncate(p.Step)
	for i := range bounds {
		wall := lastStep.Add(time.Duration(i+1-p.Steps) * p.Step)
		if p.Step < day {
			bounds[i] = wall.Add(-shift).In(now.Location())
		} else {
			bounds[i] = zone.StartOfDay(wall, now.Location())
		}
	}
	return bounds
}

func (activity *Activity) interval() interval {
	return interval{models.InstantOf(activity.Start), models.InstantOf(activity.End)}
}

// readActions fills in all but the reviewers.
func (in *Insights) readActions(view *gorm.DB, all segments) error {
	firstID, endID := in.Whole.interval().ids()
	whole := map[kind]sum{}
	add := func(_ string, cols *columns) {
		for i := range in.Steps {
			in.Steps[i].addColumns(cols, whole)
		}
	}
	period := all.overlapping(firstID, endID)
	if err := period.eachLoaded(view, []string{"kinds", "amounts", DateSubmitted, "waits"}, add); err != nil {
		return err
	}
	for _, segment := range period.stale() {
		var cols columns
		if err := cols.readActions(rowsOf(view, "actions", "id", max(segment.FirstID, firstID), min(segment.EndID, endID))); err != nil {
			return err
		}
		add(segment.FirstID, &cols)
	}
	for _, step := range in.Steps {
		slices.Sort(step.Decisions)
		in.Whole.Decisions = append(in.Whole.Decisions, step.Decisions...)
	}
	slices.Sort(in.Whole.Decisions)
	for k, s := range whole {
		in.Whole.add(k, s.count)
	}
	in.Amounts, in.Rules = amountsByTool(whole), ruleUses(whole)
	return nil
}

// addColumns counts the agents' actions that were submitted in the activity's time, and adds them to whole as well.
func (activity *Activity) addColumns(cols *columns, whole map[kind]sum) {
	first, _ := slices.BinarySearch(cols.Submitted, activity.Start.UnixMicro())
	end, _ := slices.BinarySearch(cols.Submitted, activity.End.UnixMicro())
	if first == end {
		return
	}
	for k, s := range cols.sumsByKind(upTo(first, end)) {
		if k.Agent != models.RequestAgent {
			activity.add(k, s.count)
			whole[k] = whole[k].plus(s)
		}
	}
	decided := cols.Kinds.test(func(k kind) bool { return k.Review == reviewDecided && k.Agent != models.RequestAgent })
	for i := first; i < end; i++ {
		if decided(i) {
			activity.Decisions = append(activity.Decisions, time.Duration(cols.Waits[i])*time.Microsecond)
		}
	}
}

func (activity *Activity) add(k kind, count int) {
	activity.Count += count
	activity.ByStatus[k.Status] += count
	if k.Review != notReviewed {
		activity.Reviewed += count
	}
	if k.Review == reviewExpired {
		activity.Expired += count
	}
}

func amountsByTool(sums map[kind]sum) []ToolTotals {
	amounts := map[[2]string]ToolTotals{}
	for k, s := range sums {
		if k.Currency == "" {
			continue
		}
		key := [2]string{k.Currency, k.Tool}
		totals, seen := amounts[key]
		if !seen {
			totals = ToolTotals{Tool: k.Tool, Totals: newTotals(k.Currency)}
		}
		totals.add(k.total(s))
		amounts[key] = totals
	}
	return slices.SortedFunc(maps.Values(amounts), func(a, b ToolTotals) int {
		return cmp.Or(cmp.Compare(a.Currency, b.Currency), b.Paid.Sum.Minor().Cmp(a.Paid.Sum.Minor()), cmp.Compare(a.Tool, b.Tool))
	})
}

func ruleUses(sums map[kind]sum) []RuleUse {
	uses := map[string]RuleUse{}
	for k, s := range sums {
		for _, name := range k.Rules.names() {
			use := uses[name]
			use.Name, use.Count = name, use.Count+s.count
			if k.Review != notReviewed {
				use.Reviewed += s.count
			}
			if k.Status == api.StatusRejected {
				use.Rejected += s.count
			}
			uses[name] = use
		}
	}
	return slices.SortedFunc(maps.Values(uses), func(a, b RuleUse) int { return cmp.Or(b.Count-a.Count, cmp.Compare(a.Name, b.Name)) })
}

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

// votesByPerson returns the votes that were cast in a period on agents' actions, however old those are.
func votesByPerson(view *gorm.DB, all segments, period interval) (map[string][]timedVote, error) {
	votes := map[string][]timedVote{}
	earlierActions := 0
	add := func(cast voteColumns, byAgent func(action int) bool) {
		for i, action := range cast.Actions {
			if b, castAt := &cast.Ballots.Values[cast.Ballots.Index[i]], models.Instant(cast.Cast[i]); period.holds(castAt) && byAgent(action) {
				votes[b.PersonID] = append(votes[b.PersonID], timedVote{b, earlierActions + action, models.Instant(cast.Asked[i]), castAt})
			}
		}
		if len(cast.Actions) > 0 {
			earlierActions += slices.Max(cast.Actions) + 1
		}
	}
	active := all.activeIn(period)
	err := active.eachLoaded(view, []string{"votes", "kinds"}, func(_ string, cols *columns) {
		add(cols.Votes, cols.Kinds.test(func(k kind) bool { return k.Agent != models.RequestAgent }))
	})
	if err != nil {
		return nil, err
	}
	for _, stale := range slices.Backward(active.staleRanges()) {
		selected := rowsOf(view, "votes", "action_id", stale.FirstID, stale.EndID).
			Where("action_id NOT IN (SELECT id FROM actions WHERE agent = ?)", models.RequestAgent)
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
		add(cols.Votes, func(int) bool { return true })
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

// Subtotal is a number of actions and the sum of their amounts.
type Subtotal struct {
	Count int
	Sum   money.Sum
}

// Totals splits what was proposed in one currency by what became of it.
type Totals struct {
	Currency string
	// Paid succeeded, Unknown may have, Open still may, and NotPaid never will. Proposed is all four.
	Paid, Unknown, Open, NotPaid, Proposed Subtotal
}

func newTotals(currency string) Totals {
	none := Subtotal{Sum: money.Sum{Currency: currency}}
	return Totals{Currency: currency, Paid: none, Unknown: none, Open: none, NotPaid: none, Proposed: none}
}

func (t *Totals) add(group models.SegmentTotal) {
	minor := new(big.Int).Lsh(big.NewInt(group.High), models.SumShift)
	minor.Add(minor, big.NewInt(group.Low))
	part := &t.NotPaid
	switch status := group.Status; {
	case status == api.StatusSucceeded:
		part = &t.Paid
	case status == api.StatusUnknown:
		part = &t.Unknown
	case !status.Done():
		part = &t.Open
	}
	for _, subtotal := range []*Subtotal{part, &t.Proposed} {
		*subtotal = Subtotal{Count: subtotal.Count + group.Count, Sum: subtotal.Sum.Plus(minor)}
	}
}

// sum adds up actions as sumsOfActions does.
type sum struct {
	count     int
	high, low int64
}

func (s *sum) add(minor int64) {
	s.count++
	s.high += minor >> models.SumShift
	s.low += minor & (1<<models.SumShift - 1)
}

func (s sum) plus(other sum) sum {
	return sum{s.count + other.count, s.high + other.high, s.low + other.low}
}

const (
	// sumsOfActions selects their count, and their amounts in two parts. Summed whole, huge amounts would overflow.
	sumsOfActions = "COUNT(*) AS count, CAST(COALESCE(SUM(amount_minor >> 24), 0) AS BIGINT) AS high, " +
		"CAST(COALESCE(SUM(amount_minor & 16777215), 0) AS BIGINT) AS low"
	sumsOfTotals = "CAST(SUM(count) AS BIGINT) AS count, CAST(SUM(high) AS BIGINT) AS high, CAST(SUM(low) AS BIGINT) AS low"
)

// sumsBy groups actions, or segments' totals, and selects the sums of each group.
func sumsBy(groupBy, sums string, rows *gorm.DB) (groups []models.SegmentTotal, err error) {
	err = rows.Select(groupBy + ", " + sums).Group(groupBy).Scan(&groups).Error
	return groups, err
}
