package client

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/go-json-experiment/json"

	"github.com/twokey/twokey/api"
)

const (
	// attemptTimeout ends an attempt on a connection that has gone silent. It is well over a long poll.
	attemptTimeout = time.Minute

	firstBackOff = 100 * time.Millisecond
	maxBackOff   = 5 * time.Second
)

var passingStatuses = []int{http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout}

type request struct {
	method, path, idempotencyKey string
	body                         []byte
	retryFor                     time.Duration
	// once is true of a request that must not take effect twice.
	once bool
}

func get[Reply any](ctx context.Context, c *Client, path string, query url.Values) (*Reply, error) {
	return send[Reply](ctx, c, request{method: http.MethodGet, path: path + "?" + query.Encode(), retryFor: c.RetryFor})
}

// post makes a change that is safe to repeat.
func post[Reply, Body any](ctx context.Context, c *Client, path string, body Body) (*Reply, error) {
	return sendBody[Reply](ctx, c, request{path: path}, body)
}

// postOnce makes a change that is not. It is sent again only after a 429, which means that nothing was done.
func postOnce[Reply, Body any](ctx context.Context, c *Client, path string, body Body) (*Reply, error) {
	return sendBody[Reply](ctx, c, request{path: path, once: true}, body)
}

func sendBody[Reply, Body any](ctx context.Context, c *Client, r request, body Body) (_ *Reply, err error) {
	if r.body, err = json.Marshal(body); err != nil {
		return nil, err
	}
	r.method, r.retryFor = http.MethodPost, c.RetryFor
	return send[Reply](ctx, c, r)
}

func send[Reply any](ctx context.Context, c *Client, r request) (*Reply, error) {
	if err := c.check(r); err != nil {
		return nil, err
	}
	text, unanswered, err := c.persist(ctx, r)
	reply := new(Reply)
	if err == nil {
		if err = json.Unmarshal(text, reply); err == nil {
			return reply, nil
		}
		unanswered, err = true, fmt.Errorf("read the reply to %s %s: %w", r.method, r.path, err)
	}
	if unanswered && r.method != http.MethodGet {
		err = fmt.Errorf("%w (%w)", err, ErrUnconfirmed)
	}
	return nil, err
}

// check finds the mistakes that net/http would report like a passing failure.
func (c *Client) check(r request) error {
	if base, err := url.Parse(c.baseURL); err != nil || base.Host == "" || (base.Scheme != "http" && base.Scheme != "https") {
		return errors.New("the server's address must be a URL such as https://twokey.example")
	}
	if strings.ContainsFunc(c.credential+r.idempotencyKey, unicode.IsControl) {
		return errors.New("the credential or the idempotency key holds a control character")
	}
	return nil
}

// persist makes attempts until one settles the request or its time is up. unanswered is true if
// any of them ended in neither a reply nor a plain refusal, so that the server may have acted on it.
func (c *Client) persist(ctx context.Context, r request) (reply []byte, unanswered bool, err error) {
	var deadline time.Time
	for backOff := firstBackOff; ; backOff = min(2*backOff, maxBackOff) {
		if reply, err = c.attempt(ctx, r); err == nil {
			return reply, unanswered, nil
		}
		pause := backOff/2 + rand.N(backOff/2)
		problem, answered := errors.AsType[*api.Problem](err)
		if answered {
			pause += problem.RetryAfter
		}
		unanswered = unanswered || !answered || problem.Status >= http.StatusInternalServerError
		if deadline.IsZero() {
			deadline = time.Now().Add(r.retryFor)
		}
		if ctx.Err() != nil || !r.mayRetry(err) || pause > time.Until(deadline) {
			return nil, unanswered, err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return nil, unanswered, fmt.Errorf("%w, after: %w", ctx.Err(), err)
		}
	}
}

func (r request) mayRetry(err error) bool {
	problem, answered := errors.AsType[*api.Problem](err)
	switch {
	case r.once:
		return answered && problem.Status == http.StatusTooManyRequests
	case answered:
		return slices.Contains(passingStatuses, problem.Status)
	}
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	return !untrusted && !errors.Is(err, http.ErrSchemeMismatch)
}

func (c *Client) attempt(ctx context.Context, r request) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	out, err := http.NewRequestWithContext(ctx, r.method, c.baseURL+r.path, bytes.NewReader(r.body))
	if err != nil {
		return nil, err
	}
	out.Header.Set("Authorization", "Bearer "+c.credential)
	if r.body != nil {
		out.Header.Set("Content-Type", "application/json")
	}
	if r.idempotencyKey != "" {
		out.Header.Set("Idempotency-Key", r.idempotencyKey)
		out.GetBody = nil // Or net/http would make attempts of its own, and hide that one went unanswered.
	}
	// A redirect would turn a POST into a GET, whose reply would pass for a success.
	direct := *cmp.Or(c.HTTP, http.DefaultClient)
	direct.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	response, err := direct.Do(out)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode >= http.StatusMultipleChoices {
		return nil, problemOf(response)
	}
	return io.ReadAll(response.Body)
}

// problemOf also makes a problem, with no code, of a proxy's error page.
func problemOf(response *http.Response) *api.Problem {
	problem := &api.Problem{}
	if json.UnmarshalRead(response.Body, problem) != nil || problem.Code == "" {
		problem = &api.Problem{Detail: "the server answered " + response.Status}
	}
	problem.Status = response.StatusCode
	after := response.Header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(after, 10, 32); err == nil {
		problem.RetryAfter = time.Duration(seconds) * time.Second
	} else if at, err := http.ParseTime(after); err == nil {
		problem.RetryAfter = min(max(time.Until(at), 0), 24*time.Hour)
	}
	return problem
}

// ErrUnconfirmed is in the error of a change that got no clear answer. Look before making it again.
var ErrUnconfirmed = errors.New("the request may have taken effect")

// ErrNotRunByAgent and ErrRunByAgent say that the policy has the other party run the tool. See [Client.Do] and [Client.DoLocal].
var (
	ErrNotRunByAgent = errors.New("the tool is run by Twokey, and not by the agent")
	ErrRunByAgent    = errors.New("the tool is run by the agent, and not by Twokey")
)

// ErrNoEffect is for a [Function] to wrap, when it is certain that it has moved no money.
var ErrNoEffect = errors.New("it had no effect")

// UnreportedError means that the agent has run the tool, and Twokey has not confirmed its result. Report it again; do not run it again.
type UnreportedError struct {
	Action *api.Action
	Result api.Result
	Err    error
}

func (e *UnreportedError) Error() string {
	return fmt.Sprintf("%s has %s, but that could not be reported: %v", e.Action.ID, e.Result.Outcome, e.Err)
}

func (e *UnreportedError) Unwrap() error { return e.Err }

// InterruptedError means that the client lost sight of an action, which may exist and may still run.
// To go on, Wait for ActionID, or make the same submission with IdempotencyKey.
type InterruptedError struct {
	// ActionID is empty if the submission was never confirmed.
	ActionID string
	// IdempotencyKey is empty if the tool call's own id marks a repeat.
	IdempotencyKey string
	Err            error
}

func (e *InterruptedError) Error() string {
	switch {
	case e.ActionID != "":
		return fmt.Sprintf("stopped waiting for %s, which may still run: %v", e.ActionID, e.Err)
	case e.IdempotencyKey != "":
		return fmt.Sprintf("submit with the idempotency key %q: %v", e.IdempotencyKey, e.Err)
	}
	return fmt.Sprintf("submit the tool call: %v", e.Err)
}

func (e *InterruptedError) Unwrap() error { return e.Err }

// UnsuccessfulError is an action that ended denied, rejected, expired, cancelled, stale or failed. It is never an unknown one.
type UnsuccessfulError struct{ Action *api.Action }

func (e *UnsuccessfulError) Error() string {
	return fmt.Sprintf("%s ended %s: %s", e.Action.ID, e.Action.Status, e.Action.Message)
}

// UnknownOutcomeError is an action whose tool was called, and may or may not have taken effect. Do not submit it again.
// It is a type of its own so that code which handles failures cannot take it for one.
type UnknownOutcomeError struct{ Action *api.Action }

func (e *UnknownOutcomeError) Error() string {
	return fmt.Sprintf("the outcome of %s is unknown: %s", e.Action.ID, e.Action.Message)
}

// Outcome returns nil for an action that succeeded, and otherwise the error that [Client.Do] would. Use it after [Client.Wait].
func Outcome(action *api.Action) error {
	switch {
	case action.Status == api.StatusSucceeded:
		return nil
	case action.Status == api.StatusUnknown:
		return &UnknownOutcomeError{action}
	case !action.Done:
		return &InterruptedError{ActionID: action.ID, Err: fmt.Errorf("it is %s", action.Status)}
	}
	return &UnsuccessfulError{action}
}
