package digest

import (
	"testing"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy/calls"
)

// The values were worked out apart from this code.
// A failure here means that every open approval would be void after an upgrade.
func TestDigestRecipesArePinned(t *testing.T) {
	t.Parallel()
	a := &models.Action{
		ID: "act_1", Revision: 2, Agent: "bot", OnBehalfOf: "sam@example.com", Run: "run-1",
		Tool: "refund", Arguments: []byte(`{"amount":10.5}`),
	}
	facts := calls.Facts{
		Summary: "Refund", Amount: &api.Amount{Minor: 1050, Currency: "USD"},
		Targets: []calls.Target{
			{Key: "order:1", Document: jsontext.Value(`{"card":"c","note":"n"}`), Watched: map[string]jsontext.Value{"card": jsontext.Value(`"c"`)}},
			{Key: "user:1", Document: jsontext.Value(`{"vip":true}`)},
		},
		Call: calls.Call{IfMatch: `"1"`, HTTP: calls.Request{
			Method: "POST", URL: calls.Text{{Literal: "https://shop.example/refunds"}}, Body: a.Arguments,
			Headers: map[string]calls.Text{"Authorization": {{Literal: "Bearer "}, {Secret: "TOKEN"}}},
		}},
	}
	testenv.Equal(t, Action(a), "sha256:2b728eeff792d25e09f7de013daa8e19b2065d7aea87a3ad8d3461e4e9860010")
	testenv.Equal(t, Target(facts), "sha256:b2f87687dbc28486e9168cb22593014746899dd0b8593c8c181ba762e7e307c3")
	testenv.Equal(t, Review(a, facts), "sha256:d761a01a9c199cf3e86852896510d81c23fde3fb47820ef0e20aa1759a0c3e15")
}
