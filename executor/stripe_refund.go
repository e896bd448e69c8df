package executor

import (
	"context"
	"errors"
	"net/http"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/stripe/stripe-go/v85"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/egress"
	"github.com/twokey/twokey/policy/calls"
)

// refundsPerPage is the most that Stripe allows.
const refundsPerPage = 100

// refundOutput is what the agent is told of a refund. Its amount is in major units, like the one asked for.
type refundOutput struct {
	ID            string         `json:"id"`
	Status        string         `json:"status"`
	Charge        string         `json:"charge"`
	Amount        jsontext.Value `json:"amount"`
	Currency      string         `json:"currency"`
	PendingReason string         `json:"pending_reason,omitzero"`
	FailureReason string         `json:"failure_reason,omitzero"`
}

func (e *Executor) runRefund(ctx context.Context, asked calls.StripeRefund, idempotencyKey string) Result {
	params := &stripe.RefundCreateParams{
		Charge: &asked.Charge, Amount: &asked.Amount, Metadata: map[string]string{calls.StripeMetadataKey: idempotencyKey},
	}
	if params.SetIdempotencyKey(idempotencyKey); asked.Reason != "" {
		params.Reason = &asked.Reason
	}
	s := e.stripeSession(asked.Account)
	refund, err := s.V1Refunds.Create(ctx, params)
	switch {
	case errors.Is(s.err, egress.ErrNotSent):
		return Result{Outcome: NotSent, Cause: describe(s.err)}
	case err == nil && outcomeOf(s.status) == Succeeded && refund.ID != "" && refund.Amount == asked.Amount:
		return resultOf(refund, asked, s.status)
	}
	// Stripe can finish a refund after it has answered 500, so whatever is uncertain may also be lingering.
	result := Result{Outcome: Uncertain, Lingering: true, Status: s.status, Cause: s.describe(err), RetryAfter: s.retryAfter}
	fault := faultOf(err)
	if fault != (stripeFault{}) {
		result.Output = canon.Marshal(map[string]stripeFault{"error": fault})
	}
	if declined(s.status, fault) {
		result.Outcome, result.Lingering = outcomeOf(s.status), false
	}
	return result
}

// declined reports whether an answer proves that this attempt made no refund.
func declined(status int, fault stripeFault) bool {
	switch {
	case status == http.StatusConflict, fault.Type == string(stripe.ErrorTypeIdempotency):
		return false // Some request has used our key.
	case status == http.StatusFailedDependency:
		return false // Stripe had already turned to a bank or a network.
	}
	return outcomeOf(status) == Refused || outcomeOf(status) == Deferred
}

// lookUpRefund pages through the charge's refunds, since Stripe cannot search them by metadata.
func (e *Executor) lookUpRefund(ctx context.Context, asked calls.StripeRefund, idempotencyKey string) (found Result) {
	s := e.stripeSession(asked.Account)
	defer func() {
		// stripe-go panics on a list that holds a null, and the look-up would bring down each worker that took it up.
		if recover() != nil {
			found = Result{Status: s.status, Cause: s.describe(nil)}
		}
	}()
	params := &stripe.RefundListParams{Charge: &asked.Charge, ListParams: stripe.ListParams{Limit: new(int64(refundsPerPage))}}
	found = Result{Status: http.StatusOK, Cause: "Stripe lists no such refund of the charge"}
	for refund, err := range s.V1Refunds.List(ctx, params).All(ctx) {
		switch {
		case err != nil:
			return Result{Status: s.status, Cause: s.describe(err), RetryAfter: s.retryAfter}
		case refund.Metadata[calls.StripeMetadataKey] != idempotencyKey:
		case refund.Amount != asked.Amount:
			return Result{Status: s.status, Cause: "the refund " + refund.ID + " has this action's key, but another amount"}
		default:
			// Metadata can be copied, so a failed refund counts only if no other has the key.
			if found = resultOf(refund, asked, s.status); found.Outcome == Succeeded {
				return found
			}
		}
	}
	return found
}

func resultOf(refund *stripe.Refund, asked calls.StripeRefund, status int) Result {
	code := strings.ToUpper(string(refund.Currency))
	output := refundOutput{
		ID: refund.ID, Status: stripeWord(refund.Status), Charge: asked.Charge, Amount: major(refund.Amount, code), Currency: code,
		PendingReason: stripeWord(refund.PendingReason), FailureReason: stripeWord(refund.FailureReason),
	}
	result := Result{Outcome: Succeeded, Status: status}
	switch refund.Status {
	case stripe.RefundStatusSucceeded:
		result.Cause = "Stripe made the refund " + refund.ID
	case stripe.RefundStatusFailed, stripe.RefundStatusCanceled:
		result.Outcome, result.Cause = Refused, "Stripe reports the refund "+refund.ID+" as "+output.Status
	default:
		// The refund exists and may yet pay out, whatever Stripe calls its state.
		result.Code, result.Cause = api.CodeRefundPending, "the refund "+refund.ID+" is pending at Stripe, and has not reached the customer yet"
		if refund.Status == stripe.RefundStatusRequiresAction {
			output.PendingReason = output.Status
			result.Cause += "; it waits for the customer to act"
		}
		output.Status = string(stripe.RefundStatusPending)
	}
	result.Output = canon.Marshal(output)
	return result
}
