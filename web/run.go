package web

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/runs"
	"github.com/twokey/twokey/models"
)

// RunView is the page of one run.
type RunView struct {
	*runs.RunView
	Page  FormsPage
	Steps api.Page[*models.Action]
}

// RunPath is the address of a run's page.
func RunPath(id string) string { return "/runs/" + id }

var untrustedLook = look{"Untrusted", "!", "waiting"}

func (v RunView) title() string { return cmp.Or(v.Name, v.ID) }

func (v RunView) look() look {
	if v.StoppedAt != nil {
		return look{"Stopped", "–", "neutral"}
	}
	return look{"Open", "→", "active"}
}

func grantLook(grant api.Grant) look {
	switch {
	case grant.Active:
		return look{"Active", "✓", "good"}
	case grant.RevokedAt != nil:
		return look{"Revoked", "✕", "neutral"}
	}
	return look{"Ended", "–", "neutral"}
}

func grantTitle(grant api.Grant) string {
	if grant.Scope == api.GrantTool {
		return "Any call of " + grant.Tool
	}
	return "One exact call of " + grant.Tool
}

// meter is one line of a budget. Its limit is empty where there is none.
type meter struct {
	label, used, limit string
	// share is how much of the limit is used, from 0 to 1.
	share float64
}

func meterOf[Number int64 | float64](label string, used, limit *Number, format func(Number) string) meter {
	used = cmp.Or(used, new(Number))
	m := meter{label: label, used: format(*used)}
	if limit != nil {
		if m.limit, m.share = format(*limit), 1; *used < *limit {
			m.share = float64(*used) / float64(*limit)
		}
	}
	return m
}

func metersOf(used, most api.Budget) []meter {
	count := func(n int64) string { return thousands(int(n)) }
	meters := []meter{
		meterOf("Steps", used.Steps, most.Steps, count),
		meterOf("Approval requests", used.Approvals, most.Approvals, count),
		meterOf("Time", used.Seconds, most.Seconds, func(n int64) string { return exactDuration(time.Duration(min(n, maxSeconds)) * time.Second) }),
		meterOf("Tokens", used.Tokens, most.Tokens, count),
		meterOf("Cost", used.Cost, most.Cost, func(cost float64) string { return strconv.FormatFloat(cost, 'f', -1, 64) }),
	}
	for _, tool := range slices.Sorted(maps.Keys(most.Calls)) {
		meters = append(meters, meterOf("Calls of "+tool, new(used.Calls[tool]), new(most.Calls[tool]), count))
	}
	return meters
}

// maxSeconds keeps a limit that an agent chose inside a time.Duration.
const maxSeconds = 9e9

// narrowing lists what the run gave up of its profile.
func (v RunView) narrowing() (lines []string) {
	n := v.Narrowing
	if n.Tools != nil {
		lines = append(lines, "Tools: "+listOrNone(n.Tools))
	}
	for _, effect := range slices.Sorted(maps.Keys(n.Effects)) {
		lines = append(lines, "Effect "+effect+": "+n.Effects[effect])
	}
	for _, m := range metersOf(api.Budget{}, n.Budget) {
		if m.limit != "" {
			lines = append(lines, m.label+": at most "+m.limit)
		}
	}
	if n.Budget.Repeats != nil {
		lines = append(lines, "Repeats: at most "+thousands(int(*n.Budget.Repeats)))
	}
	return lines
}

var patternNames = map[string]string{
	"injection": "A prompt-injection phrase", "ssn": "A US social security number", "card_number": "A card number",
}

func findingText(finding api.Finding) string {
	return cmp.Or(patternNames[finding.Pattern], "The pattern "+finding.Pattern) + " in the " + finding.In
}

func findingsText(found []api.Finding) string {
	lines := make([]string, len(found))
	for i, finding := range found {
		lines[i] = findingText(finding) + " (" + string(finding.Decision) + ")"
	}
	return strings.Join(lines, "\n")
}
