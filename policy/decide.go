package policy

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/dualcontrol"
	"github.com/twokey/twokey/policy/calls"
)

// Verdict is what the rules say about an action.
type Verdict struct {
	Decision Decision
	// Rules names every rule that matched, in the file's order.
	Rules []string
	// Reasons comes from the rules that gave the decision.
	Reasons []calls.Reason
	// Requirement is what a review must meet. It is one reviewer where no `ask`
	// rule matched, since even an allowed action can be sent to review.
	Requirement dualcontrol.Requirement
	// Expires is the time to decide, and RunWithin the time from approval to execution.
	Expires, RunWithin time.Duration
	// RecentSignIn is how lately each approver must have signed in, or zero.
	RecentSignIn time.Duration
	// Passkey is true if every approval must be signed by one.
	Passkey bool
	// Slack is true if every `ask` rule that matched lets people decide there.
	Slack bool
	// Grant is what a reviewer may grant, and what an earlier grant must be within.
	Grant calls.GrantOffer
	// Findings is what the input screen matched.
	Findings []api.Finding
}

// Denial words a verdict of Deny for the agent.
func (v Verdict) Denial() string {
	sentences := make([]string, len(v.Reasons))
	for i, reason := range v.Reasons {
		sentences[i] = denial(reason.Rule, reason.Message)
	}
	return strings.Join(sentences, " ")
}

func denial(rule, message string) string { return cmp.Or(message, "The rule "+rule+" forbids it.") }

// candidate is a rule whose `when` holds. With a limit, it matches only if that is exceeded.
type candidate struct {
	rule     *rule
	decision Decision
	message  string
	limit    *Limit
	// demand is set if the decision is Ask.
	demand dualcontrol.Rule
}

// insist adds a rule that is not in the file, and that asks for one reviewer.
func (a *Assessment) insist(name, message string) {
	if !slices.ContainsFunc(a.candidates, func(c candidate) bool { return c.rule.name == name }) {
		r := &rule{name: name, approvers: anyOneReviewer(), expires: a.review.Expires}
		a.candidates = append(a.candidates, candidate{rule: r, decision: Ask, message: message, demand: r.demand()})
	}
}

func (a *Assessment) consider(ctx context.Context, reader Reader, r *rule, s *scope) (err error) {
	if r, err = r.appliedTo(s.tool); err != nil {
		return err
	}
	c := candidate{rule: r, decision: r.decision}
	if r.over != nil {
		// The action counts towards the total whatever `when` says.
		bucket, err := s.bucket(r.over)
		if err != nil {
			return err
		}
		if !slices.Contains(a.Buckets, bucket) {
			a.Buckets = append(a.Buckets, bucket)
		}
		c.limit = &Limit{Scope: r.scope(), Bucket: bucket}
	}
	if r.when != nil {
		if holds, err := s.holds(r.when); !holds {
			return err
		}
	}
	if c.message, err = s.prose(r.message, ""); err != nil {
		return err
	}
	if r.hook != nil {
		var message string
		// A hook that allows leaves its rule unmatched, so it can never loosen.
		if c.decision, message, err = s.consult(ctx, reader, r, a.Facts); err != nil || c.decision == Allow {
			return err
		}
		c.message = cmp.Or(message, c.message)
	}
	if c.decision == Ask {
		if c.demand, err = s.demandOf(r); err != nil {
			return err
		}
	}
	if c.limit != nil {
		c.limit.Denies = c.decision == Deny
	}
	a.candidates = append(a.candidates, c)
	return nil
}

// Decide gives the verdict: every matching rule counts, and the strictest wins.
// It fails only if earlier does, which totals the actions before this one.
func (a *Assessment) Decide(earlier func(Limit) (Usage, error)) (Verdict, error) {
	return a.decide(func(c candidate) (Usage, error) { return earlier(*c.limit) })
}

func (a *Assessment) decide(earlier func(candidate) (Usage, error)) (Verdict, error) {
	verdict := Verdict{Requirement: dualcontrol.OneReviewer(), Expires: a.review.Expires, RunWithin: a.review.RunWithin, Findings: a.findings}
	verdict.Requirement.EditorAlone = a.editorAlone
	var matched []candidate
	for _, c := range a.candidates {
		if c.limit != nil {
			usage, err := earlier(c)
			if err != nil {
				return Verdict{}, err
			}
			if !c.rule.over.exceeded(usage, a.Facts.Amount) {
				continue
			}
			if c.limit.Denies {
				c.message = denial(c.rule.name, c.message) + " " + c.rule.over.room(usage, a.Facts.Amount)
			}
		}
		matched = append(matched, c)
		verdict.Rules = append(verdict.Rules, c.rule.name)
		verdict.Decision = max(verdict.Decision, c.decision)
	}
	if len(matched) == 0 {
		verdict.Decision = a.fallback
		return verdict, nil
	}

	deciding := slices.DeleteFunc(matched, func(c candidate) bool { return c.decision != verdict.Decision })
	for _, c := range deciding {
		verdict.Reasons = append(verdict.Reasons, calls.Reason{Rule: c.rule.name, Message: c.message})
	}
	if verdict.Decision == Ask {
		verdict.demand(deciding)
	}
	return verdict, nil
}

// demand joins `ask` rules: all must be met, and the shortest of each time applies.
func (v *Verdict) demand(asks []candidate) {
	v.Requirement = dualcontrol.Requirement{SelfApproval: true, EditorAlone: v.Requirement.EditorAlone}
	v.Expires, v.Grant = longestWait, offerOf(asks)
	v.Slack = !slices.ContainsFunc(asks, func(c candidate) bool { return !c.rule.slack })
	for _, c := range asks {
		v.Requirement.Rules = append(v.Requirement.Rules, c.demand)
		v.Requirement.SelfApproval = v.Requirement.SelfApproval && c.rule.selfApproval
		v.Expires, v.Passkey = min(v.Expires, c.rule.expires), v.Passkey || c.rule.passkey
		if recent := c.rule.recentSignIn; recent != 0 {
			v.RecentSignIn = min(cmp.Or(v.RecentSignIn, recent), recent)
		}
	}
}
