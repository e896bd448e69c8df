package executor

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/egress"
	"github.com/twokey/twokey/policy/calls"
)

const targetTimeout = 10 * time.Second

// Read fetches a target.
func (e *Executor) Read(ctx context.Context, request calls.Request) (calls.Document, error) {
	ctx, cancel := context.WithTimeout(ctx, targetTimeout)
	defer cancel()
	if request.Stripe != nil {
		return e.readCharge(ctx, *request.Stripe)
	}
	answer, err := e.send(ctx, e.client.Read, request, http.Header{
		// A cached copy would defeat revalidation.
		"Cache-Control": {"no-cache"},
		// A proxy that compresses an answer alters its ETag, and If-Match would then never hold.
		"Accept-Encoding": {"identity"},
	})
	switch {
	case err != nil:
		return calls.Document{}, errors.New(describe(err))
	case answer.Status == http.StatusNotFound, answer.Status == http.StatusGone:
		return calls.Document{}, calls.ErrTargetNotFound
	case answer.Status != http.StatusOK:
		return calls.Document{}, failedRead("its server answered "+statusLine(answer.Status), egress.RetryAfter(answer.Header))
	case answer.Truncated:
		return calls.Document{}, fmt.Errorf("it broke off, or is larger than %d MiB", egress.MaxAnswer>>20)
	}
	body, err := canon.Parse(answer.Body)
	if err != nil {
		return calls.Document{}, fmt.Errorf("it is not usable JSON: %w", err)
	}
	return calls.Document{Body: body, ETag: answer.Header.Get("ETag")}, nil
}

func (e *Executor) runHTTP(ctx context.Context, call calls.Call, idempotencyKey string) Result {
	via, header := e.client.Read, http.Header{}
	if !call.ReadOnly {
		via = e.client.SendOnce
		header.Set("Idempotency-Key", idempotencyKey)
	}
	if call.IfMatch != "" {
		header.Set("If-Match", call.IfMatch)
	}
	answer, err := e.send(ctx, via, call.HTTP, header)
	switch {
	case errors.Is(err, egress.ErrNotSent):
		return Result{Outcome: NotSent, Cause: describe(err)}
	case err != nil:
		return Result{Outcome: Uncertain, Cause: describe(err), Lingering: true}
	}
	return interpret(call, answer, idempotencyKey, Result{
		Outcome: outcomeOf(answer.Status), Status: answer.Status, Output: answer.Body, Truncated: answer.Truncated,
		Cause: "the tool answered " + statusLine(answer.Status), Lingering: slices.Contains(gatewayGaveUp, answer.Status),
		RetryAfter: egress.RetryAfter(answer.Header),
	})
}

// gatewayGaveUp lists the statuses with which something between us and the tool answers in its place.
var gatewayGaveUp = []int{http.StatusRequestTimeout, http.StatusBadGateway, http.StatusGatewayTimeout, 524 /* Cloudflare */}

func outcomeOf(status int) Outcome {
	switch {
	case status >= 200 && status < 300:
		return Succeeded
	case status == http.StatusPreconditionFailed:
		return TargetChanged
	case status == http.StatusTooManyRequests:
		return Deferred
	// Servers answer 302 and 303 after they have acted, and some gateways answer 408 when their upstream is slow.
	case status == http.StatusFound, status == http.StatusSeeOther, status == http.StatusRequestTimeout:
		return Uncertain
	case status >= 300 && status < 500:
		return Refused
	}
	return Uncertain
}

func statusLine(status int) string {
	line := strings.TrimSpace(fmt.Sprintf("%d %s", status, http.StatusText(status)))
	if status >= 300 && status < 400 {
		line += ", and redirects are not followed"
	}
	return line
}
