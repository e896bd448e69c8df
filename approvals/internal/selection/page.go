package selection

import (
	"regexp"
	"slices"

	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/models"
)

// ErrBadCursor is the answer to a cursor that no page gave.
var ErrBadCursor = api.Problemf(api.ProblemInvalidParameter, "cursor must be the next_cursor of an earlier page.")

var idPattern = regexp.MustCompile(`^` + models.ActionIDPrefix + `_[0-9a-f]{30}$`)

// WellFormed keeps text that no id could be, NUL included, away from the database.
func WellFormed(id string) bool { return idPattern.MatchString(id) }

// OlderThan orders actions newest first, starting after the cursor if there is one.
func OlderThan(actions *gorm.DB, cursor string) (*gorm.DB, error) {
	if cursor != "" {
		if !WellFormed(cursor) {
			return nil, ErrBadCursor
		}
		actions = actions.Where("id < ?", cursor)
	}
	return actions.Order("id DESC"), nil
}

// Brief leaves out arguments and outputs, which can be large.
func Brief(actions *gorm.DB) *gorm.DB {
	return actions.Omit("arguments", "original_arguments", "interim_arguments", "reason", "stored_call", "output")
}

// maxPageBytes bounds what a page holds of arguments, outputs and payloads, each of which can have megabytes.
const maxPageBytes = 4 << 20

// Fitting lowers a page's limit to the rows that fit, and at least one. size is the SQL for the bytes of one.
func Fitting(rows *gorm.DB, size string, limit int) (int, error) {
	var sizes []int
	err := rows.Session(&gorm.Session{}).Limit(limit).Select(size).Scan(&sizes).Error
	total := 0
	for i, bytes := range sizes {
		if total += bytes; total > maxPageBytes {
			return max(i, 1), err
		}
	}
	return limit, err
}

// PageOf cuts rows that were fetched with one to spare.
func PageOf[Row any](rows []Row, limit int, cursor func(Row) string) api.Page[Row] {
	if len(rows) <= limit {
		return api.Page[Row]{Items: rows}
	}
	return api.Page[Row]{Items: rows[:limit], NextCursor: new(cursor(rows[limit-1]))}
}

// CheckStatuses refuses what is not a status.
func CheckStatuses(statuses []api.Status) error {
	for _, status := range statuses {
		if !slices.Contains(api.Statuses(), status) {
			return api.Problemf(api.ProblemInvalidParameter, "%q is not a status.", status)
		}
	}
	return nil
}

// WithStatuses selects the actions that have one of the statuses, or all if none is given.
func WithStatuses(actions *gorm.DB, statuses []api.Status) (*gorm.DB, error) {
	if err := CheckStatuses(statuses); err != nil || len(statuses) == 0 {
		return actions, err
	}
	return actions.Where("status IN ?", slices.Compact(slices.Sorted(slices.Values(statuses)))), nil
}

// ErrBadLimit refuses a page with no room for an item.
var ErrBadLimit = api.Problemf(api.ProblemInvalidParameter, "limit must be at least 1.")
