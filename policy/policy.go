// Package policy loads a policy file and decides what it says about a proposed action.
// It touches neither the database nor the network: callers supply target reads and totals.
package policy

import (
	"maps"
	"path"
	"slices"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/dualcontrol"
	"github.com/twokey/twokey/policy/calls"
	"github.com/twokey/twokey/policy/screen"
)

// Policy is a compiled policy file. It never changes, and is safe for concurrent use.
// The zero Policy denies everything.
type Policy struct {
	// Version is the digest of Source.
	Version string
	Source  []byte
	Review  Review
	// Secrets names every ${SECRET} that the file uses, in order.
	Secrets []string
	// Warnings are likely mistakes that do not stop the file from loading.
	Warnings Problems
	// Mismatches are where the file and its upstreams' catalogues do not fit together.
	Mismatches Problems

	Notifications Notifications

	services services
	tools    []*tool
	profiles map[string]*profile
	rules    []*rule
	// workspace holds the denied names and the size that every workspace has.
	workspace calls.Workspace
	screen    screen.Screen

	upstreams []calls.Upstream
	// listed holds the digest of each catalogue that the policy is bound to.
	listed  map[string]string
	leftOut []leftOutTool
}

// Review holds the settings that apply to every review.
type Review struct {
	// Expires is the time to decide, where no rule sets one.
	Expires time.Duration
	// RunWithin is the time from approval to execution.
	RunWithin time.Duration
	// AllowTokens lets people vote with API tokens.
	AllowTokens bool
}

// Decision is what policy says about an action. A greater Decision is stricter.
type Decision int

// The three decisions. The zero Decision is none of them.
const (
	Allow Decision = iota + 1
	Ask
	Deny
)

var decisionNames = []string{"undecided", "allow", "ask", "deny"}

func (d Decision) String() string { return decisionNames[d] }

// decisionNamed returns the zero Decision for any other word.
func decisionNamed(word string) Decision { return Decision(max(slices.Index(decisionNames, word), 0)) }

type profile struct {
	tools, denyTools []string
	effects          map[calls.Effect]Decision
	roots            []calls.Root
	limits           RunLimits
}

// HasProfile reports whether the policy defines a profile.
func (p *Policy) HasProfile(name string) bool { return p.profiles[name] != nil }

// RunByAgent reports whether the policy has such a tool, and the agent runs it itself.
func (p *Policy) RunByAgent(name string) bool {
	t := p.tool(name)
	return t != nil && t.reportWithin != 0
}

// Tools describes the tools that a profile may propose in a run, in the file's order.
func (p *Policy) Tools(profileName string, narrowing api.Narrowing) []api.Tool {
	var tools []api.Tool
	for _, t := range p.tools {
		if t.missing() || !p.profiles[profileName].admits(t) || narrowed(narrowing, t) == Deny {
			continue
		}
		described := api.Tool{Name: t.name, Description: t.description, Irreversible: t.irreversible, Schema: t.schemaJSON}
		for _, e := range t.effects {
			described.Effects = append(described.Effects, string(e))
		}
		if p.RunByAgent(t.name) {
			described.RunBy = api.RunByAgent
		}
		tools = append(tools, described)
	}
	return tools
}

// Requirements returns what each `ask` rule demands by itself. A person whom an expression names stands as any reviewer.
func (p *Policy) Requirements() []dualcontrol.Rule {
	var rules []dualcontrol.Rule
	for _, r := range p.rules {
		if r.decision == Ask || r.hook != nil {
			rules = append(rules, r.demand())
		}
	}
	return rules
}

func (p *Policy) tool(name string) *tool {
	if i := slices.IndexFunc(p.tools, func(t *tool) bool { return t.name == name }); i >= 0 {
		return p.tools[i]
	}
	return nil
}

// admits reports whether the profile lets an agent propose the tool at all. A nil profile admits nothing.
func (p *profile) admits(t *tool) bool {
	return p != nil && p.names(t.name) && p.decide(t) != Deny
}

func (p *profile) names(tool string) bool {
	return matchesAny(p.tools, tool) && !matchesAny(p.denyTools, tool)
}

// decide returns the strictest decision among the tool's effects.
func (p *profile) decide(t *tool) Decision {
	var strictest Decision
	for _, e := range t.effects {
		strictest = max(strictest, p.effects[e])
	}
	return strictest
}

// matchesAny reports whether a name fits one of the patterns, which the loader has checked.
func matchesAny(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		matched, _ := path.Match(pattern, name)
		return matched
	})
}

// Outline is the names that a policy defines, for an admin to choose from.
type Outline struct{ Tools, Profiles, Groups []string }

// Outline returns the policy's names, each list sorted.
func (p *Policy) Outline() Outline {
	outline := Outline{Tools: p.ToolNames(), Profiles: slices.Sorted(maps.Keys(p.profiles))}
	for _, group := range (dualcontrol.Requirement{Rules: p.Requirements()}).EveryGroup() {
		if group != dualcontrol.AnyReviewer && !dualcontrol.IsPerson(group) {
			outline.Groups = append(outline.Groups, group)
		}
	}
	slices.Sort(outline.Tools)
	slices.Sort(outline.Groups)
	return outline
}

// ToolNames lists every tool, in the file's order.
func (p *Policy) ToolNames() []string {
	names := make([]string, len(p.tools))
	for i, t := range p.tools {
		names[i] = t.name
	}
	return names
}

// RuleNames lists every rule, in the file's order.
func (p *Policy) RuleNames() []string {
	names := make([]string, len(p.rules))
	for i, r := range p.rules {
		names[i] = r.name
	}
	return names
}

// BarsOwner reports whether a rule can apply to an agent of the profile, and then refuses its owner's approval.
func (p *Policy) BarsOwner(ruleName, profileName string) bool {
	r := p.rule(ruleName)
	return r != nil && !r.selfApproval && slices.ContainsFunc(p.tools, func(t *tool) bool {
		return r.covers(t.name, profileName) && p.profiles[profileName].admits(t)
	})
}

// NeedsPasskey reports whether a rule takes only signed approvals.
func (p *Policy) NeedsPasskey(ruleName string) bool {
	r := p.rule(ruleName)
	return r != nil && r.passkey
}

func (p *Policy) rule(name string) *rule {
	if i := slices.IndexFunc(p.rules, func(r *rule) bool { return r.name == name }); i >= 0 {
		return p.rules[i]
	}
	return nil
}

// Writers names the tools that change something.
func (p *Policy) Writers() []string {
	var writers []string
	for _, t := range p.tools {
		if !t.readOnly() {
			writers = append(writers, t.name)
		}
	}
	return writers
}

// OnlyReads reports whether the policy has the tool, and says that it changes nothing.
func (p *Policy) OnlyReads(toolName string) bool {
	t := p.tool(toolName)
	return t != nil && t.readOnly()
}
