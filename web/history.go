package web

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/reports"
	"github.com/twokey/twokey/internal/export"
	"github.com/twokey/twokey/internal/money"
	"github.com/twokey/twokey/models"
)

// HistoryView is the history page.
type HistoryView struct {
	reports.History
	Page Page
	// Filter always names its zone.
	Filter reports.HistoryFilter
	// Fault says what is wrong with the filter, or is empty.
	Fault string
}

func historyURL(filter reports.HistoryFilter) string { return "/history?" + filter.Query().Encode() }

// filtered reports whether the filter asks for anything. A zone and a date say only how a period is read.
func (v HistoryView) filtered() bool {
	query := v.Filter.Query()
	query.Del("tz")
	query.Del("date")
	return len(query) > 0
}

func (v HistoryView) clearURL() string {
	return historyURL(reports.HistoryFilter{Zone: v.Page.Zone.String()})
}

// refined reports whether one of the fields that fold away is in use.
func (v HistoryView) refined() bool {
	f := v.Filter
	return f.ApprovedBy+f.RejectedBy+f.Reviewer+f.Uncounted+f.Review+f.Tool+f.Agent+f.Rule+f.Target+f.Min+f.Max+f.Currency != ""
}

// partial reports whether the count and the totals leave out older actions.
func (v HistoryView) partial() bool { return v.CountedSince != 0 }

func (v HistoryView) heading() string {
	if v.partial() {
		return "At least " + countOf(max(v.Count, len(v.Rows.Items)), "action")
	}
	return countOf(v.Count, "action")
}

func (v HistoryView) exportURL(format export.Format) string {
	return address("/history/export", v.Filter.Query(), "format", string(format))
}

// reading says in words how the period and the amounts of a valid filter were read.
func (v HistoryView) reading() string {
	f, sentences := v.Filter, []string{}
	if f.HasPeriod() {
		date := dateChoices[slices.IndexFunc(dateChoices, func(c choice) bool { return c.value == cmp.Or(f.Date, reports.DateSubmitted) })]
		words := []string{date.label}
		for _, bound := range []struct{ word, text, layout, shown string }{
			{"from", f.From, time.DateOnly, "Mon 2 Jan 2006"}, {"to", f.To, time.DateOnly, "Mon 2 Jan 2006"},
			{"since", f.Since, time.RFC3339, "2 Jan 2006, 15:04"}, {"until", f.Until, time.RFC3339, "2 Jan 2006, 15:04"},
		} {
			at, err := time.Parse(bound.layout, bound.text)
			if bound.layout == time.RFC3339 {
				at = at.In(v.Page.Zone)
			}
			if err == nil {
				words = append(words, bound.word, at.Format(bound.shown))
			}
		}
		sentences = append(sentences, strings.Join(words, " ")+".")
	}
	if r := v.Amounts; r.Least != nil || r.Most != nil {
		amounts := "Amounts"
		if r.Least != nil {
			amounts += " from " + money.Decimal(r.Least)
		}
		if r.Most != nil {
			amounts += " up to " + money.Decimal(r.Most)
		}
		sentences = append(sentences, amounts+" in "+cmp.Or(r.Currency, "any currency")+".")
	}
	return strings.Join(sentences, " ")
}

// choice is an option of a select.
type choice struct{ value, label string }

var (
	anyChoice   = choice{"", "Any"}
	dateChoices = []choice{
		{reports.DateSubmitted, "Submitted"}, {reports.DateDecided, "Decided"}, {reports.DateFinished, "Finished"}, {reports.DateVoted, "Voted on"},
	}
	reviewChoices = []choice{
		anyChoice, {reports.ReviewSent, "Sent to review"}, {reports.ReviewDecided, "Decided by people"},
		{reports.ReviewExpired, "Ran out"}, {reports.ReviewEnded, "Decided or ran out"},
	}
)

// including adds what an address asks for to choices that lack it, so that the form keeps it.
func including(choices []choice, value string) []choice {
	if slices.ContainsFunc(choices, func(c choice) bool { return c.value == value }) {
		return choices
	}
	return append(slices.Clone(choices), choice{value, strings.ReplaceAll(value, ",", ", ")})
}

// anyOr offers each value under its label, after the choice of any.
func anyOr[Value ~string](values []Value, label func(Value) string) []choice {
	choices := []choice{anyChoice}
	for _, value := range values {
		choices = append(choices, choice{string(value), label(value)})
	}
	return choices
}

func nameChoices(names []string) []choice {
	return anyOr(names, func(name string) string { return name })
}

// agentNames offers to leave admins' requests out, if there are any.
func (v HistoryView) agentNames() []string {
	if !slices.Contains(v.Names.Agents, api.RequestAgent) {
		return v.Names.Agents
	}
	return slices.Concat([]string{reports.EveryAgent}, v.Names.Agents)
}

func statusLabel(status api.Status) string { return looks[status].label }

func (v HistoryView) reviewerChoices() []choice {
	choices := []choice{{"", "Anyone"}}
	for _, person := range v.Names.Reviewers {
		choices = append(choices, choice{person.Email, person.Label()})
	}
	return choices
}

// shortcut is a button that sets the period.
type shortcut struct{ name, label, from, to string }

// shortcutsAt goes by the calendar of the time's zone. Weeks begin on Monday.
func shortcutsAt(now time.Time) []shortcut {
	year, month, day := now.Date()
	monday := day - int(now.Weekday()+6)%7
	date := func(monthsLater time.Month, day int) string {
		return time.Date(year, month+monthsLater, day, 0, 0, 0, 0, time.UTC).Format(time.DateOnly)
	}
	return []shortcut{
		{"all", "All time", "", ""},
		{"today", "Today", date(0, day), date(0, day)},
		{"7d", "7 days", date(0, day-6), date(0, day)},
		{"last-week", "Last week", date(0, monday-7), date(0, monday-1)},
		{"month", "This month", date(0, 1), date(1, 0)},
		{"last-month", "Last month", date(-1, 1), date(0, 0)},
	}
}

func (s shortcut) sets(f reports.HistoryFilter) bool {
	return f.From == s.from && f.To == s.to && f.Since+f.Until == ""
}

// ShortcutURL returns the address of a filter with the period that a button names, as of now, or "" if none has that name.
// The buttons send the whole form, so they keep what was picked, and an address with days means the same tomorrow.
func ShortcutURL(filter reports.HistoryFilter, name string, now time.Time) string {
	for _, s := range shortcutsAt(now) {
		if s.name == name {
			filter.From, filter.To, filter.Since, filter.Until = s.from, s.to, "", ""
			return historyURL(filter)
		}
	}
	return ""
}

// withoutAmount counts the actions that no total holds, unless none has an amount.
func (v HistoryView) withoutAmount() int {
	if len(v.Totals) == 0 {
		return 0
	}
	count := v.Count
	for _, totals := range v.Totals {
		count -= totals.Proposed.Count
	}
	return count
}

// otherZones lists the zones that a report offers to switch to: the reader's own, and UTC.
func otherZones(page Page) []string {
	zones := slices.Compact([]string{page.ReaderZone.String(), "UTC"})
	return slices.DeleteFunc(zones, func(name string) bool { return name == page.Zone.String() })
}

// voteLine is one statement about what decided an action. Names and note can be empty.
type voteLine struct{ words, names, note string }

// decisionLines says what decided an action or how far its review got, and then what became of every other vote.
func decisionLines(row reports.HistoryRow) (lines []voteLine) {
	names := func(vote api.Vote) string {
		var labels []string
		for _, v := range row.Counted(vote) {
			labels = append(labels, v.Voter.Label())
		}
		return strings.Join(labels, ", ")
	}
	decision, _ := reports.DecisionOf(row.Action)
	approvers := names(api.Approve)
	switch {
	case decision == reports.Rejected:
		lines = append(lines, naming("Rejected", "by", names(api.Reject)))
	case decision == reports.Approved:
		lines = append(lines, naming("Approved", "by", approvers))
	case row.Status == api.StatusPending:
		lines = append(lines, naming(fmt.Sprintf("%d of %s", row.ApprovalsGiven, countOf(row.ApprovalsNeeded, "approval")), "from", approvers))
	case unreviewedOutcome(row.Action) != "":
		lines = append(lines, voteLine{words: unreviewedOutcome(row.Action)})
	}
	if row.Status == api.StatusCancelled {
		lines = append(lines, naming("Cancelled", "by", row.DecidedBy))
	}
	if approvers != "" && decision != reports.Approved && row.Status != api.StatusPending {
		lines = append(lines, naming("Had an approval", "from", approvers))
	}
	for _, v := range row.Uncounted() {
		lines = append(lines, voteLine{"Not counted:", v.Voter.Label(), "(" + uncountedText(v.Uncounted) + ")"})
	}
	return lines
}

func naming(words, preposition, names string) voteLine {
	if names == "" {
		return voteLine{words: words}
	}
	return voteLine{words: words + " " + preposition, names: names}
}

// unreviewedOutcome says what decided an action, if no person did.
func unreviewedOutcome(a *models.Action) string {
	decision, _ := reports.DecisionOf(a)
	switch {
	case a.Code == api.CodePaused:
		return "Stopped by a pause"
	case a.Code == api.CodeToolNotAllowed:
		return "Not allowed for its agent"
	case a.Code == api.CodeRunStopped:
		return "Its run was stopped"
	case a.Code == api.CodeRunWindowExpired && decision == reports.Expired:
		return "Allowed, but not run in time"
	}
	return map[reports.Decision]string{
		reports.Allowed: "Allowed by policy",
		reports.Granted: "Covered by a grant",
		reports.Denied:  "Denied by policy",
		reports.Expired: "Nobody decided in time",
		reports.Ended:   "Ended before a decision",
	}[decision]
}
