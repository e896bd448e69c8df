package e2e

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/demo/shop"
	"github.com/twokey/twokey/harness/replay"
	"github.com/twokey/twokey/internal/testenv"
)

// madeUpCalls returns the made-up shop, and its recorded calls by id.
func madeUpCalls(t *testing.T) (shop.Data, map[string]replay.Call) {
	t.Helper()
	recording, err := replay.Load("testdata/retail")
	testenv.Must(t, err)
	calls := map[string]replay.Call{}
	for _, call := range recording.Calls {
		calls[call.ID] = call
	}
	return recording.Shop, calls
}

func TestReplayedWritesGoBackOnlyForAChangeThatMatters(t *testing.T) {
	t.Parallel()
	data, calls := madeUpCalls(t)
	calls["cancel"] = replay.Call{Tool: "cancel_pending_order", Arguments: []byte(`{"order_id": "#T3", "reason": "no longer needed"}`)}
	calls["second-charge"] = replay.Call{Tool: "modify_pending_order_items",
		Arguments: []byte(`{"order_id": "#T4", "item_ids": ["mug"], "new_item_ids": ["mug-big"], "payment_method_id": "gift_1"}`)}
	restock := func(change func(shop.Data)) func(*shop.Shop) {
		changed, _ := madeUpCalls(t)
		change(changed)
		return func(store *shop.Shop) { store.Restock(changed) }
	}
	// Each case is one task, and says what comes of its last call.
	cases := map[string]struct {
		calls     string
		meanwhile func(*shop.Shop)
		reviews   int
		code      api.Code
		says      string
	}{
		"a note":                  {"then-the-items", func(s *shop.Shop) { testenv.Must(t, s.SetNote("#T3", "Fragile")) }, 1, replaySucceeded, "refunding $10.00"},
		"a refund at the counter": {"then-the-items", func(s *shop.Shop) { testenv.Must(t, s.RefundAtCounter("#T3", 500)) }, 2, replaySucceeded, "refunding $10.00"},
		"a new price": {"then-the-items", restock(func(d shop.Data) {
			tin := d.Products["mugs"].Variants["mug-tin"]
			tin.Price = 29_99
			d.Products["mugs"].Variants["mug-tin"] = tin
		}), 2, replaySucceeded, "charging $10.00"},
		"another order address":   {"order-address", restock(func(d shop.Data) { d.Orders["#T3"].Address["zip"] = "97302" }), 2, replaySucceeded, "Send order #T3"},
		"another default address": {"default-address", restock(func(d shop.Data) { d.Customers["ada"].Address["zip"] = "97302" }), 2, replaySucceeded, "default address of ada"},
		"another payment method":  {"other-payment cancel", nil, 2, replaySucceeded, "refunding $119.99 to paypal_1"},
		"a spent gift card":       {"first-charge second-charge", nil, 1, api.CodeRequirementFailed, "holds $5.00, which does not cover $30.00"},
		"a frozen order":          {"then-the-items order-address", nil, 1, api.CodeRequirementFailed, "pending (items modified)"},
	}
	recording := replay.Recording{Shop: data}
	for _, name := range slices.Sorted(maps.Keys(cases)) {
		for id := range strings.FieldsSeq(cases[name].calls) {
			recording.Calls = append(recording.Calls, replay.Call{Task: name, ID: name + "/" + id, Tool: calls[id].Tool, Arguments: calls[id].Arguments})
		}
	}
	report := runReplay(t, replay.Setup{DuringReview: func(task string, store *shop.Shop) {
		if meanwhile := cases[task].meanwhile; meanwhile != nil {
			meanwhile(store)
		}
	}}, recording)

	last := map[string]*replay.Result{}
	for _, result := range report.Results {
		last[result.Call.Task] = result
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			result := last[name]
			testenv.Equal(t, result.Action.Code, c.code)
			testenv.Equal(t, result.Reviews, c.reviews)
			testenv.Contains(t, result.Action.Summary+result.Action.Message, c.says)
			reached := slices.ContainsFunc(report.Writes, func(w shop.Write) bool { return w.IdempotencyKey == result.Action.IdempotencyKey })
			testenv.Equal(t, reached, c.code == replaySucceeded)
			testenv.Equal(t, strings.Contains(fmt.Sprint(report.Check()), result.Call.ID+": it went back"), c.reviews > 1)
		})
	}
}

func TestReplayCatchesAFaultyPolicy(t *testing.T) {
	t.Parallel()
	text, err := os.ReadFile(retailPolicy)
	testenv.Must(t, err)
	faulty := filepath.Join(t.TempDir(), "twokey.yaml")
	testenv.Must(t, os.WriteFile(faulty, []byte(strings.NewReplacer(
		"[status, items, vars.paid]", "[status, items, vars.paid, address]",
		`["payment_methods[args.payment_method_id].source"]`, "[payment_methods]",
		"amount: sum(vars.lines.map(line, line.price))", "amount: vars.lines[0].price",
		"  calculate:", "  calculator:",
	).Replace(string(text))), 0o600))

	data, calls := madeUpCalls(t)
	recording := replay.Recording{Shop: data}
	for _, id := range []string{"order-address", "then-the-items", "first-charge", "empties-the-card", "at-the-first-limit", "sum"} {
		recording.Calls = append(recording.Calls, calls[id])
	}
	testenv.Contains(t, fmt.Sprint(runReplay(t, replay.Setup{Policy: faulty}, recording).Check()),
		"then-the-items: it went back for a second review",
		"empties-the-card: it went back for a second review",
		"at-the-first-limit: its amount is $19.99, but the shop made a refund of $100.00",
		"sum: it ended as tool_not_allowed")
}
