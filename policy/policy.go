// Package policy loads a policy file and decides what it says about a proposed action.
// It touches neither the database nor the network: callers supply target reads and totals.
package policy

import (
	"errors"
	"fmt"
	"math/big"
	"path"
	"slices"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/dualcontrol"
	"github.com/twokey/twokey/policy/internal/expr"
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

	tools    []*tool
	profiles map[string]*profile
	rules    []*rule
	// denyNames holds patterns for the file names that no tool may touch.
	denyNames []string
	// workspaceSize is zero for the default.
	workspaceSize int64
	screen        screen

	upstreams []Upstream
	// listed holds the digest of each catalogue that the policy is bound to.
	listed map[string]string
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
	effects          map[effect]Decision
	roots            []Root
	limits           RunLimits
}

type rule struct {
	name string
	// tools holds names, with patterns already expanded. No profiles means all of them.
	tools, profiles []string
	when            *expression
	over            *over
	// A rule has either a decision, or a hook that gives one.
	decision     Decision
	hook         *hook
	grant        GrantOffer
	message      *template
	seats        []string
	selfApproval bool
	expires      time.Duration
	recentSignIn time.Duration
}

type over struct {
	per    *expression
	window time.Duration
	amount *big.Rat
	count  int
}

// expression is a compiled expression that knows where it stands in the file.
type expression struct {
	*expr.Expr
	line  int
	place string
}

// Refusal is policy's answer when an action cannot even be put to the rules.
type Refusal struct {
	Code api.Code
	// Reason is written for the model.
	Reason string
	// Plain is for a person, where Reason speaks of the schema.
	Plain string
	// Facts holds what was read, and no call, if one of the tool's checks refused that.
	Facts *Facts
	// Trouble is set if the refusal stands in for an answer that could not be had, and that another try may get.
	Trouble error
}

func (r *Refusal) Error() string { return r.Reason }
func (r *Refusal) Unwrap() error { return r.Trouble }

func refuse(code api.Code, format string, args ...any) error {
	return &Refusal{Code: code, Reason: fmt.Sprintf(format, args...)}
}

// codeOf returns the code of a refusal, or "" for any other error.
func codeOf(err error) api.Code {
	if refusal, ok := errors.AsType[*Refusal](err); ok {
		return refusal.Code
	}
	return ""
}

// HasProfile reports whether the policy defines a profile.
func (p *Policy) HasProfile(name string) bool { return p.profiles[name] != nil }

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
		tools = append(tools, described)
	}
	return tools
}

// Requirements returns what each `ask` rule demands by itself.
func (p *Policy) Requirements() []dualcontrol.Rule {
	var rules []dualcontrol.Rule
	for _, r := range p.rules {
		if r.decision == Ask || r.hook != nil {
			rules = append(rules, dualcontrol.Rule{Name: r.name, Seats: r.seats})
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
	return p != nil && matchesAny(p.tools, t.name) && !matchesAny(p.denyTools, t.name) && p.decide(t) != Deny
}

// decide returns the strictest decision among the tool's effects.
func (p *profile) decide(t *tool) Decision {
	var strictest Decision
	for _, e := range t.effects {
		strictest = max(strictest, p.effects[e])
	}
	return strictest
}

func (r *rule) covers(toolName, profileName string) bool {
	return slices.Contains(r.tools, toolName) && (len(r.profiles) == 0 || slices.Contains(r.profiles, profileName))
}

// matchesAny reports whether a name fits one of the patterns, which the loader has checked.
func matchesAny(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		matched, _ := path.Match(pattern, name)
		return matched
	})
}
