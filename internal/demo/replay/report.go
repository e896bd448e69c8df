package replay

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/demo/shop"
)

// Report is what came of a replay.
type Report struct {
	Recorded int
	Results  []Result
	// Ledger is the shop's own record.
	Ledger []shop.Refund
	// Verification is what `twokey audit verify` printed.
	Verification string
}

// Result is a call and the finished action that it became.
type Result struct {
	Call   Call
	Action *api.Action
}

// Refunds returns the amounts that Twokey says were paid, in order.
func (r *Report) Refunds() []shop.Cents {
	var amounts []shop.Cents
	for _, result := range r.Results {
		if result.paid() {
			amounts = append(amounts, shop.Cents(result.Action.Amount.Minor))
		}
	}
	return amounts
}

func (r Result) paid() bool { return r.Action.Amount != nil && r.Action.Status == api.StatusSucceeded }

// Check holds Twokey's account against the shop's ledger, refund by refund.
func (r *Report) Check() error {
	if !slices.EqualFunc(r.Refunds(), r.Ledger, func(amount shop.Cents, refund shop.Refund) bool { return amount == refund.Amount }) {
		return fmt.Errorf("the %d refunds that Twokey reports are not the %d in the shop's ledger", len(r.Refunds()), len(r.Ledger))
	}
	return nil
}

// Print writes the report for people.
func (r *Report) Print(out io.Writer) {
	outcomes, byApprovals := map[string]int{}, map[int]int{}
	var failures []string
	for _, result := range r.Results {
		action := result.Action
		outcomes[action.Tool+" "+string(action.Status)]++
		if result.paid() {
			byApprovals[action.Approvals.Given]++
		}
		if action.Status != api.StatusSucceeded {
			failures = append(failures, fmt.Sprintf("  %s %s: %s, %s\n", result.Call.ID, action.Arguments, action.Status, action.Code))
		}
	}
	fmt.Fprintf(out, "Replayed %d of %d recorded calls; the policy defines no tool for the rest.\n", len(r.Results), r.Recorded)
	for _, outcome := range slices.Sorted(maps.Keys(outcomes)) {
		fmt.Fprintf(out, "  %4d %s\n", outcomes[outcome], outcome)
	}
	fmt.Fprintf(out, "Refunds, by the approvals that they took:\n")
	for _, approvals := range slices.Sorted(maps.Keys(byApprovals)) {
		fmt.Fprintf(out, "  %4d with %d\n", byApprovals[approvals], approvals)
	}
	if len(failures) > 0 {
		fmt.Fprintf(out, "Calls that did not succeed:\n%s", strings.Join(failures, ""))
	}
	var total shop.Cents
	for _, refund := range r.Ledger {
		total += refund.Amount
	}
	verdict, _, _ := strings.Cut(r.Verification, "\n")
	fmt.Fprintf(out, "The shop's ledger: %d refunds, %s.\n%s\n", len(r.Ledger), total, verdict)
}
