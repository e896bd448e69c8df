package reports

import (
	"gorm.io/gorm"

	"github.com/twokey/twokey/approvals/internal/selection"
	"github.com/twokey/twokey/models"
)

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
		if column, value := equal[0], equal[1]; value != "" {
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
