package policy

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/twokey/twokey/policy/internal/expr"
	"github.com/twokey/twokey/policy/internal/yamltree"
)

func (p *Policy) loadRule(f field) *rule {
	if name := f.get("name"); name.present() && name.text() != "" {
		f.place = "rules." + name.text()
	}
	f.only("name", "tools", "profiles", "when", "over", "decision", "hook", "message", "approvers", "self_approval", "expires", "grant", "recent_sign_in")
	r := &rule{
		name:         f.get("name").required().satisfying(isRuleName, "one line of at most 128 characters"),
		when:         f.get("when").expression(expr.Options{Condition: true}),
		over:         loadOver(f.get("over")),
		decision:     f.get("decision").decision(),
		hook:         loadHook(f.get("hook")),
		message:      f.get("message").template(templateOptions{}),
		seats:        loadSeats(f.get("approvers")),
		selfApproval: f.get("self_approval").flag(false),
		expires:      f.get("expires").duration(p.Review.Expires, longestWait),
		recentSignIn: f.get("recent_sign_in").duration(0, longestWait),
	}
	if r.name != "" && slices.ContainsFunc(p.rules, func(other *rule) bool { return other.name == r.name }) {
		f.get("name").fail("another rule has this name")
	}
	if strings.HasPrefix(r.name, "screen:") || strings.HasPrefix(r.name, "run:") {
		f.get("name").fail("names that start with screen: or run: are Twokey's own")
	}
	r.checkDecision(f)
	if r.decision == Allow && r.over != nil {
		p.Warnings = append(p.Warnings, f.get("over").problem("this allows only what exceeds the limit; to set a ceiling, use ask or deny"))
	}
	p.loadRuleScope(r, f)
	r.grant = p.loadGrant(r, f.get("grant"))
	for _, name := range r.tools {
		p.checkRule(r, p.tool(name), f)
	}
	return r
}

// checkDecision refuses keys that make no sense with the rule's decision.
func (r *rule) checkDecision(f field) {
	if r.hook == nil {
		f.get("decision").required()
	} else if f.get("decision").present() || r.selfApproval {
		f.get("hook").fail("a hook gives the decision and can only tighten, so its rule takes neither decision nor self_approval")
	}
	if r.selfApproval && len(r.seats) > 1 {
		f.get("self_approval").fail("only a rule with one seat may allow self-approval")
	}
	for _, key := range []string{"approvers", "self_approval", "expires", "grant", "recent_sign_in"} {
		if f.get(key).present() && (r.decision == Allow || r.decision == Deny) {
			f.get(key).fail("applies only with `decision: ask`")
		}
	}
}

var controlPattern = regexp.MustCompile(`\p{C}`)

func isRuleName(text string) bool {
	return text != "" && utf8.RuneCountInString(text) <= 128 && !controlPattern.MatchString(text)
}

func (p *Policy) loadRuleScope(r *rule, f field) {
	for _, item := range f.get("profiles").someItems() {
		if !p.HasProfile(item.text()) {
			item.fail("no profile is named %q%s", item.text(), suggest(item.text(), slices.Sorted(maps.Keys(p.profiles))))
		}
		r.profiles = append(r.profiles, item.text())
	}
	for _, item := range f.get("tools").someItems() {
		r.tools = append(r.tools, p.toolsNamed(item.text(), item)...)
	}
	if f.get("tools").present() {
		return
	}
	if r.decision == Allow {
		f.fail("an allow rule must list its tools")
	}
	for _, t := range p.tools {
		if len(r.profiles) == 0 || slices.ContainsFunc(r.profiles, func(name string) bool { return p.profiles[name].admits(t) }) {
			r.tools = append(r.tools, t.name)
		}
	}
}

func loadOver(f field) *over {
	if !f.present() {
		return nil
	}
	f.only("per", "window", "amount", "count")
	if f.get("amount").present() == f.get("count").present() {
		f.fail("needs either amount or count")
	}
	return &over{
		per:    f.get("per").expression(expr.Options{}),
		window: f.get("window").required().duration(0, longestWait),
		amount: f.get("amount").decimal(),
		count:  f.get("count").count(0, maxOverCount),
	}
}

// loadSeats returns one group for each seat. No approvers means one seat for any reviewer.
func loadSeats(f field) []string {
	if !f.present() {
		return []string{""}
	}
	var seats []string
	for _, item := range f.someItems() {
		if item.only("group", "count").node.Kind == yamltree.Null {
			item.fail("has no value")
		}
		group := strings.ToLower(item.get("group").matching(namePattern, nameHint))
		seats = append(seats, slices.Repeat([]string{group}, item.get("count").count(1, maxSeats))...)
	}
	if len(seats) > maxSeats {
		f.fail("a rule can have at most %d seats", maxSeats)
	}
	return seats
}
