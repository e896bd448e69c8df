package policy_test

import (
	"fmt"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/dualcontrol"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/policy"
)

func TestARuleSeatsGroupsAndPeopleInSteps(t *testing.T) {
	t.Parallel()
	source := oneTool() + rules("{name: r, decision: ask, in_order: yes, escalate: {after: 90m, to: Managers}, "+
		"approvers: [{group: leads, count: 2}, {person: args.?boss}, {person: CFO@example.com}]}")
	for boss, seat := range map[string]string{
		`" Ann@Example.com "`: "ann@example.com", `"Ann <ann@example.com>"`: "ann@example.com",
		`null`: dualcontrol.NoOne, `""`: dualcontrol.NoOne, `"leads"`: dualcontrol.NoOne, `"a@example.com, b@example.com"`: dualcontrol.NoOne,
	} {
		rule := decide(t, assess(t, source, `{"boss": `+boss+`}`, nil), policy.Usage{}).Requirement.Rules[0]
		testenv.Equal(t, policy.Steps(rule), "2 from leads, then "+seat+", then cfo@example.com")
		testenv.Equal(t, rule.Escalation, dualcontrol.Escalation{AfterMillis: 5_400_000, To: "managers"})
	}
	_, err := try(t, source, `{"boss": 7}`, nil)
	refused(t, err, api.CodePolicyError, "must give an e-mail address")
}

func TestMistakesInWhoIsAskedAreNamed(t *testing.T) {
	t.Parallel()
	for rule, cause := range map[string]string{
		"decision: deny, in_order: true":                                               "applies only with `decision: ask`",
		"decision: ask, approvers: [{person: }]":                                       "person",
		"decision: ask, approvers: [{person: a@example.com, count: 2}]":                "neither group nor count",
		"decision: ask, approvers: [{person: a@example.com}, {person: a@example.com}]": "has a seat already",
		"decision: ask, approvers: [{person: targets.order.manager}]":                  "lacks",
		"decision: ask, approvers: [{person: a@example.com}], grant: {scope: call}":    "cannot offer a grant",
		"decision: ask, escalate: {after: 1h}":                                         "to",
		"decision: ask, escalate: {after: 2h, to: managers}, expires: 2h":              "must be less than the 2h",
		"decision: ask, escalate: {after: 1h, to: managers}, grant: {scope: call}":     "cannot offer a grant",
	} {
		testenv.Contains(t, problemsOf(t, oneTool()+rules("{name: r, "+rule+"}")).Error(), cause)
	}
	warned := load(t, oneTool()+rules(
		"{name: one, decision: ask, in_order: true, approvers: [{group: a, count: 2}]}",
		"{name: ab, decision: ask, in_order: true, approvers: [{group: a}, {group: b}]}",
		"{name: ba, decision: ask, in_order: true, approvers: [{group: b}, {group: a}]}",
		"{name: people, decision: ask, approvers: [{person: args.boss}, {person: on_behalf_of}]}",
		"{name: again, decision: ask, approvers: [{group: a}], escalate: {after: 1h, to: a}}"))
	testenv.Contains(t, fmt.Sprint(warned.Warnings), "only one entry", "the rule ab has the opposite order",
		"chooses its own approver", "cannot approve without", "every seat already")
}
