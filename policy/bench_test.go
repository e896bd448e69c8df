package policy_test

import (
	"testing"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/policy"
	"github.com/twokey/twokey/policy/calls"
)

func BenchmarkAssess(b *testing.B) {
	p := load(b, testdata(b, "refund.yaml"))
	order := calls.Document{
		Body: jsontext.Value(`{"currency":"USD","customer":"ann@example.com","id":"1042","refunded":0,"status":"paid","total":1899.5}`),
		ETag: `"v1"`,
	}
	reader := reads(func(calls.Request) (calls.Document, error) { return order, nil })
	refund := policy.Proposal{
		Agent: "bot", Profile: "support", Tool: "refund_order", Arguments: jsontext.Value(`{"amount":1250.5,"order_id":"1042"}`),
	}
	b.ReportAllocs()
	for b.Loop() {
		if _, err := p.Assess(b.Context(), refund, reader); err != nil {
			b.Fatal(err)
		}
	}
}
