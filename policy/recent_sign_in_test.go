package policy_test

import (
	"testing"
	"time"

	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/policy"
	"github.com/twokey/twokey/policy/calls"
)

func TestTheShortestRecentSignInAppliesAndRulesOutAGrant(t *testing.T) {
	t.Parallel()
	source := oneTool() + rules(
		"{name: hour, decision: ask, recent_sign_in: 1h}",
		"{name: short, decision: ask, recent_sign_in: 10m}",
		"{name: plain, decision: ask, grant: {scope: tool}}",
		"{name: idle, decision: ask, recent_sign_in: 1m, when: 'false'}")
	verdict := decide(t, assess(t, source, "{}", nil), policy.Usage{})
	testenv.Equal(t, verdict.RecentSignIn, 10*time.Minute)
	testenv.Equal(t, verdict.Grant, calls.GrantOffer{})

	for rule, cause := range map[string]string{
		"decision: deny, recent_sign_in: 10m":                      "applies only with `decision: ask`",
		"decision: ask, recent_sign_in: 10":                        "must be a length of time",
		"decision: ask, recent_sign_in: 10m, grant: {scope: call}": "cannot offer a grant",
	} {
		testenv.Contains(t, problemsOf(t, oneTool()+rules("{name: r, "+rule+"}")).Error(), cause)
	}
}

func TestOneRuleThatDemandsAPasskeyIsEnoughAndRulesOutAGrant(t *testing.T) {
	t.Parallel()
	for when, want := range map[string]bool{"true": true, "false": false} {
		source := oneTool() + rules("{name: signed, decision: ask, passkey: true, when: '"+when+"'}", "{name: plain, decision: ask, grant: {scope: tool}}")
		verdict := decide(t, assess(t, source, "{}", nil), policy.Usage{})
		testenv.Equal(t, verdict.Passkey, want)
		testenv.Equal(t, verdict.Grant == calls.GrantOffer{}, want)
	}
	for rule, cause := range map[string]string{
		"decision: deny, passkey: true":                      "applies only with `decision: ask`",
		"decision: ask, passkey: required":                   "true or false",
		"decision: ask, passkey: true, grant: {scope: call}": "cannot offer a grant",
	} {
		testenv.Contains(t, problemsOf(t, oneTool()+rules("{name: r, "+rule+"}")).Error(), cause)
	}
}
