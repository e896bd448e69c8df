package selection

import (
	"regexp"
	"slices"
	"strings"

	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/approvals/masking"
	"github.com/twokey/twokey/internal/money"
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
	return actions.Omit("arguments", "original_arguments", "interim_arguments", "reason", "stored_call", "output", "notes")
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

const (
	maxSearchWords = 8
	longestWord    = 255
)

// Matching selects the actions that hold every word of a search.
func Matching(actions *gorm.DB, search string) *gorm.DB {
	for _, word := range SearchWords(search) {
		text := "search_text"
		if !LooksInID(Searchable(word)) {
			text = "substr(search_text, length(id) + 1)"
		}
		actions = actions.Where(text+` LIKE ? ESCAPE '\'`, containing(word))
	}
	return actions
}

// LooksInID reports whether a word is also looked for in the id, with which the search text begins.
// An id is random, so it would hold an amount or an order's number by chance.
func LooksInID(word string) bool { return len(word) >= 10 || strings.HasPrefix(word, "act_") }

// SearchWords returns the words of a search that count.
func SearchWords(search string) []string {
	words := strings.Fields(search)
	return words[:min(len(words), maxSearchWords)]
}

// Searchable writes what a person typed as stored text would have it.
func Searchable(text string) string {
	return strings.ToLower(models.Storable(lists.Clip(text, longestWord)))
}

// containing returns a LIKE pattern for lower-case text that holds the given text literally.
func containing(text string) string {
	return "%" + strings.NewReplacer(`\`, `\\`, "%", `\%`, "_", `\_`).Replace(Searchable(text)) + "%"
}

const maxSearchText = 2000

// sameWords reports whether two states of an action agree on all that its search text comes from.
func sameWords(a, b *models.Action) bool {
	return a.ID == b.ID && a.ErasedAt == b.ErasedAt && a.ActionDigest == b.ActionDigest && slices.Equal(a.Sensitive, b.Sensitive) &&
		a.Reference == b.Reference && a.AmountMinor == b.AmountMinor && a.Currency == b.Currency && a.Summary == b.Summary
}

// KeepSearchable brings an action's search text up to date with a change.
func KeepSearchable(before, after *models.Action) {
	if !sameWords(before, after) {
		after.SearchText = searchText(after)
	}
}

// searchText is lowered here, because SQLite lowers only ASCII.
func searchText(a *models.Action) string {
	parts := []string{a.ID, a.Tool, a.Agent, masking.Of(a).Text(a.Run + " " + a.OnBehalfOf), a.Reference}
	if amount := a.Amount(); amount != nil {
		formatted := money.Format(*amount)
		parts = append(parts, formatted, strings.ReplaceAll(formatted, ",", ""), amount.Currency)
	}
	return strings.ToLower(lists.Clip(strings.Join(append(parts, a.Summary), " "), maxSearchText))
}
