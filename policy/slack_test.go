package policy_test

import (
	"testing"

	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/policy"
)

func TestSlackNeedsEveryAskRuleThatMatchedAndNoProofOfTheVoter(t *testing.T) {
	t.Parallel()
	for other, want := range map[string]bool{
		"decision: ask":                false,
		"decision: ask, passkey: true": false,
		"decision: ask, when: 'false'": true,
		"decision: ask, slack: true":   true,
	} {
		source := oneTool() + rules("{name: chat, decision: ask, slack: true}", "{name: other, "+other+"}")
		testenv.Equal(t, decide(t, assess(t, source, "{}", nil), policy.Usage{}).Slack, want)
	}
	for rule, cause := range map[string]string{
		"decision: deny, slack: true":                     "applies only with `decision: ask`",
		"decision: ask, slack: approvals":                 "true or false",
		"decision: ask, slack: true, passkey: true":       "cannot be decided in Slack",
		"decision: ask, slack: true, recent_sign_in: 10m": "cannot be decided in Slack",
	} {
		testenv.Contains(t, problemsOf(t, oneTool()+rules("{name: r, "+rule+"}")).Error(), cause)
	}
}
