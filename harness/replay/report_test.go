package replay_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/demo/shop"
	"github.com/twokey/twokey/harness/replay"
	"github.com/twokey/twokey/internal/testenv"
)

func soundReport() *replay.Report {
	arguments := []byte(`{"order_id":"#1"}`)
	return &replay.Report{
		Results: []*replay.Result{{
			Call: replay.Call{ID: "c1", Arguments: arguments}, Mutates: true, Reviews: 1,
			Action: &api.Action{
				ID: "act_1", IdempotencyKey: "act_1-1", Status: api.StatusSucceeded, Amount: &api.Amount{Minor: 500},
				ToolResult: []byte(`{"role": "tool", "tool_call_id": "c1", "content": "done"}`),
			},
		}},
		Writes: []shop.Write{{
			IdempotencyKey: "act_1-1", Path: "/orders/#1/cancellation", Body: arguments, Status: http.StatusCreated,
			Payments: []shop.Payment{{Type: shop.Refunded, Amount: 500, MethodID: "card"}},
		}},
		Ledger: []shop.Refund{{ID: "re_1", OrderID: "#1", Amount: 500, MethodID: "card"}},
	}
}

func TestCheckFindsEachFault(t *testing.T) {
	t.Parallel()
	testenv.Must(t, soundReport().Check())
	for name, c := range map[string]struct {
		spoil func(*replay.Report)
		want  string
	}{
		"no result":      {func(r *replay.Report) { r.Results[0].Action.ToolResult = nil }, "not a tool message"},
		"another id":     {func(r *replay.Report) { r.Results[0].Call.ID = "c2" }, "not a tool message"},
		"unknown":        {func(r *replay.Report) { r.Results[0].Action.Status = api.StatusUnknown }, "it ended as"},
		"second review":  {func(r *replay.Report) { r.Results[0].Reviews++ }, "second review"},
		"written twice":  {func(r *replay.Report) { r.Writes = append(r.Writes, r.Writes[0]) }, "does not report as done"},
		"never written":  {func(r *replay.Report) { r.Writes = nil }, "never got"},
		"refused":        {func(r *replay.Report) { r.Writes[0].Status = http.StatusConflict }, "answered 409"},
		"another order":  {func(r *replay.Report) { r.Writes[0].Path = "/orders/#2/cancellation" }, "/orders/#2"},
		"another body":   {func(r *replay.Report) { r.Writes[0].Body = []byte("{}") }, "to {}"},
		"another amount": {func(r *replay.Report) { r.Writes[0].Payments[0].Amount++ }, "refund of $5.01"},
		"no money":       {func(r *replay.Report) { r.Writes[0].Payments = nil }, "moved no money"},
		"another ledger": {func(r *replay.Report) { r.Ledger[0].Amount++ }, "ledger"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			report := soundReport()
			c.spoil(report)
			testenv.Contains(t, fmt.Sprint(report.Check()), c.want)
		})
	}
}
