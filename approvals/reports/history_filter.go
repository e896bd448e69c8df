package reports

import (
	"cmp"
	"maps"
	"math/big"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/approvals/internal/selection"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/money"
	"github.com/twokey/twokey/internal/zone"
	"github.com/twokey/twokey/models"
)

// The dates that a period can be about.
const (
	DateSubmitted = "submitted"
	DateDecided   = "decided"
	DateFinished  = "finished"
	// DateVoted is the time of the votes that the filter asks for, or else of any vote.
	DateVoted = "voted"
)

// What a filter can ask of an action's review.
const (
	ReviewSent    = "sent"
	ReviewDecided = "decided"
	ReviewExpired = "expired"
	ReviewEnded   = "ended"
)

// EveryAgent is the agent by which a filter selects all but admins' requests. No agent can bear this name.
const EveryAgent = "(agents)"

var reviewFilters = map[string][]reviewState{
	ReviewSent:    {reviewDecided, reviewExpired, reviewUndecided},
	ReviewDecided: {reviewDecided},
	ReviewExpired: {reviewExpired},
	ReviewEnded:   {reviewDecided, reviewExpired},
}

// UncountedReasons lists why a vote may not count.
func UncountedReasons() []api.Uncounted {
	return []api.Uncounted{
		api.UncountedWithdrawn, api.UncountedVoided, api.UncountedVoterDisabled, api.UncountedSeatGone, api.UncountedSignInTooOld,
		api.UncountedPasskeyRequired, api.UncountedSlackNotAllowed,
	}
}

// HistoryFilter selects actions, in the words that a person typed. An empty field selects all.
type HistoryFilter struct {
	// From and To are the period's first and last day in Zone, as 2027-01-31. Zone is an IANA name, by default UTC.
	From, To, Zone string
	// Since and Until bound the period by RFC 3339 times. Until is not part of it.
	Since, Until string
	// Date says which of an action's times must lie in the period, by default that of its submission.
	Date     string
	Statuses []api.Status
	// Tool, Agent and Rule are whole names.
	Tool, Agent, Rule string
	Review            string
	// ApprovedBy and RejectedBy are the address of someone whose vote counts.
	ApprovedBy, RejectedBy string
	// Reviewer is the address, or part of the address, of someone who voted. Uncounted says why that vote does not count.
	Reviewer, Uncounted string
	// Target is part of a target's key.
	Target string
	// Min and Max are in major units of each action's own currency, unless they name one.
	Min, Max, Currency string
	Search             string
}

// parameters returns the filter's texts by their names in an address.
func (f *HistoryFilter) parameters() map[string]*string {
	return map[string]*string{
		"from": &f.From, "to": &f.To, "tz": &f.Zone, "since": &f.Since, "until": &f.Until, "date": &f.Date,
		"tool": &f.Tool, "agent": &f.Agent, "rule": &f.Rule, "review": &f.Review,
		"approved_by": &f.ApprovedBy, "rejected_by": &f.RejectedBy, "reviewer": &f.Reviewer, "uncounted": &f.Uncounted,
		"target": &f.Target, "min": &f.Min, "max": &f.Max, "currency": &f.Currency, "q": &f.Search,
	}
}

// FilterOf reads a filter from the query of an address.
func FilterOf(query url.Values) (f HistoryFilter) {
	for name, text := range f.parameters() {
		*text = strings.TrimSpace(query.Get(name))
	}
	for status := range strings.SplitSeq(strings.Join(query["status"], ","), ",") {
		if status = strings.TrimSpace(status); status != "" {
			f.Statuses = append(f.Statuses, api.Status(status))
		}
	}
	return f
}

// Query is the reverse of FilterOf.
func (f HistoryFilter) Query() url.Values {
	query := url.Values{"status": {strings.Join(lists.Map(f.Statuses, func(s api.Status) string { return string(s) }), ",")}}
	for name, text := range f.parameters() {
		query.Set(name, *text)
	}
	maps.DeleteFunc(query, func(_ string, values []string) bool { return values[0] == "" })
	return query
}

// HasPeriod reports whether the filter bounds a date.
func (f HistoryFilter) HasPeriod() bool { return f.From+f.To+f.Since+f.Until != "" }

// criteria is a filter that has been checked, together with what its caller may see.
// They are applied to the tables by history_sql.go, and to segments by history_scan.go.
type criteria struct {
	caller auth.Caller
	// date is DateSubmitted if there is no period.
	date              string
	period            interval
	statuses          []api.Status
	tool, agent, rule string
	reviews           []reviewState
	amounts           AmountRange
	// minorRanges is amounts for every currency, or nil if that has neither end.
	minorRanges []money.Range
	// An action must have a vote that meets each of votes.
	votes []voteCriteria
	// words and target are in lower case.
	words  []string
	target string
}

// interval holds the instants from start up to end.
type interval struct{ start, end models.Instant }

// endOfTime is the last instant that an id has the digits for.
const endOfTime = 1<<56 - 1

var allTime = interval{0, endOfTime}

func (i interval) holds(at models.Instant) bool { return i.start <= at && at < i.end }

// ids returns the range of the actions that were submitted in the interval, since ids sort by that time.
func (i interval) ids() (firstID, endID string) {
	if i.start > 0 {
		firstID = models.FirstID(models.ActionIDPrefix, i.start)
	}
	if i.end >= endOfTime {
		return firstID, endOfIDs
	}
	return firstID, models.FirstID(models.ActionIDPrefix, i.end)
}

// voteCriteria selects votes. A nil list, like an empty vote, selects all.
type voteCriteria struct {
	personIDs []string
	vote      api.Vote
	uncounted []api.Uncounted
	cast      interval
}

// AmountRange is how a filter's amounts were read. A nil end is open, and an empty currency stands for each.
type AmountRange struct {
	Least, Most *big.Rat
	Currency    string
}

func invalid(format string, args ...any) error {
	return api.Problemf(api.ProblemInvalidParameter, format, args...)
}

// criteria says what is wrong with the filter, if anything. people holds all whom the caller may know of.
func (f HistoryFilter) criteria(view *gorm.DB, caller auth.Caller, people []models.Person) (c criteria, err error) {
	for _, text := range f.parameters() {
		*text = models.Storable(strings.TrimSpace(*text))
	}
	c = criteria{
		caller: caller, date: cmp.Or(f.Date, DateSubmitted), statuses: slices.Compact(slices.Sorted(slices.Values(f.Statuses))),
		tool: f.Tool, agent: f.Agent, rule: f.Rule, reviews: reviewFilters[f.Review],
		words: lists.Map(selection.SearchWords(f.Search), selection.Searchable),
	}
	switch {
	case !slices.Contains([]string{DateSubmitted, DateDecided, DateFinished, DateVoted}, c.date):
		return c, invalid("%q is not a date of an action. Choose submitted, decided, finished or voted.", f.Date)
	case f.Review != "" && c.reviews == nil:
		return c, invalid("%q is not a state of a review. Choose sent, decided, expired or ended.", f.Review)
	case !f.HasPeriod():
		c.date = DateSubmitted
	}
	if err := selection.CheckStatuses(f.Statuses); err != nil {
		return c, err
	}
	if c.period, err = f.period(); err != nil {
		return c, err
	}
	if c.date != DateSubmitted {
		c.period.start = max(c.period.start, 1) // Zero is for what has not happened.
	}
	if c.amounts, err = f.amounts(); err != nil {
		return c, err
	}
	if c.amounts.Least != nil || c.amounts.Most != nil {
		c.minorRanges = money.Ranges(c.amounts.Least, c.amounts.Most)
	}
	if c.votes, err = f.votes(roster{caller, people}); err != nil {
		return c, err
	}
	if c.date == DateVoted {
		if len(c.votes) == 0 {
			c.votes = []voteCriteria{{}}
		}
		for i := range c.votes {
			c.votes[i].cast = c.period
		}
	}
	if f.Target != "" {
		// The database lowers this as it does the labels, and SQLite lowers only ASCII.
		err = view.Raw("SELECT LOWER(?)", f.Target).Scan(&c.target).Error
	}
	return c, err
}

func (f HistoryFilter) period() (interval, error) {
	location, err := zone.Load(f.Zone)
	if err != nil {
		return interval{}, err
	}
	midnight := func(text string, daysLater int) (time.Time, error) {
		date, err := time.Parse(time.DateOnly, text)
		if err != nil {
			return date, invalid("%q is not a day. Write it as 2027-01-31.", text)
		}
		return zone.StartOfDay(date.AddDate(0, 0, daysLater), location), nil
	}
	exactly := func(text string, _ int) (time.Time, error) {
		at, err := time.Parse(time.RFC3339, text)
		if err != nil {
			return at, invalid("%q is not a time. Write it as 2027-01-31T09:00:00Z, or with an offset such as -08:00.", text)
		}
		return at, nil
	}
	period, startText, endText := interval{-1 << 62, 1 << 62}, "", ""
	for _, bounds := range []struct {
		start, end string
		parse      func(text string, daysLater int) (time.Time, error)
	}{{f.From, f.To, midnight}, {f.Since, f.Until, exactly}} {
		if bounds.start != "" {
			start, err := bounds.parse(bounds.start, 0)
			if err != nil {
				return period, err
			}
			if models.InstantOf(start) > period.start {
				period.start, startText = models.InstantOf(start), bounds.start
			}
		}
		if bounds.end != "" {
			end, err := bounds.parse(bounds.end, 1)
			if err != nil {
				return period, err
			}
			if models.InstantOf(end) < period.end {
				period.end, endText = models.InstantOf(end), bounds.end
			}
		}
	}
	if period.end <= period.start {
		return period, invalid("The period ends on %s, before it begins on %s.", endText, startText)
	}
	return interval{min(max(period.start, 0), endOfTime), min(max(period.end, 0), endOfTime)}, nil
}

// amounts takes a bound such as $500 to ask for that currency too, and reads both bounds in it.
func (f HistoryFilter) amounts() (r AmountRange, err error) {
	if f.Currency != "" {
		if r.Currency, err = money.Currency(f.Currency); err != nil {
			return r, invalid("%v.", err)
		}
	}
	for _, text := range []string{f.Min, f.Max} {
		_, named, _ := money.ParseTyped(text) // What is wrong with it is reported below.
		r.Currency = cmp.Or(r.Currency, named)
	}
	read := func(text string) (*big.Rat, error) {
		if text == "" {
			return nil, nil
		}
		major, _, err := money.ParseTyped(text)
		if r.Currency != "" {
			major, err = money.ParseTypedIn(text, r.Currency)
		}
		if err != nil {
			return nil, invalid("%v.", err)
		}
		return major, nil
	}
	if r.Least, err = read(f.Min); err != nil {
		return r, err
	}
	if r.Most, err = read(f.Max); err != nil {
		return r, err
	}
	if r.Least != nil && r.Most != nil && r.Least.Cmp(r.Most) > 0 {
		return r, invalid("The least amount, %s, is more than the greatest, %s.", f.Min, f.Max)
	}
	return r, nil
}

func (f HistoryFilter) votes(known roster) (votes []voteCriteria, err error) {
	for _, counted := range []struct {
		address string
		vote    api.Vote
	}{{f.ApprovedBy, api.Approve}, {f.RejectedBy, api.Reject}} {
		if counted.address == "" {
			continue
		}
		personIDs, err := known.exactly(counted.address)
		if err != nil {
			return nil, err
		}
		votes = append(votes, voteCriteria{personIDs: personIDs, vote: counted.vote, uncounted: []api.Uncounted{""}, cast: allTime})
	}
	if f.Reviewer+f.Uncounted == "" {
		return votes, nil
	}
	cast := voteCriteria{cast: allTime}
	if reason := api.Uncounted(f.Uncounted); reason != "" {
		if !slices.Contains(UncountedReasons(), reason) {
			return nil, invalid("%q is no reason why a vote does not count. "+
				"Choose withdrawn, voided, voter_disabled, seat_gone, sign_in_too_old, passkey_required or slack_not_allowed.", reason)
		}
		cast.uncounted = []api.Uncounted{reason}
	}
	if f.Reviewer != "" {
		cast.personIDs, err = known.matching(f.Reviewer)
	}
	return append(votes, cast), err
}

// roster finds the ids of people among those whom a caller may know of, so that a filter gives no other account away.
type roster struct {
	caller auth.Caller
	people []models.Person
}

var wholeAddress = regexp.MustCompile(`^[^@]+@[^@]+\.[^@.]+$`)

func (r roster) exactly(address string) (ids []string, err error) {
	for _, person := range r.people {
		if person.Email == auth.NormalizeEmail(address) {
			return []string{person.ID}, nil
		}
	}
	switch {
	case !strings.Contains(address, "@"):
		return nil, invalid("%q is not an address. Give a person's whole address, such as ana@example.com.", address)
	case selection.SeesEverything(r.caller):
		return nil, invalid("Nobody has the address %q.", address)
	}
	return nil, invalid("Nobody with the address %q has voted on an action that you may see.", address)
}

// matching takes a whole address for one person's, and any other text for part of an address.
func (r roster) matching(text string) (ids []string, err error) {
	if ids, err = r.exactly(text); err == nil || wholeAddress.MatchString(text) {
		return ids, err
	}
	ids = []string{}
	for _, person := range r.people {
		if strings.Contains(person.Email, auth.NormalizeEmail(text)) {
			ids = append(ids, person.ID)
		}
	}
	return ids, nil
}
