package selection

import (
	"slices"
	"strings"

	"gorm.io/gorm"

	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/approvals/masking"
	"github.com/twokey/twokey/internal/money"
	"github.com/twokey/twokey/models"
)

const (
	maxSearchWords = 8
	longestWord    = 255
)

// Matching selects the actions that hold every word of a search.
func Matching(actions *gorm.DB, search string) *gorm.DB {
	for _, word := range SearchWords(search) {
		actions = actions.Where(`search_text LIKE ? ESCAPE '\'`, containing(word))
	}
	return actions
}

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
