package policy

import (
	"maps"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/twokey/twokey/policy/calls"
	"github.com/twokey/twokey/policy/expr"
	"github.com/twokey/twokey/policy/internal/yamltree"
)

type rule struct {
	name string
	// tools holds names, with patterns already expanded. No profiles means all of them.
	tools, profiles []string
	when            *expression
	over            *over
	// A rule has either a decision, or a hook that gives one.
	decision     Decision
	hook         *hook
	grant        calls.GrantOffer
	message      *template
	approvers    approvers
	selfApproval bool
	expires      time.Duration
	recentSignIn time.Duration
	passkey      bool
	slack        bool
}

func (r *rule) covers(toolName, profileName string) bool {
	return slices.Contains(r.tools, toolName) && (len(r.profiles) == 0 || slices.Contains(r.profiles, profileName))
}

func (p *Policy) loadRule(f yamltree.Field) *rule {
	if name := f.Get("name"); name.Present() && name.Text() != "" {
		f.Place = "rules." + name.Text()
	}
	f.Only("name", "tools", "profiles", "when", "over", "decision", "hook", "message",
		"approvers", "in_order", "escalate", "self_approval", "expires", "grant", "recent_sign_in", "passkey", "slack")
	r := &rule{
		name:         f.Get("name").Required().Satisfying(isRuleName, "one line of at most 128 characters"),
		when:         loadExpression(f.Get("when"), expr.Options{Condition: true, HasNow: true}),
		over:         loadOver(f.Get("over")),
		decision:     LoadDecision(f.Get("decision")),
		hook:         p.loadHook(f.Get("hook")),
		message:      loadTemplate(f.Get("message"), templateOptions{hasNow: true}),
		approvers:    loadApprovers(f.Get("approvers")),
		selfApproval: f.Get("self_approval").Bool(false),
		expires:      f.Get("expires").Duration(p.Review.Expires, longestWait),
		recentSignIn: f.Get("recent_sign_in").Duration(0, longestWait),
		passkey:      f.Get("passkey").Bool(false),
		slack:        f.Get("slack").Bool(false),
	}
	if r.name != "" && p.rule(r.name) != nil {
		f.Get("name").Fail("another rule has this name")
	}
	if strings.HasPrefix(r.name, "screen:") || strings.HasPrefix(r.name, "run:") {
		f.Get("name").Fail("names that start with screen: or run: are Twokey's own")
	}
	r.checkDecision(f)
	if r.decision == Allow && r.over != nil {
		p.Warnings = append(p.Warnings, f.Get("over").Problem("this allows only what exceeds the limit; to set a ceiling, use ask or deny"))
	}
	p.loadRuleScope(r, f)
	p.loadOrder(r, f.Get("in_order"))
	r.loadEscalation(f.Get("escalate"))
	p.warnOfApprovers(r, f)
	r.grant = p.loadGrant(r, f.Get("grant"))
	for _, name := range r.tools {
		p.checkRule(r, p.tool(name), f)
	}
	return r
}

// checkDecision refuses keys that make no sense with the rule's decision.
func (r *rule) checkDecision(f yamltree.Field) {
	if r.hook == nil {
		f.Get("decision").Required()
	} else if f.Get("decision").Present() || r.selfApproval {
		f.Get("hook").Fail("a hook gives the decision and can only tighten, so its rule takes neither decision nor self_approval")
	}
	if r.selfApproval && len(r.approvers.seats) > 1 {
		f.Get("self_approval").Fail("only a rule with one seat may allow self-approval")
	}
	if r.slack && (r.passkey || r.recentSignIn != 0) {
		f.Get("slack").Fail("a rule that demands a passkey or a recent sign-in cannot be decided in Slack, which proves neither")
	}
	for _, key := range []string{"approvers", "in_order", "escalate", "self_approval", "expires", "grant", "recent_sign_in", "passkey", "slack"} {
		if f.Get(key).Present() && (r.decision == Allow || r.decision == Deny) {
			f.Get(key).Fail("applies only with `decision: ask`")
		}
	}
}

func isRuleName(text string) bool {
	isControl := func(r rune) bool { return unicode.Is(unicode.C, r) }
	return text != "" && utf8.RuneCountInString(text) <= 128 && !strings.ContainsFunc(text, isControl)
}

func (p *Policy) loadRuleScope(r *rule, f yamltree.Field) {
	for _, item := range f.Get("profiles").SomeItems() {
		if !p.HasProfile(item.Text()) {
			item.Fail("no profile is named %q%s", item.Text(), yamltree.Suggest(item.Text(), slices.Sorted(maps.Keys(p.profiles))))
		}
		r.profiles = append(r.profiles, item.Text())
	}
	for _, item := range f.Get("tools").SomeItems() {
		r.tools = append(r.tools, p.toolsNamed(item.Text(), item)...)
	}
	if f.Get("tools").Present() {
		return
	}
	if r.decision == Allow {
		f.Fail("an allow rule must list its tools")
	}
	for _, t := range p.tools {
		if len(r.profiles) == 0 || slices.ContainsFunc(r.profiles, func(name string) bool { return p.profiles[name].admits(t) }) {
			r.tools = append(r.tools, t.name)
		}
	}
}
