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
