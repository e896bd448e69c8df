package replay

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/demo/shop"
)

// Report is what came of a replay.
type Report struct {
	// Results has one entry for each recorded call, in order.
	Results []*Result
	// Writes and Ledger are the shop's own record.
	Writes []shop.Write
	Ledger []shop.Refund
	// Verification is what `twokey audit verify` printed.
	Verification string
}

// Result is a call and the finished action that it became.
type Result struct {
	Call    Call
	Mutates bool
	Action  *api.Action
	// Reviews counts the times that it was put to reviewers.
	Reviews int
}

func (r *Result) amount() shop.Cents {
	if r.Action.Amount == nil {
		return 0
	}
	return shop.Cents(r.Action.Amount.Minor)
}

// Print writes the report for people.
func (r *Report) Print(out io.Writer) {
	r.printOutcomes(out)
	var byApprovals [3]int
	secondReviews := 0
	for _, result := range r.Results {
		if result.Reviews > 1 {
			secondReviews++
		}
		switch outcome := result.outcome(); {
		case outcome == denied:
			fmt.Fprintf(out, "%s, after %d reviews: %s\n", result.Call.ID, result.Reviews, result.Action.Message)
		case outcome == succeeded && result.Mutates:
			byApprovals[min(result.Action.Approvals.Given, 2)]++
		}
	}
	fmt.Fprintf(out, "Writes: %d with no approval, %d with one, %d with two. Second reviews: %d.\n", byApprovals[0], byApprovals[1], byApprovals[2], secondReviews)

	count, total := map[string]int{}, map[string]shop.Cents{}
	for _, write := range r.Writes {
		for _, payment := range write.Payments {
			count[payment.Type]++
			total[payment.Type] += payment.Amount
		}
	}
	fmt.Fprintf(out, "The shop got %d writes, and made %d refunds (%s) and %d charges (%s).\n",
		len(r.Writes), count[shop.Refunded], total[shop.Refunded], count[shop.Charged], total[shop.Charged])
	verdict, _, _ := strings.Cut(r.Verification, "\n")
	fmt.Fprintln(out, verdict)
}

func (r *Report) printOutcomes(out io.Writer) {
	type counts [other + 1]int
	var all counts
	byTool := map[string]counts{}
	for _, result := range r.Results {
		tool := byTool[result.Call.Tool]
		tool[result.outcome()]++
		all[result.outcome()]++
		byTool[result.Call.Tool] = tool
	}
	const format = "%-30s %9v %10v %7v %6v\n"
	row := func(name string, c counts) {
		fmt.Fprintf(out, format, name, c[succeeded], c[notFound], c[denied], c[other])
	}
	fmt.Fprintf(out, format, "", "succeeded", "not found", "denied", "other")
	for _, tool := range slices.Sorted(maps.Keys(byTool)) {
		row(tool, byTool[tool])
	}
	row(fmt.Sprintf("All %d calls", len(r.Results)), all)
}
