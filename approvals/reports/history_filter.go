package reports

import (
	"math/big"
	"strings"
	"time"

	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/selection"
	"github.com/twokey/twokey/internal/auth"
	"github.com/twokey/twokey/internal/money"
	"github.com/twokey/twokey/models"
)

// HistoryFilter selects actions, in the words that a person typed. An empty field selects all.
type HistoryFilter struct {
	// From and To are the first and last day of submission, in UTC, as 2027-01-31.
	From, To string
	Statuses []api.Status
	// Tool and Agent are whole names.
	Tool, Agent string
	// Reviewer is part of the address of someone who voted, and Target part of a target's key.
	Reviewer, Target string
	// Min and Max are in major units of each action's own currency.
	Min, Max, Currency string
	Search             string
}

// selector selects the actions that the caller sees and all of the filter but its period selects, or says what is wrong with it.
func (f HistoryFilter) selector(view *gorm.DB, caller auth.Caller) (selector, error) {
	narrowed, err := f.narrow(view)
	if err != nil {
		return nil, err
	}
	narrowed = narrowed.Session(&gorm.Session{})
	return func(firstID, endID string) *gorm.DB {
		actions := selection.VisibleAmong(narrowed, caller, firstID, endID)
		for _, related := range f.related() {
			actions = actions.Where(related.Among(firstID, endID))
		}
		return actions
	}, nil
}

// narrow applies what the filter asks of an action's own row, but for the period.
func (f HistoryFilter) narrow(actions *gorm.DB) (_ *gorm.DB, err error) {
	status := "status"
	if len(f.Statuses) > 1 {
		// This hides the index, through which SQLite would read all that is left again for each batch of an export.
		status = "(status || '')"
	}
	if actions, err = f.narrowKind(actions, status); err != nil {
		return nil, err
	}
	if actions, err = f.narrowAmount(actions, "amount_minor", "amount_minor"); err != nil {
		return nil, err
	}
	return selection.Matching(actions, f.Search), nil
}

// related returns what the filter asks of an action's votes and targets.
func (f HistoryFilter) related() (related []selection.Related) {
	if reviewer := strings.TrimSpace(f.Reviewer); reviewer != "" {
		voted := gorm.Expr(`person_id IN (SELECT id FROM people WHERE email LIKE ? ESCAPE '\')`, selection.Containing(reviewer))
		related = append(related, selection.Related{Table: "votes", Where: voted})
	}
	if target := strings.TrimSpace(f.Target); target != "" {
		// The database lowers both sides, because SQLite lowers only ASCII.
		labelled := gorm.Expr("REPLACE(LOWER(label), LOWER(?), '') <> LOWER(label)", models.Storable(target))
		related = append(related, selection.Related{Table: "action_targets", Where: labelled})
	}
	return related
}

// narrowTotals selects the totals of segments that hold, or with amounts may hold, what the filter selects.
func (f HistoryFilter) narrowTotals(totals *gorm.DB) (_ *gorm.DB, err error) {
	if totals, err = f.narrowKind(totals, "status"); err != nil {
		return nil, err
	}
	return f.narrowAmount(totals, "least_amount", "most_amount")
}

func (f HistoryFilter) narrowKind(rows *gorm.DB, statusColumn string) (*gorm.DB, error) {
	if tool := strings.TrimSpace(f.Tool); tool != "" {
		rows = rows.Where("tool = ?", models.Storable(tool))
	}
	if agent := strings.TrimSpace(f.Agent); agent != "" {
		rows = rows.Where("agent = ?", models.Storable(agent))
	}
	return selection.WithStatuses(rows, statusColumn, f.Statuses)
}

// ids returns the range that the period covers: ids sort by the time of submission. A cursor leaves only what is older.
func (f HistoryFilter) ids(cursor string) (firstID, endID string, err error) {
	endID = endOfIDs
	for _, end := range []struct {
		text      string
		bound     *string
		daysLater int
	}{{f.From, &firstID, 0}, {f.To, &endID, 1}} {
		if end.text == "" {
			continue
		}
		date, err := time.Parse(time.DateOnly, end.text)
		if err != nil {
			return "", "", api.Problemf(api.ProblemInvalidParameter, "%q is not a day. Write it as 2027-01-31.", end.text)
		}
		// Later times take more digits than an id has, and would sort first.
		*end.bound = models.FirstID(models.ActionIDPrefix, min(models.InstantOf(date.AddDate(0, 0, end.daysLater)), 1<<56-1))
	}
	switch {
	case f.To != "" && f.From > f.To:
		return "", "", api.Problemf(api.ProblemInvalidParameter, "The period ends on %s, before it begins on %s.", f.To, f.From)
	case cursor == "":
		return firstID, endID, nil
	case !selection.WellFormed(cursor):
		return "", "", selection.ErrBadCursor
	}
	return firstID, min(endID, cursor), nil
}

func (f HistoryFilter) narrowAmount(actions *gorm.DB, leastColumn, mostColumn string) (*gorm.DB, error) {
	if text := strings.TrimSpace(f.Currency); text != "" {
		code, err := money.Currency(text)
		if err != nil {
			return nil, api.Problemf(api.ProblemInvalidParameter, "%v.", err)
		}
		actions = actions.Where("currency = ?", code)
	}
	least, err := amountBound(f.Min)
	if err != nil {
		return nil, err
	}
	most, err := amountBound(f.Max)
	switch {
	case err != nil:
		return nil, err
	case least == nil && most == nil:
		return actions, nil
	case least != nil && most != nil && least.Cmp(most) > 0:
		return nil, api.Problemf(api.ProblemInvalidParameter, "The least amount, %s, is more than the greatest, %s.", f.Min, f.Max)
	}
	within := gorm.Expr("1 = 0")
	for _, r := range money.Ranges(least, most) {
		within = gorm.Expr("? OR ("+mostColumn+" >= ? AND "+leastColumn+" <= ? AND currency IN ?)", within, r.Least, r.Most, r.Currencies)
	}
	return actions.Where("(?)", within), nil
}

func amountBound(text string) (*big.Rat, error) {
	text = strings.TrimSpace(text)
	major, ok := money.ParseMajor(text)
	if !ok && text != "" {
		return nil, api.Problemf(api.ProblemInvalidParameter, "%q is not an amount. Write it as 1250.50.", text)
	}
	return major, nil
}
