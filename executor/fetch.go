package executor

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/egress"
	"github.com/twokey/twokey/policy/calls"
)

func (e *Executor) guard(fetch calls.Fetch) egress.Guard {
	return egress.Guard{Network: e.config.Web, Admit: fetch.Admit, AllowRanges: fetch.AllowRanges, MaxBytes: fetch.MaxBytes}
}

// inspectFetch spares reviewers a call that the guard would stop. The guard checks again when it dials.
func (e *Executor) inspectFetch(ctx context.Context, fetch calls.Fetch) error {
	ctx, cancel := context.WithTimeout(ctx, targetTimeout)
	defer cancel()
	err := e.guard(fetch).Check(ctx, fetch.URL)
	if blocked, ok := errors.AsType[egress.BlockedError](err); ok {
		return &calls.Refusal{Code: api.CodePolicyViolation, Reason: string(blocked)}
	}
	if lookup, ok := errors.AsType[*net.DNSError](err); ok && lookup.IsNotFound {
		return &calls.Refusal{Code: api.CodeTargetNotFound, Reason: "The URL's host does not exist."}
	}
	if err != nil {
		// The resolver's own words name its address.
		return errors.New("the host name could not be resolved")
	}
	return nil
}

func (e *Executor) runFetch(ctx context.Context, fetch calls.Fetch) Result {
	answer, err := e.guard(fetch).Get(ctx, fetch.URL)
	if blocked, ok := errors.AsType[egress.BlockedError](err); ok {
		return Result{Outcome: Blocked, Cause: string(blocked)}
	}
	switch {
	case errors.Is(err, egress.ErrNotSent):
		return Result{Outcome: NotSent, Cause: describe(err)}
	case err != nil:
		return Result{Outcome: Uncertain, Cause: describe(err)}
	}
	result := Result{
		Outcome: Refused, Status: answer.Status, Output: answer.Body, Truncated: answer.Truncated,
		Cause:      strings.TrimSpace(fmt.Sprintf("the server answered %d %s", answer.Status, http.StatusText(answer.Status))),
		RetryAfter: egress.RetryAfter(answer.Header),
	}
	// The rest of the last URL is the server's own text, which has no place outside the label.
	if !strings.HasPrefix(fetch.URL+"/", answer.Origin+"/") {
		result.Source = answer.Origin + ", redirected from " + fetch.URL
	}
	if outcome := outcomeOf(answer.Status); outcome == Succeeded || outcome == Deferred {
		result.Outcome = outcome
	}
	return result
}
