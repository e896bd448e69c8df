package replay_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/policy"
	"github.com/twokey/twokey/policy/calls"
	"github.com/twokey/twokey/policy/replay"
)

const tools = `
version: 1
files: {}
tools:
  pay: {effects: [mutate], amount: args.amount, currency: args.currency, http: {method: POST, url: "https://bank.example/"}}
profiles: {clerk: {tools: ["*"]}}
`

func load(t *testing.T, rules string) *policy.Policy {
	t.Helper()
	loaded, err := policy.Load([]byte(tools + rules))
	testenv.Must(t, err)
	return loaded
}

func TestCurrenciesAreNeverAddedTogether(t *testing.T) {
	t.Parallel()
	r := replay.New(load(t, `rules:
  - {name: all, tools: [pay], decision: allow}
  - {name: daily, tools: [pay], over: {window: 1d, amount: 100}, decision: deny}`), replay.Times{})
	for hour, currency := range []string{"USD", "JPY", "USD"} {
		arguments := fmt.Appendf(nil, `{"amount":60,"currency":%q}`, currency)
		testenv.Must(t, r.Compare(t.Context(), replay.Action{
			At: time.Unix(int64(hour)*3600, 0), Decision: policy.Deny, Proposal: policy.Proposal{Profile: "clerk", Tool: "pay", Arguments: arguments},
		}))
	}
	testenv.Equal(t, r.Report().Unchanged, 1)
	testenv.Equal(t, r.Report().LetThroughDenied.Money.String(), "¥60 and $60.00")
}

func TestAFileIsReplayedAsItWasStored(t *testing.T) {
	t.Parallel()
	call := policy.Proposal{Profile: "clerk", Tool: "write_file", Arguments: jsontext.Value(`{"content":"","path":"a"}`)}
	then, err := load(t, "").Assess(t.Context(), call, policy.Fixtures{Targets: map[string]jsontext.Value{"file": []byte(`{"size":3}`)}})
	testenv.Must(t, err)
	r := replay.New(load(t, "rules: [{name: small, tools: [write_file], when: targets.file.size == 3, decision: allow}]"), replay.Times{})
	testenv.Must(t, r.Compare(t.Context(), replay.Action{ID: "stored", Proposal: call, Facts: &then.Facts, Decision: policy.Ask}))
	testenv.Must(t, r.Compare(t.Context(), replay.Action{ID: "jailed", Proposal: call, Decision: policy.Deny}))
	testenv.Equal(t, r.Report().LetThrough.Examples, []string{"stored"})
	testenv.Equal(t, r.Report().NotReplayed[replay.GapTargets].Examples, []string{"jailed"})
}

func TestAnUpstreamsToolIsReplayedWithoutTheUpstream(t *testing.T) {
	t.Parallel()
	r := replay.New(load(t, `upstreams: {crm: {command: [crm]}}
rules:
  - {name: finds, tools: [crm_find], decision: allow}
  - {name: hourly, tools: [crm_*], over: {window: 1h, count: 1}, decision: ask}`), replay.Times{})
	call := policy.Proposal{Profile: "clerk", Tool: "crm_find", Arguments: jsontext.Value("{}")}
	for _, id := range []string{"first", "second"} {
		testenv.Must(t, r.Compare(t.Context(), replay.Action{ID: id, Proposal: call, Facts: &calls.Facts{}, Decision: policy.Ask}))
	}
	testenv.Must(t, r.Compare(t.Context(), replay.Action{ID: "refused", Proposal: call, Decision: policy.Deny}))
	testenv.Equal(t, r.Report().LetThrough.Examples, []string{"first"})
	testenv.Equal(t, r.Report().NotReplayed[replay.GapTargets].Examples, []string{"refused"})
}
