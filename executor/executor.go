// Package executor reads targets and runs tools. It knows nothing of the database,
// and is the only code that sees the tools' secrets.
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
	"github.com/twokey/twokey/policy"
)

const targetTimeout = 10 * time.Second

// Executor makes HTTP calls on actions' behalf.
type Executor struct {
	client *egress.Client
	secret func(name string) (string, bool)
}

// New returns an executor that looks each secret up at the moment of use, as with os.LookupEnv.
func New(secret func(name string) (string, bool)) *Executor {
	return &Executor{client: egress.New(), secret: secret}
}

// Close drops idle connections.
func (e *Executor) Close() { e.client.Close() }

// Outcome is what one attempt proves.
type Outcome int

const (
	// Uncertain means that the call may have taken effect. It is the zero Outcome, the safe guess.
	Uncertain Outcome = iota
	// Succeeded means that the tool did what was asked.
	Succeeded
	// Refused means that the tool declined this attempt.
	Refused
	// TargetChanged means that the tool declined this attempt because its precondition failed.
	TargetChanged
	// NotSent means that this attempt never left.
	NotSent
)

// Result is the end of one attempt. It holds no secret.
type Result struct {
	Outcome Outcome
	// Status is the tool's HTTP status, or zero if it gave none.
	Status    int
	Output    []byte
	Truncated bool
	// Cause says in a clause what happened: "the tool answered 500 Internal Server Error".
	Cause string
	// Lingering is true if the tool may still be at work: we or a gateway stopped waiting, or the connection broke.
	Lingering bool
}

// Read fetches a target. It is a policy.ReadFunc.
func (e *Executor) Read(ctx context.Context, request policy.Request) (policy.Document, error) {
	ctx, cancel := context.WithTimeout(ctx, targetTimeout)
	defer cancel()
	// A cached copy would defeat revalidation.
	answer, err := e.send(ctx, e.client.Read, request, http.Header{"Cache-Control": {"no-cache"}})
	switch {
	case err != nil:
		return policy.Document{}, errors.New(describe(err))
	case answer.Status == http.StatusNotFound, answer.Status == http.StatusGone:
		return policy.Document{}, policy.ErrTargetNotFound
	case answer.Status != http.StatusOK:
		return policy.Document{}, fmt.Errorf("its server answered %s", statusLine(answer.Status))
	case answer.Truncated:
		return policy.Document{}, fmt.Errorf("it broke off, or is larger than %d MiB", egress.MaxAnswer>>20)
	}
	body, err := canon.Parse(answer.Body)
	if err != nil {
		return policy.Document{}, fmt.Errorf("it is not usable JSON: %w", err)
	}
	return policy.Document{Body: body, ETag: answer.Header.Get("ETag")}, nil
}

// Run makes one attempt at a call. One that has an effect is sent at most once.
func (e *Executor) Run(ctx context.Context, call policy.Call, idempotencyKey string) Result {
	ctx, cancel := context.WithTimeout(ctx, call.Timeout())
	defer cancel()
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
	return Result{
		Outcome: outcomeOf(answer.Status), Status: answer.Status, Output: answer.Body, Truncated: answer.Truncated,
		Cause: "the tool answered " + statusLine(answer.Status), Lingering: slices.Contains(gatewayGaveUp, answer.Status),
	}
}

// gatewayGaveUp lists the statuses with which something between us and the tool answers in its place.
var gatewayGaveUp = []int{http.StatusRequestTimeout, http.StatusBadGateway, http.StatusGatewayTimeout, 524 /* Cloudflare */}

func outcomeOf(status int) Outcome {
	switch {
	case status >= 200 && status < 300:
		return Succeeded
	case status == http.StatusPreconditionFailed:
		return TargetChanged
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
