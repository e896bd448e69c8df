package executor

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"time"
	"unicode"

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

// setupError is a request that could not be built. Its text holds no secret.
type setupError string

func (e setupError) Error() string { return string(e) }
func (setupError) Unwrap() error   { return egress.ErrNotSent }

// send resolves the request's secrets, sends it, and takes them out of the answer again.
func (e *Executor) send(
	ctx context.Context, via func(*http.Request) (egress.Answer, error), spec calls.Request, extra http.Header,
) (egress.Answer, error) {
	secrets := e.newSecrets()
	request, err := build(ctx, spec, secrets)
	if err != nil {
		return egress.Answer{}, err
	}
	maps.Copy(request.Header, extra)
	answer, err := via(request)
	answer.Body = redact(answer.Body, answer.Truncated, secrets.used)
	return answer, err
}

func build(ctx context.Context, spec calls.Request, secrets *secrets) (*http.Request, error) {
	address, err := secrets.resolve(spec.URL, true)
	if err != nil {
		return nil, err
	}
	body, contentType := []byte(spec.Body), "application/json"
	if spec.Form != "" {
		body, contentType = []byte(spec.Form), "application/x-www-form-urlencoded"
	}
	request, err := http.NewRequestWithContext(ctx, spec.Method, address, bytes.NewReader(body))
	if err != nil || request.URL.Host == "" || (request.URL.Scheme != "http" && request.URL.Scheme != "https") {
		return nil, setupError("the URL is not a valid http or https URL once its secrets are filled in")
	}
	if request.URL.User != nil {
		return nil, setupError("the URL holds a user name or password, which belongs in a header")
	}
	request.Header.Set("User-Agent", "twokey")
	request.Header.Set("Accept", "application/json, */*;q=0.5")
	if len(body) > 0 {
		request.Header.Set("Content-Type", contentType)
	}
	for name, text := range spec.Headers {
		value, err := secrets.resolve(text, false)
		if err != nil {
			return nil, err
		}
		if strings.ContainsFunc(value, func(r rune) bool { return r != '\t' && unicode.IsControl(r) }) {
			return nil, setupError(fmt.Sprintf("the %s header holds a line break or another control character once its secrets are filled in", name))
		}
		request.Header.Set(name, value)
	}
	return request, nil
}

// describe names a failure in our own words. The error's text can hold a secret host, or a piece of the answer.
func describe(err error) string {
	if setup, ok := errors.AsType[setupError](err); ok {
		return string(setup)
	}
	_, isLookup := errors.AsType[*net.DNSError](err)
	_, isCertificate := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case isLookup:
		return "the host name could not be resolved"
	case isCertificate:
		return "the server's TLS certificate is not trusted"
	case errors.Is(err, egress.ErrClientCertificate):
		return "the server demands a TLS client certificate, and Twokey has none"
	case errors.Is(err, egress.ErrHandshake):
		return "the TLS handshake failed"
	case errors.Is(err, syscall.ECONNREFUSED):
		return "the connection was refused"
	case errors.Is(err, egress.ErrNotSent):
		return "no connection could be made"
	case errors.Is(err, context.DeadlineExceeded):
		return "no answer came in time"
	case errors.Is(err, context.Canceled):
		return "the worker stopped waiting for an answer"
	}
	return "the connection broke before an answer came"
}
