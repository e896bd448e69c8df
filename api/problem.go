package api

import (
	"errors"
	"fmt"
	"time"

	"github.com/go-json-experiment/json/jsontext"
)

// ProblemCode is the stable name of a refused request's cause.
type ProblemCode string

// The causes for which a request is refused.
const (
	ProblemInvalidJSON         ProblemCode = "invalid_json"
	ProblemInvalidParameter    ProblemCode = "invalid_parameter"
	ProblemInvalidRequest      ProblemCode = "invalid_request"
	ProblemInvalidArguments    ProblemCode = "invalid_arguments"
	ProblemTooDeep             ProblemCode = "nesting_too_deep"
	ProblemTooLarge            ProblemCode = "body_too_large"
	ProblemUnauthenticated     ProblemCode = "unauthenticated"
	ProblemForbidden           ProblemCode = "forbidden"
	ProblemTokensNotAllowed    ProblemCode = "tokens_not_allowed"
	ProblemNotEligible         ProblemCode = "not_eligible"
	ProblemSelfApproval        ProblemCode = "self_approval"
	ProblemNoOpenSeat          ProblemCode = "no_open_seat"
	ProblemSignInTooOld        ProblemCode = "sign_in_too_old"
	ProblemPasskeyRequired     ProblemCode = "passkey_required"
	ProblemNotFound            ProblemCode = "not_found"
	ProblemMethodNotAllowed    ProblemCode = "method_not_allowed"
	ProblemAlreadyExists       ProblemCode = "already_exists"
	ProblemIdempotencyConflict ProblemCode = "idempotency_conflict"
	ProblemNotPending          ProblemCode = "not_pending"
	ProblemDigestMismatch      ProblemCode = "digest_mismatch"
	ProblemNotCancellable      ProblemCode = "not_cancellable"
	ProblemNotEditable         ProblemCode = "not_editable"
	ProblemNotApproved         ProblemCode = "not_approved"
	ProblemNotRunByAgent       ProblemCode = "not_run_by_agent"
	ProblemNotReady            ProblemCode = "not_ready"
	ProblemAlreadyStarted      ProblemCode = "already_started"
	ProblemNotStarted          ProblemCode = "not_started"
	ProblemAlreadyEnded        ProblemCode = "already_ended"
	ProblemNotUnknown          ProblemCode = "not_unknown"
	ProblemCallUnderWay        ProblemCode = "call_under_way"
	ProblemNotGrantable        ProblemCode = "not_grantable"
	ProblemNoOpenQuestion      ProblemCode = "no_open_question"
	ProblemTooManyNotes        ProblemCode = "too_many_notes"
	ProblemWidensProfile       ProblemCode = "widens_profile"
	ProblemTooManyRuns         ProblemCode = "too_many_runs"
	ProblemTooManyOpen         ProblemCode = "too_many_open_actions"
	ProblemTooManyRequests     ProblemCode = "too_many_requests"
	ProblemTooManyWaiters      ProblemCode = "too_many_waiters"
	ProblemTooManyBodies       ProblemCode = "too_many_large_bodies"
	ProblemTooManySockets      ProblemCode = "too_many_sockets"
	ProblemBodyTooSlow         ProblemCode = "body_too_slow"
	ProblemLogChanged          ProblemCode = "log_changed"
	ProblemLinkExpired         ProblemCode = "link_expired"
	ProblemThrottled           ProblemCode = "throttled"
	ProblemUnavailable         ProblemCode = "unavailable"
	ProblemInternal            ProblemCode = "internal"
)

// Problem is an RFC 9457 error. Its Detail is safe to show to the caller.
type Problem struct {
	Type   string      `json:"type"`
	Title  string      `json:"title"`
	Status int         `json:"status"`
	Code   ProblemCode `json:"code"`
	Detail string      `json:"detail"`
	// ToolResult answers a raw tool call whose arguments cannot be read, so that the model can correct them.
	ToolResult jsontext.Value `json:"tool_result,omitzero"`
	// RetryAfter travels as the Retry-After header.
	RetryAfter time.Duration `json:"-"`
}

// Problemf returns a problem with a formatted detail.
func Problemf(code ProblemCode, format string, args ...any) *Problem {
	return &Problem{Code: code, Detail: fmt.Sprintf(format, args...)}
}

// After says when the request may be worth repeating, and returns the problem.
func (p *Problem) After(wait time.Duration) *Problem {
	p.RetryAfter = wait
	return p
}

func (p *Problem) Error() string { return p.Detail }

// Is lets errors.Is match a problem by its code, as in errors.Is(err, api.ProblemNotFound).
func (p *Problem) Is(target error) bool { return target == p.Code }

func (c ProblemCode) Error() string { return string(c) }

// ProblemCodeOf returns the code of the problem in err's chain, or "" if there is none.
func ProblemCodeOf(err error) ProblemCode {
	if problem, ok := errors.AsType[*Problem](err); ok {
		return problem.Code
	}
	return ""
}
