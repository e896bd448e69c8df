package policy_test

import (
	"strings"
	"testing"

	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/policy"
	"github.com/twokey/twokey/policy/calls"
)

const handled = `version: 1
tools:
  pay:
    effects: [mutate]
    schema: {properties: {sum: {}, card: {}}}
    editable: [sum]
    editor_may_approve_alone: true
    sensitive: [card]
    reject_reasons: [Too late.]
    facts:
      - {label: Sum, value: "{{ money(args.sum, 'USD') }}"}
    http: {method: POST, url: "https://shop.example/pay", reference: payment.id}
profiles:
  support: {tools: [pay]}
`

func TestAToolSaysHowPeopleHandleIt(t *testing.T) {
	t.Parallel()
	p := load(t, handled)
	testenv.Equal(t, p.Handling("pay"), policy.Handling{Editable: []string{"sum"}, Sensitive: []string{"card"}, RejectReasons: []string{"Too late."}})
	testenv.Equal(t, p.Handling("misspelt"), policy.Handling{Sensitive: []string{"card"}})

	assessment, err := p.Assess(t.Context(), policy.Proposal{Profile: "support", Tool: "pay", Arguments: []byte(`{"sum":1040}`)}, policy.Recall(nil))
	testenv.Must(t, err)
	testenv.Equal(t, assessment.Facts.Labelled, []calls.Fact{{Label: "Sum", Value: "$1,040.00"}})
	testenv.Equal(t, assessment.Facts.Call.Reference, "payment.id")
	testenv.True(t, decide(t, assessment, policy.Usage{}).Requirement.EditorAlone)
}

func TestMistakesInHandlingAreLoadErrors(t *testing.T) {
	t.Parallel()
	for change, want := range map[[2]string]string{
		{"sensitive: [card]", "sensitive: [crad]"}: `line 8: tools.pay.sensitive[0]: the schema has no property "crad"; did you mean "card"?`,
		{"editable: [sum]", "editable: []"}:        "line 7: tools.pay.editor_may_approve_alone: applies only to a tool with editable arguments",
		{"args.sum", "targets.order.sum"}:          "line 11: tools.pay.facts[0].value: uses targets.order, which the tool pay lacks",
	} {
		testenv.Equal(t, problemsOf(t, strings.Replace(handled, change[0], change[1], 1)).Error(), want)
	}
}

func TestASchemaErrorDoesNotRepeatASensitiveValue(t *testing.T) {
	t.Parallel()
	p := load(t, strings.Replace(handled, "card: {}", "card: {maximum: 9}", 1))
	_, err := p.Assess(t.Context(), policy.Proposal{Profile: "support", Tool: "pay", Arguments: []byte(`{"card":4111111111111111}`)}, policy.Recall(nil))
	testenv.Equal(t, err.Error(), "The arguments do not fit the schema of pay: arguments.card: it fails maximum.")
}
