package policy

import (
	_ "embed"
	"slices"
	"strings"
	"time"

	"github.com/twokey/twokey/policy/internal/yamltree"
)

//go:embed stripe.yaml
var stripeDefinition []byte

// stripeTool is a tool's `stripe`.
type stripeTool struct {
	account StripeAccount
	timeout time.Duration
}

// loadStripe gives the tool the built-in target and checks, which come before any of the
// file's. It returns the tool's keys, with built-in ones in the place of those left out.
func (t *tool) loadStripe(f field) field {
	section := f.get("stripe")
	if !section.present() {
		return f
	}
	section.only("api_key", "base_url", "timeout")
	t.stripe = &stripeTool{
		account: StripeAccount{BaseURL: loadBaseURL(section.get("base_url").required()), APIKey: loadSecret(section.get("api_key").required())},
		timeout: section.get("timeout").duration(defaultTimeout, MaxTimeout),
	}
	for _, key := range []string{"http", "upstream", "schema", "amount", "currency"} {
		if f.get(key).present() {
			f.get(key).fail("a tool with `stripe` cannot have this key")
		}
	}
	if !f.get("irreversible").flag(true) {
		f.get("irreversible").fail("a refund cannot be undone")
	}
	if effects := f.get("effects"); effects.present() && !slices.ContainsFunc(effects.node.Items, isMutate) {
		effects.fail("must include mutate, since the tool moves money")
	}

	definition, err := yamltree.Parse(stripeDefinition)
	if err != nil {
		section.fail("%v", err)
		return f
	}
	relocate(definition, section.line)
	builtin := field{node: definition, line: section.line, place: section.place, problems: f.problems}
	for _, item := range builtin.get("targets").items() {
		charge := &target{name: item.get("name").text(), lock: true, charge: true}
		charge.loadIdentity(item)
		t.targets = append(t.targets, charge)
	}
	t.loadChecks(builtin.get("require"))

	merged := *f.node
	merged.Entries = slices.Clone(merged.Entries)
	for _, entry := range definition.Entries {
		if entry.Key != "targets" && entry.Key != "require" && !f.get(entry.Key).present() {
			merged.Entries = append(merged.Entries, entry)
		}
	}
	f.node = &merged
	return f
}

func isMutate(item *yamltree.Node) bool { return strings.EqualFold(item.Text, string(effectMutate)) }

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

// loadSecret returns the name of a ${SECRET}. It never quotes what it finds instead, which may be the secret itself.
func loadSecret(f field) string {
	text, ok := f.scalar()
	if match := secretPattern.FindStringSubmatch(text); match != nil && match[0] == text {
		return f.usesSecret(match[1])
	}
	if ok {
		f.fail("must be one ${NAME}, since the policy file is stored and shown")
	}
	return ""
}

func loadBaseURL(f field) (base Text) {
	t := f.url(false)
	if t == nil {
		return nil
	}
	for _, p := range t.pieces {
		if p.value != nil || strings.Contains(p.text, "?") {
			f.fail("can hold no expression and no query")
		}
		base = base.with(Part{Literal: p.text, Secret: p.secret})
	}
	return base
}
