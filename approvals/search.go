package approvals

import (
	"strings"

	"gorm.io/gorm"

	"github.com/twokey/twokey/internal/money"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

const (
	maxSearchWords = 8
	maxSearchText  = 2000
)

// searchText is lowered here, because SQLite lowers only ASCII.
func searchText(a *models.Action) string {
	words := []string{a.ID, a.Tool, a.Agent, maskOf(a).Text(a.Run + " " + a.OnBehalfOf), a.Reference}
	if amount := a.Amount(); amount != nil {
		formatted := money.Format(*amount)
		words = append(words, formatted, strings.ReplaceAll(formatted, ",", ""), amount.Currency)
	}
	return strings.ToLower(clip(strings.Join(append(words, a.Summary), " "), maxSearchText))
}

// matching selects the actions that hold every word of a search.
func matching(actions *gorm.DB, search string) *gorm.DB {
	for _, word := range searchWords(search) {
		actions = actions.Where(`search_text LIKE ? ESCAPE '\'`, containing(word))
	}
	return actions
}

func searchWords(search string) []string {
	words := strings.Fields(search)
	return words[:min(len(words), maxSearchWords)]
}

// searchable writes what a person typed as stored text would have it.
func searchable(text string) string { return strings.ToLower(models.Storable(clip(text, maxName))) }

// containing returns a LIKE pattern for lower-case text that holds the given text literally.
func containing(text string) string {
	return "%" + strings.NewReplacer(`\`, `\\`, "%", `\%`, "_", `\_`).Replace(searchable(text)) + "%"
}

func clip(text string, most int) string {
	if runes := []rune(text); len(runes) > most {
		return string(runes[:most])
	}
	return text
}

// indexTargets notes which targets the action has read, for finding its neighbours.
func (c *change) indexTargets(targets []policy.Target) {
	m := maskOf(c.action)
	for _, target := range targets {
		label := models.Storable(clip(m.Text(target.Key), maxName))
		models.Insert(c.tx, "ON CONFLICT DO NOTHING", models.ActionTarget{ActionID: c.id, Target: targetID(target.Key), Label: label, Locked: target.Lock})
	}
}
