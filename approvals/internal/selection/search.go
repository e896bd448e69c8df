package selection

import (
	"strings"

	"gorm.io/gorm"

	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/models"
)

const (
	maxSearchWords = 8
	longestWord    = 255
)

// Matching selects the actions that hold every word of a search.
func Matching(actions *gorm.DB, search string) *gorm.DB {
	for _, word := range SearchWords(search) {
		actions = actions.Where(`search_text LIKE ? ESCAPE '\'`, Containing(word))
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

// Containing returns a LIKE pattern for lower-case text that holds the given text literally.
func Containing(text string) string {
	return "%" + strings.NewReplacer(`\`, `\\`, "%", `\%`, "_", `\_`).Replace(Searchable(text)) + "%"
}
