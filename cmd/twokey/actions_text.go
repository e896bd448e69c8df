package main

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/money"
)

func printJSON(actions ...api.Action) error {
	for _, action := range actions {
		text, err := json.Marshal(action)
		if err == nil {
			_, err = fmt.Println(visible(string(text)))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// row is an action in brief, safe to print.
func row(a api.Action) []string {
	const widest = 80
	cells := []string{a.ID, statusText(a), a.Agent, a.Tool, amountText(a), a.Summary}
	for i, cell := range cells {
		if cells[i] = visible(cmp.Or(cell, "-")); len([]rune(cells[i])) > widest {
			cells[i] = string([]rune(cells[i])[:widest-1]) + "…"
		}
	}
	return cells
}

// card is the whole of an action, safe to print. Only its labels start a line, so an agent's text cannot add a field.
func card(a api.Action) string {
	var text strings.Builder
	field := func(label string, lines ...string) {
		for _, line := range lines {
			if line != "" {
				fmt.Fprintf(&text, "%-15s%s\n", label, visible(line))
				label = ""
			}
		}
	}
	field("Action", fmt.Sprintf("%s, revision %d", a.ID, a.Revision))
	field("Created", timeText(&a.CreatedAt))
	field("Agent", a.Agent)
	field("Run", a.Run)
	field("On behalf of", a.OnBehalfOf)
	field("Agent's reason", a.Reason)
	field("Edited by", a.EditedBy...)
	field("First proposed", indented(a.OriginalArguments)...)
	field("Tool", a.Tool)
	field("Arguments", indented(a.Arguments)...)
	field("Summary", a.Summary)
	field("Amount", amountText(a))
	field("Rules", strings.Join(a.Rules, ", "))
	field("Warning", warnings(a)...)
	field("Status", statusText(a), a.Message)
	field("Output", indented(a.Output)...)
	field("Reference", a.Reference)
	if a.Status == api.StatusPending {
		field("Decide by", timeText(a.ExpiresAt))
		field("May grant", string(a.GrantOffer))
	}
	field("Review digest", a.ReviewDigest)
	field("Full card", a.ReviewURL)
	return text.String()
}

func warnings(a api.Action) (lines []string) {
	if a.Status == api.StatusPending && a.Code != api.CodeApprovalRequired {
		lines = append(lines, fmt.Sprintf("It is in review because of: %s. The full card has the details.", a.Code))
	}
	if a.Untrusted {
		lines = append(lines, "The run had read untrusted content before it proposed this.")
	}
	for _, finding := range a.Findings {
		lines = append(lines, fmt.Sprintf("The input screen matched %s in the %s.", finding.Pattern, finding.In))
	}
	return lines
}

func indented(value jsontext.Value) []string {
	if value = value.Clone(); value.Indent(jsontext.WithIndent("  ")) != nil || value.Kind() == jsontext.KindNull {
		return nil // It is absent: the client has checked that it is JSON.
	}
	return strings.Split(string(value), "\n")
}

func statusText(a api.Action) string {
	if a.Status == api.StatusPending {
		return fmt.Sprintf("pending (%d/%d)", a.Approvals.Given, a.Approvals.Needed)
	}
	return string(a.Status)
}

func amountText(a api.Action) string {
	if a.Amount == nil {
		return ""
	}
	return money.Format(*a.Amount)
}

func timeText(at *time.Time) string {
	if at == nil {
		return ""
	}
	return at.UTC().Format(time.RFC3339)
}
