package approvals

import (
	"strings"

	"github.com/twokey/twokey/approvals/internal/digest"
	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/approvals/internal/words"
	"github.com/twokey/twokey/approvals/masking"
	"github.com/twokey/twokey/internal/money"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

const maxSearchText = 2000

// searchText is lowered here, because SQLite lowers only ASCII.
func searchText(a *models.Action) string {
	words := []string{a.ID, a.Tool, a.Agent, masking.Of(a).Text(a.Run + " " + a.OnBehalfOf), a.Reference}
	if amount := a.Amount(); amount != nil {
		formatted := money.Format(*amount)
		words = append(words, formatted, strings.ReplaceAll(formatted, ",", ""), amount.Currency)
	}
	return strings.ToLower(lists.Clip(strings.Join(append(words, a.Summary), " "), maxSearchText))
}

// indexTargets notes which targets the action has read, for finding its neighbours.
func (c *change) indexTargets(targets []policy.Target) {
	m := masking.Of(c.action)
	for _, target := range targets {
		label := models.Storable(lists.Clip(m.Text(target.Key), words.MaxName))
		models.Insert(c.tx, "ON CONFLICT DO NOTHING", models.ActionTarget{ActionID: c.id, Target: digest.TargetID(target.Key), Label: label, Locked: target.Lock})
	}
}
