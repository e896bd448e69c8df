package replay

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/demo/shop"
	"github.com/twokey/twokey/internal/canon"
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

// Check returns all that is wrong: a call without a sound answer, a second review,
// or a difference between Twokey's record and the shop's.
func (r *Report) Check() error {
	var problems []error
	for _, result := range r.Results {
		if err := result.check(); err != nil {
			problems = append(problems, fmt.Errorf("call %s: %w", result.Call.ID, err))
		}
	}
	return errors.Join(append(problems, r.checkWrites())...)
}

func (r *Result) check() error {
	var message struct {
		Role    string `json:"role"`
		CallID  string `json:"tool_call_id"`
		Content string `json:"content"`
	}
	err := json.Unmarshal(r.Action.ToolResult, &message, json.RejectUnknownMembers(true))
	switch {
	case err != nil || message.Role != "tool" || message.CallID != r.Call.ID || message.Content == "":
		return fmt.Errorf("its tool_result is not a tool message that answers it: %s", r.Action.ToolResult)
	case r.outcome() == other:
		return fmt.Errorf("it ended as %s: %s", r.Action.Code, r.Action.Message)
	case r.Reviews > 1:
		return errors.New("it went back for a second review")
	}
	return nil
}

// checkWrites pairs each write that reached the shop with an action, and each refund in the ledger with such a write.
func (r *Report) checkWrites() error {
	unpaired := slices.DeleteFunc(slices.Clone(r.Results), func(result *Result) bool { return !result.Mutates || result.outcome() != succeeded })
	var refunds []shop.Refund
	for _, write := range r.Writes {
		i := slices.IndexFunc(unpaired, func(result *Result) bool { return write.IdempotencyKey == result.Action.IdempotencyKey })
		if i < 0 {
			return fmt.Errorf("the shop got a write to %s that Twokey does not report as done", write.Path)
		}
		result := unpaired[i]
		unpaired = slices.Delete(unpaired, i, i+1)
		if err := result.compare(write); err != nil {
			return fmt.Errorf("call %s: %w", result.Call.ID, err)
		}
		for _, payment := range write.Payments {
			if payment.Type == shop.Refunded {
				refunds = append(refunds, shop.Refund{OrderID: result.Call.subject(), Amount: result.amount(), MethodID: payment.MethodID})
			}
		}
	}
	if len(unpaired) > 0 {
		return fmt.Errorf("call %s: Twokey reports a write that the shop never got", unpaired[0].Call.ID)
	}
	if !slices.EqualFunc(refunds, r.Ledger, func(reported, paid shop.Refund) bool { reported.ID = paid.ID; return reported == paid }) {
		return fmt.Errorf("the %d refunds that Twokey reports are not the %d in the shop's ledger", len(refunds), len(r.Ledger))
	}
	return nil
}

func (r *Result) compare(write shop.Write) error {
	if write.Status != http.StatusCreated || !strings.Contains(write.Path, r.Call.subject()) || !bytes.Equal(write.Body, canon.Marshal(r.Call.Arguments)) {
		return fmt.Errorf("the shop answered %d to %s at %s", write.Status, write.Body, write.Path)
	}
	if len(write.Payments) == 0 && r.amount() != 0 {
		return fmt.Errorf("its amount is %s, but the shop moved no money", r.amount())
	}
	for _, payment := range write.Payments {
		if payment.Amount != r.amount() {
			return fmt.Errorf("its amount is %s, but the shop made a %s of %s", r.amount(), payment.Type, payment.Amount)
		}
	}
	return nil
}

// outcome is how a call ended, as the report counts it.
type outcome int

const (
	succeeded outcome = iota
	notFound
	// denied is for a fault of the call. One of the policy file, such as a tool that it lacks, is other.
	denied
	other
)

func (r *Result) outcome() outcome {
	refusals := []api.Code{api.CodeRequirementFailed, api.CodeTargetNotFound, api.CodeInvalidArguments, api.CodePolicyViolation}
	switch action := r.Action; {
	case action.Status == api.StatusSucceeded:
		return succeeded
	case action.Code == api.CodeToolError && !r.Mutates && strings.Contains(action.Message, "404"):
		return notFound
	case slices.Contains(refusals, action.Code):
		return denied
	}
	return other
}
