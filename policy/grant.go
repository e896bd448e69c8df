package policy

import (
	"math"
	"slices"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/dualcontrol"
	"github.com/twokey/twokey/policy/calls"
	"github.com/twokey/twokey/policy/internal/yamltree"
)

const defaultGrantExpires = time.Hour

// offerOf joins `ask` rules: every one must offer a grant, and the narrowest and shortest applies.
func offerOf(asks []candidate) calls.GrantOffer {
	offer := asks[0].rule.grant
	for _, c := range asks {
		switch c.rule.grant.Scope {
		case "":
			return calls.GrantOffer{}
		case api.GrantCall:
			offer.Scope = api.GrantCall
		}
		offer.ExpiresMillis = min(offer.ExpiresMillis, c.rule.grant.ExpiresMillis)
	}
	return offer
}

// Grant is one that a reviewer has given.
type Grant struct {
	Profile, Tool string
	Scope         api.GrantScope
	// Rules names the rules that it answers, and Groups are its giver's.
	Rules, Groups []string
}

// GrantLifetime returns for how long after it was given the grant can cover some call, or zero if it can cover none.
func (p *Policy) GrantLifetime(g Grant) (longest time.Duration) {
	if t := p.tool(g.Tool); t == nil || !p.profiles[g.Profile].admits(t) {
		return 0
	}
	limit := time.Duration(math.MaxInt64)
	for _, r := range p.rules {
		if !r.covers(g.Tool, g.Profile) || r.decision == Allow {
			continue
		}
		var lifetime time.Duration
		unfit := func(seat string) bool { return seat != dualcontrol.AnyReviewer && !slices.Contains(g.Groups, seat) }
		if slices.Contains(g.Rules, r.name) && r.grant.Covers(g.Scope) && !slices.ContainsFunc(r.approvers.seats, unfit) {
			lifetime = r.grant.Expires()
		}
		longest = max(longest, lifetime)
		if r.when == nil && r.over == nil && r.hook == nil { // Every call must get past this rule.
			limit = min(limit, lifetime)
		}
	}
	return min(longest, limit)
}

// loadGrant refuses an offer for whatever a person must see every time.
func (p *Policy) loadGrant(r *rule, f yamltree.Field) calls.GrantOffer {
	if !f.Present() {
		return calls.GrantOffer{}
	}
	f.Only("scope", "expires")
	switch {
	case r.hook != nil:
		f.Fail("a rule with a hook cannot offer a grant")
	case r.recentSignIn != 0:
		f.Fail("a rule that demands a recent sign-in cannot offer a grant")
	case r.passkey:
		f.Fail("a rule that demands a passkey cannot offer a grant")
	case r.approvers.escalation.To != "", r.approvers.namesPeople(), slices.ContainsFunc(r.approvers.seats, dualcontrol.IsPerson):
		f.Fail("a rule that names a person or escalates cannot offer a grant")
	case len(r.approvers.seats) > 1:
		f.Fail("a rule that needs more than one person cannot offer a grant")
	}
	for _, name := range r.tools {
		switch t := p.tool(name); {
		case t.irreversible:
			f.Fail("a grant cannot cover %s, which is irreversible; give the rule a list of tools without it", name)
		case t.hasAmount:
			f.Fail("a grant cannot cover %s, which moves money; give the rule a list of tools without it", name)
		}
	}
	return calls.GrantOffer{
		Scope:         api.GrantScope(f.Get("scope").Required().OneOf(string(api.GrantCall), string(api.GrantTool))),
		ExpiresMillis: f.Get("expires").Duration(defaultGrantExpires, 7*day).Milliseconds(),
	}
}
