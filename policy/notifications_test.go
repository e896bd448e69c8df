package policy_test

import (
	"fmt"
	"testing"

	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/policy/calls"
)

func notifying(channel, route string) string {
	return oneTool() + "notifications:\n  channels: {c: " + channel + "}\n  routes: [" + route + "]\n"
}

func TestFaultyNotificationsAreRefusedWithoutQuotingASecret(t *testing.T) {
	t.Parallel()
	const slack, route = "{slack: {url: '${URL}'}}", "{channel: c}"
	email := func(keys string) string { return "{email: {host: mail.example, from: a@example.com, " + keys + "}}" }
	for cause, source := range map[string]string{
		"exactly one of":              notifying("{}", route),
		"slack.url: is a secret":      notifying("{slack: {url: 'https://hooks.example/hush'}}", route),
		"webhook.secret: is a secret": notifying("{webhook: {url: 'https://a.example', secret: whsec_hush}}", route),
		"password: is a secret":       notifying(email("username: a, password: hush"), route),
		"both username and password":  notifying(email("username: a"), route),
		"needs starttls or implicit":  notifying(email("username: a, password: '${P}', tls: off"), route),
		"add `tls: implicit`":         notifying(email("port: 465"), route),
		"the port has its own key":    notifying("{email: {host: 'mail.example:25', from: a@example.com}}", route),
		"not an e-mail address":       notifying(email("port: 25"), "{channel: c, to: [ops]}"),
		"only to an email channel":    notifying(slack, "{channel: c, to: [a@example.com]}"),
		`no channel is named "d"`:     notifying(slack, "{channel: d}"),
		`unknown value "done"`:        notifying(slack, "{channel: c, events: [done]}"),
		`no tool matches "pay"`:       notifying(slack, "{channel: c, tools: [pay]}"),
	} {
		problems := problemsOf(t, source).Error()
		testenv.Contains(t, problems, cause)
		testenv.Lacks(t, problems, "hush")
	}
	testenv.Contains(t, load(t, notifying(slack, "")).Warnings.Error(), "no route leads to this channel")
	testenv.Contains(t, load(t, notifying(slack, "{channel: c, groups: [legal]}")).Warnings.Error(), `no rule has a seat for "legal"`)
}

func TestFaultySchedulesOfCheckpointsAreRefused(t *testing.T) {
	t.Parallel()
	const slack, email = "{slack: {url: '${URL}'}}", "{email: {host: mail.example, from: a@example.com}}"
	scheduling := func(channel, schedule string) string {
		return notifying(channel, "") + "  checkpoints: [" + schedule + "]\n"
	}
	for cause, source := range map[string]string{
		"must be at least 1m":      scheduling(slack, "{channel: c, every: 59s}"),
		"must be at most 7d":       scheduling(slack, "{channel: c, every: 8d}"),
		"needs `to`":               scheduling(email, "{channel: c}"),
		"only to an email channel": scheduling(slack, "{channel: c, to: [a@example.com]}"),
		`no channel is named "d"`:  scheduling(slack, "{channel: d}"),
		"hears only of the agent":  scheduling("{webhook: {url: 'https://a.example', secret: '${S}', agent: bot}}", "{channel: c}"),
	} {
		testenv.Contains(t, problemsOf(t, source).Error(), cause)
	}
	daily := load(t, scheduling(slack, "{channel: c}"))
	testenv.Equal(t, daily.Notifications.Checkpoints[0].Every.Hours(), 24)
	testenv.Equal(t, len(daily.Warnings), 0)
}

func TestARouteTakesWhatItsEventsCoverAndItsFiltersPass(t *testing.T) {
	t.Parallel()
	source := notifying("{webhook: {url: 'https://a.example', secret: '${S}', agent: bot}}",
		"{channel: c, events: [finished, outcome_unknown], tools: ['a*'], groups: [Finance], agents: [bot, other]}")
	route, finance := load(t, source).Notifications.Routes[0], []string{"support", "finance"}
	for event, want := range map[calls.Event]string{
		calls.OutcomeUnknown: "outcome_unknown true", calls.FailedAfterApproval: "finished true", calls.BackForReview: "needs_review false",
	} {
		as, ok := route.Takes(event)
		testenv.Equal(t, fmt.Sprintf("%s %t", as, ok), want)
	}
	testenv.Equal(t, []bool{
		route.Covers("act", "bot", finance), route.Covers("pay", "bot", finance), route.Covers("act", "other", finance), route.Covers("act", "bot", nil),
	}, []bool{true, false, false, false})
}
