package executor

import (
	"cmp"
	"context"
	"net/http"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/egress"
	"github.com/twokey/twokey/policy"
)

// interpret corrects what an answer's status alone would prove by what its body says, and applies the call's output.
func interpret(call policy.Call, sent egress.Answer, idempotencyKey string, result Result) Result {
	answer := answerOf(sent, idempotencyKey)
	if result.Outcome == Succeeded {
		switch failed, err := call.Reading.Failed(answer); {
		case !call.ReadOnly && !call.Reading.ExpectsHTML && isPage(sent):
			result.Outcome = Uncertain
			result.Cause += ", but with an HTML page, which may be a proxy's or a sign-in form"
		case err != nil:
			result.Outcome = Uncertain
			result.Cause += ", but failed_when could not be evaluated over its answer"
		case failed:
			result.Outcome = Refused
			result.Cause += ", and its answer reports an error"
		case !call.ReadOnly && sent.Status == http.StatusAccepted:
			if call.CanLookUp() {
				result.Outcome = Accepted
			}
			result.Code = api.CodeAccepted
			result.Cause += ", so the call was accepted and not confirmed"
		}
	}
	if call.Reading.Output == "" {
		return result
	}
	result.Reference = call.ReferenceIn(answer.Body)
	return pick(call.Reading, answer, result)
}

// pick puts the value of `output` in the answer's place. If it has none, the outcome stands and the answer is withheld.
func pick(reading policy.Reading, answer policy.Answer, result Result) Result {
	var err error
	result.Truncated = false
	if result.Output, err = reading.Pick(answer); err != nil {
		result.Code = cmp.Or(result.Code, api.CodeOutputWithheld)
		result.Cause += "; the answer is withheld, since output could not be evaluated over it"
	}
	return result
}

func answerOf(answer egress.Answer, idempotencyKey string) policy.Answer {
	return policy.Answer{Status: answer.Status, Body: answer.Body, Truncated: answer.Truncated, IdempotencyKey: idempotencyKey}
}

// LookUp asks the tool's own records what came of a call that has a look-up, and changes nothing.
// The outcome is Succeeded or Refused if they say so, and otherwise Uncertain.
func (e *Executor) LookUp(ctx context.Context, call policy.Call, idempotencyKey string) Result {
	ctx, cancel := context.WithTimeout(ctx, call.Timeout())
	defer cancel()
	if call.Stripe != nil {
		return e.lookUpRefund(ctx, *call.Stripe, idempotencyKey)
	}
	return e.lookUpHTTP(ctx, *call.Lookup, idempotencyKey)
}

func (e *Executor) lookUpHTTP(ctx context.Context, lookup policy.Lookup, idempotencyKey string) Result {
	sent, err := e.send(ctx, e.client.Read, lookup.HTTP.WithKey(idempotencyKey), http.Header{"Cache-Control": {"no-cache"}})
	if err != nil {
		return Result{Cause: describe(err)}
	}
	result := Result{
		Status: sent.Status, Cause: "its server answered " + statusLine(sent.Status), RetryAfter: egress.RetryAfter(sent.Header),
	}
	if outcomeOf(sent.Status) != Succeeded {
		return result // Not even a 404 proves anything: the record may be yet to appear.
	}
	answer := answerOf(sent, idempotencyKey)
	succeeded, err := lookup.Reading.Succeeded(answer)
	failed, _ := lookup.Reading.Failed(answer) // What cannot be evaluated does not hold.
	switch {
	case err != nil:
		result.Cause = "succeeded_when could not be evaluated over its answer"
	case succeeded && failed:
		result.Cause = "both succeeded_when and failed_when hold"
	case succeeded:
		result.Outcome, result.Cause = Succeeded, "the tool's records show the call"
	case failed:
		result.Outcome, result.Cause = Refused, "the tool's records show that the call failed"
	default:
		result.Cause = "the tool's records do not show the call"
	}
	if result.Outcome == Uncertain || lookup.Reading.Output == "" {
		return result
	}
	return pick(lookup.Reading, answer, result)
}
