package policy

import (
	_ "embed"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/money"
	"github.com/twokey/twokey/policy/calls"
	"github.com/twokey/twokey/policy/internal/yamltree"
)

//go:embed stripe.yaml
var stripeDefinition []byte

// stripeTool is a tool's `stripe`.
type stripeTool struct {
	account calls.StripeAccount
	timeout time.Duration
}

// loadStripe gives the tool the built-in target and checks, which come before any of the
// file's. It returns the tool's keys, with built-in ones in the place of those left out.
func (t *tool) loadStripe(f yamltree.Field) yamltree.Field {
	section := f.Get("stripe")
	if !section.Present() {
		return f
	}
	section.Only("api_key", "base_url", "timeout")
	t.stripe = &stripeTool{
		account: calls.StripeAccount{BaseURL: loadBaseURL(section.Get("base_url").Required()), APIKey: loadSecretName(section.Get("api_key").Required())},
		timeout: section.Get("timeout").Duration(calls.DefaultTimeout, calls.MaxTimeout),
	}
	for _, key := range []string{"http", "upstream", "schema", "amount", "currency"} {
		if f.Get(key).Present() {
			f.Get(key).Fail("a tool with `stripe` cannot have this key")
		}
	}
	if !f.Get("irreversible").Bool(true) {
		f.Get("irreversible").Fail("a refund cannot be undone")
	}
	if effects := f.Get("effects"); effects.Present() && !slices.ContainsFunc(effects.Node.Items, isMutate) {
		effects.Fail("must include mutate, since the tool moves money")
	}

	definition, err := yamltree.Parse(stripeDefinition)
	if err != nil {
		section.Fail("%v", err)
		return f
	}
	relocate(definition, section.Line)
	shipped := section
	shipped.Node = definition
	for _, item := range shipped.Get("targets").Items() {
		charge := &target{name: item.Get("name").Text(), lock: true, charge: true}
		charge.loadIdentity(item)
		t.targets = append(t.targets, charge)
	}
	t.loadChecks(shipped.Get("require"))

	merged := *f.Node
	merged.Entries = slices.Clone(merged.Entries)
	for _, entry := range definition.Entries {
		if entry.Key != "targets" && entry.Key != "require" && !f.Get(entry.Key).Present() {
			merged.Entries = append(merged.Entries, entry)
		}
	}
	f.Node = &merged
	return f
}

func isMutate(item *yamltree.Node) bool {
	return strings.EqualFold(item.Text, string(calls.EffectMutate))
}

// relocate makes a built-in definition report its faults at the line that brought it in.
func relocate(node *yamltree.Node, line int) {
	node.Line = line
	for _, item := range node.Items {
		relocate(item, line)
	}
	for i, entry := range node.Entries {
		node.Entries[i].Line = line
		relocate(entry.Value, line)
	}
}

// loadSecretName returns the name of a ${SECRET}. It never quotes what it finds instead, which may be the secret itself.
func loadSecretName(f yamltree.Field) string {
	text, ok := f.Scalar()
	if match := secretPattern.FindStringSubmatch(text); match != nil && match[0] == text {
		f.Secrets[match[1]] = true
		return match[1]
	}
	if ok {
		f.Fail("must be one ${NAME}, since the policy file is stored and shown")
	}
	return ""
}

func loadBaseURL(f yamltree.Field) (base calls.Text) {
	t := loadURL(f, templateOptions{})
	if t == nil {
		return nil
	}
	for _, p := range t.pieces {
		if p.value != nil || strings.Contains(p.text, "?") {
			f.Fail("can hold no expression and no query")
		}
		base = base.With(calls.Part{Literal: p.text, Secret: p.secret})
	}
	return base
}

const blockListWarning = "Marking it fraudulent also puts the customer's card and e-mail address on your Stripe block lists."

type refundArguments struct {
	Charge        string `json:"charge"`
	PaymentIntent string `json:"payment_intent"`
	Reason        string `json:"reason"`
}

func (s *scope) refundArguments() (arguments refundArguments, err error) {
	if err := json.Unmarshal(s.proposal.Arguments, &arguments); err != nil {
		return arguments, calls.Unreadable(err)
	}
	if (arguments.Charge == "") == (arguments.PaymentIntent == "") {
		return arguments, calls.Refusef(api.CodeInvalidArguments, "Give exactly one of charge and payment_intent.")
	}
	return arguments, nil
}

// withRefund completes the facts of a Stripe tool, whose first target is the charge.
func (s *scope) withRefund(facts calls.Facts) (calls.Facts, error) {
	arguments, err := s.refundArguments()
	if err != nil {
		return calls.Facts{}, err
	}
	var charge struct {
		ID string `json:"id"`
	}
	if err := json.Unmarshal(facts.Targets[0].Document, &charge); err != nil {
		return calls.Facts{}, calls.Refusef(api.CodePolicyError, "The charge has no usable id.")
	}
	units, err := money.ToStripe(*facts.Amount)
	if err != nil {
		return calls.Facts{}, calls.Refusef(api.CodeInvalidAmount, "The amount is not valid: %v.", err)
	}
	facts.Call = calls.Call{
		Stripe:        &calls.StripeRefund{Account: s.tool.stripe.account, Charge: charge.ID, Amount: units, Reason: arguments.Reason},
		TimeoutMillis: s.tool.stripe.timeout.Milliseconds(), Idempotent: true, Source: s.tool.source(),
	}
	if arguments.Reason == "fraudulent" {
		facts.Consequence = strings.TrimSpace(facts.Consequence + " " + blockListWarning)
	}
	return facts, nil
}
