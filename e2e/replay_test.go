package e2e

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/demo/shop"
	"github.com/twokey/twokey/harness/replay"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/internal/throwaway"
)

const retailPolicy = "../examples/retail/twokey.yaml"

// replayAnswer is how a call ends, and some of what the model reads.
type replayAnswer struct {
	code api.Code
	says string
}

const replaySucceeded = api.Code(api.StatusSucceeded)

func answered(says string) replayAnswer   { return replayAnswer{replaySucceeded, says} }
func breaksRule(says string) replayAnswer { return replayAnswer{api.CodeRequirementFailed, says} }
func noSuch(thing string) replayAnswer {
	return replayAnswer{api.CodeToolError, "there is no such " + thing}
}

// moneyImplied works a write out by plain arithmetic, with neither the policy nor the shop's own rules.
func moneyImplied(t *testing.T, data shop.Data, call replay.Call) (charge, refund shop.Cents) {
	t.Helper()
	var args struct {
		OrderID    string   `json:"order_id"`
		ItemIDs    []string `json:"item_ids"`
		NewItemIDs []string `json:"new_item_ids"`
	}
	testenv.Must(t, json.Unmarshal(call.Arguments, &args))
	order := data.Orders[args.OrderID]
	switch paid := order.Paid() - order.Refunded(); call.Tool {
	case "cancel_pending_order":
		return 0, paid
	case "modify_pending_order_payment":
		return paid, paid
	}
	var difference shop.Cents
	for i, id := range args.ItemIDs {
		old := order.Items[slices.IndexFunc(order.Items, func(item shop.Item) bool { return item.ID == id })]
		if difference -= old.Price; args.NewItemIDs != nil {
			difference += data.Products[old.ProductID].Variants[args.NewItemIDs[i]].Price
		}
	}
	return max(difference, 0), max(-difference, 0)
}

func approvalsImplied(tool string, amount shop.Cents) int {
	switch {
	case amount > 1000_00:
		return 2
	case amount > 100_00, strings.HasSuffix(tool, "_address"), tool == "modify_pending_order_items":
		return 1
	}
	return 0
}

func runReplay(t *testing.T, setup replay.Setup, recording replay.Recording) *replay.Report {
	t.Helper()
	setup.Bin, setup.Policy = bin, cmp.Or(setup.Policy, retailPolicy)
	report, err := replay.Run(t.Context(), setup, recording)
	if errors.Is(err, throwaway.ErrNotInstalled) {
		testenv.Missing(t, "PostgreSQL and Redis")
	}
	testenv.Must(t, err)
	testenv.Equal(t, len(report.Results), len(recording.Calls))
	return report
}

// checkReplay expects a call that answers does not list to succeed.
func checkReplay(t *testing.T, setup replay.Setup, recording replay.Recording, answers map[string]replayAnswer) {
	t.Helper()
	report := runReplay(t, setup, recording)
	testenv.Must(t, report.Check())

	type outcome struct {
		Call               string
		Code               api.Code
		Approvals, Reviews int
	}
	var charges, refunds shop.Cents
	var byApprovals [3]int
	for _, result := range report.Results {
		action, answer := result.Action, cmp.Or(answers[result.Call.ID], answered(""))
		want := outcome{Call: result.Call.ID, Code: answer.code}
		if result.Mutates && answer.code == replaySucceeded {
			charge, refund := moneyImplied(t, recording.Shop, result.Call)
			charges, refunds = charges+charge, refunds+refund
			want.Approvals = approvalsImplied(result.Call.Tool, max(charge, refund))
			want.Reviews = min(want.Approvals, 1)
			byApprovals[want.Approvals]++
			for verb, amount := range map[string]shop.Cents{"charging": charge, "refunding": refund} {
				if amount == 0 {
					testenv.Lacks(t, action.Summary, verb)
				} else {
					testenv.Contains(t, action.Summary, fmt.Sprintf("%s %s to ", verb, amount))
				}
			}
		}
		testenv.Equal(t, outcome{action.CallID, action.Code, action.Approvals.Given, result.Reviews}, want)
		testenv.Contains(t, string(action.ToolResult), answer.says)
	}
	var printed strings.Builder
	report.Print(&printed)
	testenv.Contains(t, printed.String(), fmt.Sprintf("All %d calls", len(recording.Calls)),
		fmt.Sprintf("%d with no approval, %d with one, %d with two. Second reviews: 0.", byApprovals[0], byApprovals[1], byApprovals[2]),
		fmt.Sprintf("got %d writes", byApprovals[0]+byApprovals[1]+byApprovals[2]),
		fmt.Sprintf("refunds (%s)", refunds), fmt.Sprintf("charges (%s)", charges), "The audit log verifies", "and 0 not yet sealed")
	t.Log("\n" + printed.String())
}

func replayOnBothDeployments(t *testing.T, folder string, answers map[string]replayAnswer) {
	t.Helper()
	recording, err := replay.Load(folder)
	testenv.Must(t, err)
	for id := range answers {
		if !slices.ContainsFunc(recording.Calls, func(call replay.Call) bool { return call.ID == id }) {
			t.Fatalf("the recording has no call %s", id)
		}
	}
	t.Run("embedded", func(t *testing.T) {
		t.Parallel()
		checkReplay(t, replay.Setup{}, recording, answers)
	})
	t.Run("distributed", func(t *testing.T) {
		t.Parallel()
		checkReplay(t, replay.Setup{Distributed: true}, recording, answers)
	})
}

func TestReplayingAMadeUpRecordingPaysWhatItImplies(t *testing.T) {
	t.Parallel()
	replayOnBothDeployments(t, "testdata/retail", map[string]replayAnswer{
		"by-email": answered("ada"), "by-name": answered("ada"), "customer": answered("gift_1"), "order": answered("Oven"),
		"product": answered("mug-gold"), "item": answered("24.99"), "sum": answered("12.50"), "handoff": answered("case_1"),
		"order-address": answered("2 Quay & Pier"), "default-address": answered("Flat #3"), "default-address-back": answered("1 Mill Lane"),
		"no-such-email": noSuch("customer"), "wrong-zip": noSuch("customer"), "no-such-order": noSuch("order"), "no-such-product": noSuch("product"),
		"returned-already": breaksRule("this one is return requested"),
		"not-pending":      breaksRule("this one is delivered"),
		"already-sent":     breaksRule("this one is delivered"),
		"not-delivered":    breaksRule("this one is pending"),
		"overdraws":        breaksRule("holds $35.00, which does not cover $60.00"),
		"gift-too-small":   breaksRule("holds $35.00, which does not cover $119.99"),
		"one-mug-too-many": breaksRule("does not hold all"),
		"refund-elsewhere": breaksRule("original payment method"),
		"unpaired":         breaksRule("one new item for each"),
		"other-product":    breaksRule("another variant of the same product"),
		"same-item":        breaksRule("another variant of the same product"),
		"sold-out":         breaksRule("Not available: mug-gold"),
		"not-her-card":     breaksRule("no such payment method"),
		"same-payment":     breaksRule("already paid with"),
		"no-such-item":     {api.CodeTargetNotFound, "new_item"},
		"bad-reason":       {api.CodeInvalidArguments, "no longer needed"},
	})
}

func TestReplayingTheRetailRecordingPaysWhatItImplies(t *testing.T) {
	t.Parallel()
	answers := map[string]replayAnswer{"64_6": breaksRule("this one is pending"), "106_0": breaksRule("does not cover")}
	for thing, calls := range map[string]string{
		"order": "46_1 46_2 47_1 47_2", "product": "2_1 3_1 4_1", "customer": "35_0 37_0 38_0 54_0 55_0 39_0 67_0 67_1 68_0",
	} {
		for id := range strings.FieldsSeq(calls) {
			answers[id] = noSuch(thing)
		}
	}
	replayOnBothDeployments(t, testenv.Data(t, "retail"), answers)
}
