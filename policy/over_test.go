package policy_test

import (
	"errors"
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/policy"
)

var payment = oneTool("amount: args.amount", "currency: args.currency")

func TestOverMatchesOnlyPastTheLimit(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		limit, amount, currency string
		earlier                 policy.Usage
		want                    policy.Decision
	}{
		{"count: 3", "1", "USD", policy.Usage{Count: 2}, policy.Ask},
		{"count: 3", "1", "USD", policy.Usage{Count: 3}, policy.Deny},
		{"amount: 0.3", "0.2", "USD", policy.Usage{Minor: 10}, policy.Ask},
		{"amount: 0.3", "0.2", "USD", policy.Usage{Minor: 11}, policy.Deny},
		{"amount: 0", "0.01", "USD", policy.Usage{}, policy.Deny},
		{"amount: 100", "50", "JPY", policy.Usage{Minor: 50}, policy.Ask},
		{"amount: 100", "50", "JPY", policy.Usage{Minor: 51}, policy.Deny},
		{"amount: 100", "0.001", "KWD", policy.Usage{Minor: 99_999}, policy.Ask},
		{"amount: 100", "0.001", "KWD", policy.Usage{Minor: 100_000}, policy.Deny},
		{"amount: 100", "1", "USD", policy.Usage{Minor: math.MaxInt64}, policy.Deny},
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			t.Parallel()
			source := payment + rules("{name: cap, decision: deny, over: {window: 1h, "+c.limit+"}}")
			assessment := assess(t, source, fmt.Sprintf(`{"amount":%s,"currency":%q}`, c.amount, c.currency), nil)
			testenv.Equal(t, decide(t, assessment, c.earlier).Decision, c.want)
		})
	}
}

func TestAnActionCountsWhateverWhenSays(t *testing.T) {
	t.Parallel()
	source := oneTool() + rules("{name: cap, decision: deny, when: 'false', over: {window: 1h, count: 1}}")
	assessment := assess(t, source, "{}", nil)
	testenv.Equal(t, len(assessment.Buckets), 1)
	testenv.Equal(t, decide(t, assessment, policy.Usage{Count: 9}).Rules, nil)
}

func TestDecideAsksForTheRulesScopeAndFailsWithIt(t *testing.T) {
	t.Parallel()
	source := oneTool() + rules("{name: cap, profiles: [support], decision: deny, over: {per: run, window: 2d, count: 1}}")
	assessment, outage := assess(t, source, "{}", nil), errors.New("no database")
	scope := policy.Scope{Per: assessment.Buckets[0].Per, Tools: []string{"act"}, Profiles: []string{"support"}, Window: 48 * time.Hour}
	testenv.Equal(t, load(t, source).Scopes(), []policy.Scope{scope})
	_, err := assessment.Decide(func(limit policy.Limit) (policy.Usage, error) {
		testenv.Equal(t, limit, policy.Limit{Scope: scope, Bucket: assessment.Buckets[0], Denies: true})
		return policy.Usage{}, outage
	})
	testenv.ErrorIs(t, err, outage)
}

func TestBucketsFollowThePerValueNotTheRule(t *testing.T) {
	t.Parallel()
	buckets := func(arguments string, each ...string) []policy.Bucket {
		return assess(t, oneTool()+rules(each...), arguments, nil).Buckets
	}
	const hourly = "{name: hourly, decision: ask, over: {per: args.id, window: 1h, count: 1}}"
	const daily = "{name: daily, decision: deny, over: {per: '{{ args.id }}', window: 1d, count: 9}}"
	first := buckets(`{"id":9007199254740992}`, hourly)
	testenv.Equal(t, buckets(`{"id":9007199254740992,"note":"x"}`, daily, hourly), first)
	testenv.Lacks(t, buckets(`{"id":9007199254740993}`, hourly)[0].Key, first[0].Key)
}

func TestBucketOfPlacesAnEarlierActionFromItsStoredTargets(t *testing.T) {
	t.Parallel()
	const arguments = `{"ids":["a","b"]}`
	documents := shop{"/order": `{"customer":"c1"}`, "/a": `{"n":1}`, "/b": `{"n":2}`}
	before := oneTool(`targets:
  - {name: order, url: "https://shop.example/order", watch: [status]}
  - {name: lines, each: args.ids, url: "https://shop.example/{{ item }}"}
let: {who: "[targets.order.customer, targets.lines[1].n]"}`)
	after := before + rules("{name: cap, decision: ask, over: {per: vars.who, window: 1h, count: 1}}")
	stored, want := assess(t, before, arguments, documents).Facts.Targets, assess(t, after, arguments, documents).Buckets[0]
	p := load(t, after)

	bucket, ok := p.BucketOf(want.Per, propose(t, "act", arguments), stored)
	testenv.True(t, ok)
	testenv.Equal(t, bucket, want)

	_, ok = p.BucketOf(want.Per, propose(t, "act", arguments), nil)
	testenv.False(t, ok)
	_, ok = p.BucketOf(want.Per, propose(t, "retired", arguments), stored)
	testenv.False(t, ok)
	_, ok = p.BucketOf("another expression", propose(t, "act", arguments), stored)
	testenv.False(t, ok)
}
