package web

import (
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/reports"
	"github.com/twokey/twokey/internal/export"
	"github.com/twokey/twokey/models"
)

// HistoryView is the history page.
type HistoryView struct {
	reports.History
	Page   Page
	Filter reports.HistoryFilter
	Names  reports.HistoryNames
	// Fault says what is wrong with the filter, or is empty.
	Fault string
}

// query is the filter as the address has it, without the place in the list or the reach of the totals.
func (v HistoryView) query() url.Values {
	query := v.Page.URL.Query()
	maps.DeleteFunc(query, func(name string, values []string) bool {
		return name == "cursor" || name == "totals" || strings.Join(values, "") == ""
	})
	return query
}

func (v HistoryView) filtered() bool { return len(v.query()) > 0 }

// refined reports whether one of the fields that fold away is in use.
func (v HistoryView) refined() bool {
	f := v.Filter
	return f.Tool+f.Agent+f.Reviewer+f.Target+f.Min+f.Max+f.Currency != ""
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
	return address("/history/export", v.query(), "format", string(format))
}

// filterChoice is an option of a select, or a link that sets a filter.
type filterChoice struct {
	value, label string
	chosen       bool
}

// statusChoices includes the several statuses that an address can name, so that the form keeps them.
func (v HistoryView) statusChoices() []filterChoice {
	choices := []filterChoice{{label: "Any"}}
	if statuses := v.Filter.Statuses; len(statuses) > 1 {
		names := make([]string, len(statuses))
		for i, status := range statuses {
			names[i] = string(status)
		}
		choices = append(choices, filterChoice{strings.Join(names, ","), strings.Join(names, ", "), true})
	}
	for _, status := range api.Statuses() {
		choices = append(choices, filterChoice{string(status), looks[status].label, slices.Equal(v.Filter.Statuses, []api.Status{status})})
	}
	return choices
}

func (v HistoryView) periodLinks() []filterChoice {
	today := time.Now().UTC()
	month := today.AddDate(0, 0, 1-today.Day())
	link := func(label, from, to string) filterChoice {
		query := v.query()
		query.Set("from", from)
		return filterChoice{address("/history", query, "to", to), label, v.Filter.From == from && v.Filter.To == to}
	}
	day := func(t time.Time) string { return t.Format(time.DateOnly) }
	return []filterChoice{
		link("All time", "", ""), link("Today", day(today), day(today)), link("7 days", day(today.AddDate(0, 0, -6)), day(today)),
		link("This month", day(month), day(month.AddDate(0, 1, -1))), link("Last month", day(month.AddDate(0, -1, 0)), day(month.AddDate(0, 0, -1))),
	}
}

// votersOf names those who decided an action, or says how far its review got, or that it needed none.
func votersOf(row reports.HistoryRow) (verb string, names []string) {
	switch {
	case len(row.RejectedBy) > 0:
		return "Rejected by", row.RejectedBy
	case row.Status == api.StatusPending, len(row.ApprovedBy) > 0 && row.DecidedAt == 0:
		verb = fmt.Sprintf("%d of %s", row.ApprovalsGiven, countOf(row.ApprovalsNeeded, "approval"))
		if len(row.ApprovedBy) > 0 {
			verb += ", from"
		}
		return verb, row.ApprovedBy
	case len(row.ApprovedBy) > 0:
		return "Approved by", row.ApprovedBy
	}
	return unreviewedOutcome(row.Action), nil
}

// unreviewedOutcome says what decided an action, if no vote on it did.
func unreviewedOutcome(a *models.Action) string {
	switch {
	case a.Code == api.CodePaused:
		return "Stopped by a pause"
	case a.Code == api.CodeRunStopped:
		return "Its run was stopped"
	case a.Status == api.StatusDenied:
		return "Denied by policy"
	case a.GrantID != "":
		return "Covered by a grant"
	case !a.Reviewed() && a.ApprovedAt != 0:
		return "Allowed by policy"
	}
	return ""
}
