package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/demo/replay"
	"github.com/twokey/twokey/internal/demo/shop"
	"github.com/twokey/twokey/internal/testenv"
)

// replayOutcome is what should come of one recorded call.
type replayOutcome struct {
	Call      string
	Code      api.Code
	Paid      shop.Cents
	Approvals int
}

const replaySucceeded = api.Code(api.StatusSucceeded)

// expectedOutcomes works a recording out by plain arithmetic, with neither the policy nor the shop's own rules.
func expectedOutcomes(t *testing.T, recording replay.Recording) (outcomes []replayOutcome) {
	t.Helper()
	needsStatus := map[string]string{"return_delivered_order_items": shop.Delivered, "cancel_pending_order": shop.Pending}
	type taskOrder struct{ task, order string }
	refunded := map[taskOrder]bool{}
	for _, call := range recording.Calls {
		status, refunds := needsStatus[call.Tool]
		if !refunds && call.Tool != "get_order_details" {
			continue
		}
		var args struct {
			OrderID string   `json:"order_id"`
			ItemIDs []string `json:"item_ids"`
		}
		testenv.Must(t, json.Unmarshal(call.Arguments, &args))
		order, exists := recording.Shop.Orders[args.OrderID]
		outcome, key := replayOutcome{Call: call.ID, Code: replaySucceeded}, taskOrder{call.Task, args.OrderID}
		switch {
		case !refunds && !exists:
			outcome.Code = api.CodeToolError
		case refunds && (order.Status != status || refunded[key]):
			outcome.Code = api.CodeRequirementFailed
		case refunds:
			refunded[key], outcome.Paid = true, refundDue(order, args.ItemIDs)
		}
		for _, limit := range []shop.Cents{100_00, 1000_00} {
			if outcome.Paid > limit {
				outcome.Approvals++
			}
		}
		outcomes = append(outcomes, outcome)
	}
	return outcomes
}

func refundDue(order shop.Order, returned []string) (due shop.Cents) {
	if len(returned) == 0 {
		return order.Paid() - order.Refunded()
	}
	for _, id := range returned {
		due += order.Items[slices.IndexFunc(order.Items, func(item shop.Item) bool { return item.ID == id })].Price
	}
	return due
}

func checkReplay(t *testing.T, setup replay.Setup, recording replay.Recording) {
	t.Helper()
	setup.Bin, setup.Policy = bin, "../examples/retail/twokey.yaml"
	report, err := replay.Run(t.Context(), setup, recording)
	testenv.Must(t, err)

	var got []replayOutcome
	for _, result := range report.Results {
		outcome := replayOutcome{Call: result.Call.ID, Code: result.Action.Code, Approvals: result.Action.Approvals.Given}
		if result.Action.Status == api.StatusSucceeded && result.Action.Amount != nil {
			outcome.Paid = shop.Cents(result.Action.Amount.Minor)
		}
		got = append(got, outcome)
	}
	want := expectedOutcomes(t, recording)
	testenv.Equal(t, got, want)
	testenv.Must(t, report.Check())

	var total shop.Cents
	var byApprovals [3]int
	for _, outcome := range want {
		if outcome.Paid > 0 {
			total += outcome.Paid
			byApprovals[outcome.Approvals]++
		}
	}
	var printed strings.Builder
	report.Print(&printed)
	testenv.Contains(t, printed.String(), fmt.Sprintf(" refunds, %s.\n", total), "The audit log verifies", "and 0 not yet sealed")
	for approvals, refunds := range byApprovals {
		testenv.Contains(t, printed.String(), fmt.Sprintf(" %d with %d\n", refunds, approvals))
	}
	t.Log(printed.String())
}

func replayOnBothDeployments(t *testing.T, folder string) {
	t.Helper()
	recording, err := replay.Load(folder)
	testenv.Must(t, err)
	t.Run("embedded", func(t *testing.T) {
		t.Parallel()
		checkReplay(t, replay.Setup{}, recording)
	})
	t.Run("distributed", func(t *testing.T) {
		t.Parallel()
		checkReplay(t, replay.Setup{DatabaseURL: testenv.PostgresURL(t), RedisURL: testenv.Redis(t).URL}, recording)
	})
}

func TestReplayingAMadeUpRecordingPaysWhatItImplies(t *testing.T) {
	t.Parallel()
	replayOnBothDeployments(t, "testdata/retail")
}

func TestReplayingTheRetailRecordingPaysWhatItImplies(t *testing.T) {
	t.Parallel()
	replayOnBothDeployments(t, testenv.Data(t, "retail"))
}
