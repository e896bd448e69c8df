package policy

import (
	"fmt"
	"math/big"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/money"
	"github.com/twokey/twokey/policy/calls"
	"github.com/twokey/twokey/policy/expr"
	"github.com/twokey/twokey/policy/internal/yamltree"
)

type over struct {
	per *expression
	// perID is a digest of the source of per.
	perID  string
	window time.Duration
	amount *big.Rat
	count  int
}

func loadOver(f yamltree.Field) *over {
	if !f.Present() {
		return nil
	}
	f.Only("per", "window", "amount", "count")
	if f.Get("amount").Present() == f.Get("count").Present() {
		f.Fail("needs either amount or count")
	}
	per := loadExpression(f.Get("per"), expr.Options{})
	return &over{
		per:    per,
		perID:  canon.Digest("per", per.source()),
		window: f.Get("window").Required().Duration(0, longestWait),
		amount: f.Get("amount").Decimal(),
		count:  f.Get("count").Count(0, maxOverCount),
	}
}

// Scope says which actions an `over` rule counts.
type Scope struct {
	// Per identifies the rule's `per` expression. It does not depend on the
	// rule's name or limit, so totals survive changes to either.
	Per   string
	Tools []string
	// Profiles is empty if the rule covers all of them.
	Profiles []string
	Window   time.Duration
}

// Bucket is one value of one `per` expression.
type Bucket struct {
	Per string
	// Key is a digest of the expression and its value.
	Key string
}

// Limit asks for the total of the earlier actions in one bucket.
type Limit struct {
	Scope
	Bucket Bucket
	// Denies is true if the rule refuses what exceeds it. Only then is Usage.Oldest needed.
	Denies bool
}

// Usage is a total over actions of one currency.
type Usage struct {
	Count, Minor int64
	// Oldest is about when the first of them was authorized, and never earlier. It is zero if that is not known.
	Oldest time.Time
}

// Scopes returns the scope of every `over` rule.
func (p *Policy) Scopes() []Scope {
	var scopes []Scope
	for _, r := range p.rules {
		if r.over != nil {
			scopes = append(scopes, r.scope())
		}
	}
	return scopes
}

// BucketOf places an action that was authorized under an earlier policy, from the
// targets as they were read then. It reports false if the expression fails on them.
func (p *Policy) BucketOf(per string, proposal Proposal, targets []calls.Target) (Bucket, bool) {
	for _, r := range p.rules {
		if r.over == nil || r.over.perID != per || !r.covers(proposal.Tool, proposal.Profile) {
			continue
		}
		if _, err := r.appliedTo(p.tool(proposal.Tool)); err != nil {
			continue
		}
		s, err := p.newScope(p.tool(proposal.Tool), proposal)
		if err != nil || s.restore(targets) != nil {
			break
		}
		bucket, err := s.bucket(r.over)
		return bucket, err == nil
	}
	return Bucket{}, false
}

// restore binds targets that were read earlier.
func (s *scope) restore(targets []calls.Target) error {
	documents := map[string][]expr.Value{}
	for _, target := range targets {
		value, err := expr.FromJSON(target.Document)
		if err != nil {
			return err
		}
		documents[target.Name] = append(documents[target.Name], value)
	}
	for _, t := range s.tool.targets {
		s.bind(t, documents[t.name])
	}
	return nil
}

func (r *rule) scope() Scope {
	return Scope{Per: r.over.perID, Tools: r.tools, Profiles: r.profiles, Window: r.over.window}
}

func (s *scope) bucket(o *over) (_ Bucket, err error) {
	per, value := o.perID, jsontext.Value("null")
	if o.per != nil {
		if value, err = s.json(o.per); err != nil {
			return Bucket{}, err
		}
	}
	return Bucket{Per: per, Key: canon.Digest("bucket", map[string]jsontext.Value{per: value})}, nil
}

// exceeded reports whether this action and the earlier ones pass the limit together.
func (o *over) exceeded(earlier Usage, amount *api.Amount) bool {
	if o.amount == nil {
		return earlier.Count+1 > int64(o.count)
	}
	// Added as integers, the two could wrap round to a total below any limit.
	total := money.Major(api.Amount{Minor: earlier.Minor, Currency: amount.Currency})
	return total.Add(total, money.Major(*amount)).Cmp(o.amount) > 0
}

// room tells an agent that was refused what is left of the limit, and when the oldest action leaves the window.
func (o *over) room(earlier Usage, amount *api.Amount) string {
	limit, used, unit := big.NewRat(int64(o.count), 1), big.NewRat(earlier.Count, 1), "actions"
	if o.amount != nil {
		limit, used, unit = o.amount, money.Major(api.Amount{Minor: earlier.Minor, Currency: amount.Currency}), amount.Currency
	} else if o.count == 1 {
		unit = "action"
	}
	left := "nothing"
	if used.Cmp(limit) < 0 {
		left = money.Decimal(used.Sub(limit, used)) + " " + unit
	}
	words := fmt.Sprintf("The limit is %s %s in %s, and %s is left.", money.Decimal(limit), unit, Span(o.window), left)
	switch {
	case o.exceeded(Usage{}, amount):
		return words + " This one alone is over the limit."
	case earlier.Oldest.IsZero():
		return words
	}
	more := earlier.Oldest.Add(o.window).Truncate(time.Second).Add(time.Second)
	return words + " There is more room from " + more.UTC().Format(time.RFC3339) + "."
}

// Share is an action's place in the total of one `over` rule.
type Share struct {
	Rule   string
	Bucket Bucket
	Window time.Duration
}

// Shares returns the totals that an action counts towards, going by targets that were read earlier.
func (p *Policy) Shares(proposal Proposal, targets []calls.Target) []Share {
	var shares []Share
	for _, r := range p.rules {
		if r.over == nil || !r.covers(proposal.Tool, proposal.Profile) {
			continue
		}
		if bucket, ok := p.BucketOf(r.over.perID, proposal, targets); ok {
			shares = append(shares, Share{Rule: r.name, Bucket: bucket, Window: r.over.window})
		}
	}
	return shares
}
