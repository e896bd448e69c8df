package executor

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"math/big"
	"mime"
	"net"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"
	"unicode"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/egress"
	"github.com/twokey/twokey/policy/calls"
	"github.com/twokey/twokey/policy/expr"
)

const targetTimeout = 10 * time.Second

// Read fetches a target.
func (e *Executor) Read(ctx context.Context, request calls.Request) (calls.Document, error) {
	ctx, cancel := context.WithTimeout(ctx, targetTimeout)
	defer cancel()
	if request.Stripe != nil {
		return e.readCharge(ctx, *request.Stripe)
	}
	answer, err := e.read(ctx, request, http.Header{
		// A cached copy would defeat revalidation.
		"Cache-Control": {"no-cache"},
		// A proxy that compresses an answer alters its ETag, and If-Match would then never hold.
		"Accept-Encoding": {"identity"},
	})
	switch {
	case err != nil:
		return calls.Document{}, failedRead(describe(err), retryAfterOf(err))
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
	request, err := call.HTTP.Filled(idempotencyKey, call.ApprovedBy)
	if err != nil {
		return Result{Outcome: NotSent, Cause: err.Error()}
	}
	header := http.Header{}
	if call.IfMatch != "" {
		header.Set("If-Match", call.IfMatch)
	}
	var answer egress.Answer
	if call.ReadOnly {
		answer, err = e.read(ctx, request, header)
	} else {
		header.Set("Idempotency-Key", idempotencyKey)
		answer, err = e.send(ctx, (*egress.Client).SendOnce, request, header)
	}
	switch {
	case errors.Is(err, egress.ErrNotSent):
		return notSent(err)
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

// unsentError is a request that could not be built, or that was held back. Its text holds no secret.
type unsentError struct {
	cause      string
	retryAfter time.Duration
}

func (e *unsentError) Error() string { return e.cause }
func (*unsentError) Unwrap() error   { return egress.ErrNotSent }

func setupError(cause string) error { return &unsentError{cause: cause} }

func retryAfterOf(err error) time.Duration {
	if unsent, ok := errors.AsType[*unsentError](err); ok {
		return unsent.retryAfter
	}
	return 0
}

func notSent(err error) Result {
	return Result{Outcome: NotSent, Cause: describe(err), RetryAfter: retryAfterOf(err)}
}

// read is send for a request that is harmless to repeat, and so need not fail for a token that its service has revoked.
func (e *Executor) read(ctx context.Context, spec calls.Request, extra http.Header) (egress.Answer, error) {
	answer, err := e.send(ctx, (*egress.Client).Read, spec, extra)
	if errors.Is(err, errStaleToken) {
		return e.send(ctx, (*egress.Client).Read, spec, extra)
	}
	return answer, err
}

// send resolves the request's secrets, sends it, and takes them out of the answer again.
func (e *Executor) send(
	ctx context.Context, via func(*egress.Client, *http.Request) (egress.Answer, error), spec calls.Request, extra http.Header,
) (egress.Answer, error) {
	secrets := e.newSecrets()
	request, err := build(ctx, spec, secrets)
	if err != nil {
		return egress.Answer{}, err
	}
	maps.Copy(request.Header, extra)
	way, err := e.routeOf(request, spec.Service)
	if err != nil {
		return egress.Answer{}, err
	}
	if way.token != nil {
		secrets.used[tokenName] = way.token.value // It may have been renewed many times during a long call.
	}
	answer, err := via(way.client, request)
	answer.Body = way.tokens.redact(redact(answer.Body, answer.Truncated, secrets.used), answer.Truncated)
	stale := way.heed(answer.Status, answer.Header)
	// A 401 that does not blame the token may have been passed on from further away, after the call took effect.
	if ctx.Value(callingKey{}) != nil && spec.Method != http.MethodGet && !strings.Contains(strings.Join(answer.Header.Values("WWW-Authenticate"), ","), "invalid_token") {
		stale = nil
	}
	return answer, cmp.Or(err, stale)
}

func build(ctx context.Context, spec calls.Request, secrets *secrets) (*http.Request, error) {
	address, err := secrets.resolve(spec.URL, true)
	if err == nil && spec.Service != nil {
		address, err = under(spec.Service, address, secrets)
	}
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
	if unsent, ok := errors.AsType[*unsentError](err); ok {
		return unsent.cause
	}
	_, isLookup := errors.AsType[*net.DNSError](err)
	_, isCertificate := errors.AsType[*tls.CertificateVerificationError](err)
	_, isForAnother := errors.AsType[x509.HostnameError](err)
	invalid, isInvalid := errors.AsType[x509.CertificateInvalidError](err)
	switch {
	case isLookup:
		return "the host name could not be resolved"
	case isForAnother:
		return "the server's TLS certificate is for another host name"
	case isInvalid && invalid.Reason == x509.Expired:
		return "the server's TLS certificate has expired, or is not yet valid"
	case isCertificate:
		return "the server's TLS certificate is not trusted"
	case errors.Is(err, egress.ErrClientCertificate):
		return "the server demands a TLS client certificate, and Twokey has none"
	case errors.Is(err, egress.ErrCertificateRefused):
		return "the server refused Twokey's TLS client certificate"
	case errors.Is(err, egress.ErrCertificateExpired):
		return "the server refused Twokey's TLS client certificate, which has expired: renew the service's cert_file"
	case errors.Is(err, egress.ErrCertificateEarly):
		return "the server refused Twokey's TLS client certificate, which is not yet valid"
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
		return notSent(err)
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

// interpret corrects what an answer's status alone would prove by what its body says, and applies the call's output.
func interpret(call calls.Call, sent egress.Answer, idempotencyKey string, result Result) Result {
	answer := reading{call.Reading, sent, idempotencyKey}
	if result.Outcome == Succeeded {
		switch failed, err := answer.holds(call.Reading.FailedWhen); {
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
	result.Reference = call.ReferenceIn(sent.Body)
	return answer.pick(result)
}

// LookUp asks the tool's own records what came of a call that has a look-up, and changes nothing.
// The outcome is Succeeded or Refused if they say so, and otherwise Uncertain.
func (e *Executor) LookUp(ctx context.Context, call calls.Call, idempotencyKey string) Result {
	ctx, cancel := context.WithTimeout(ctx, call.Timeout())
	defer cancel()
	if call.Stripe != nil {
		return e.lookUpRefund(ctx, *call.Stripe, idempotencyKey)
	}
	return e.lookUpHTTP(ctx, *call.Lookup, idempotencyKey)
}

func (e *Executor) lookUpHTTP(ctx context.Context, lookup calls.Lookup, idempotencyKey string) Result {
	request, _ := lookup.HTTP.Filled(idempotencyKey, nil) // It has no body.
	sent, err := e.read(ctx, request, http.Header{"Cache-Control": {"no-cache"}})
	if err != nil {
		return Result{Cause: describe(err), RetryAfter: retryAfterOf(err)}
	}
	result := Result{
		Status: sent.Status, Cause: "its server answered " + statusLine(sent.Status), RetryAfter: egress.RetryAfter(sent.Header),
	}
	if outcomeOf(sent.Status) != Succeeded {
		return result // Not even a 404 proves anything: the record may be yet to appear.
	}
	answer := reading{lookup.Reading, sent, idempotencyKey}
	succeeded, err := answer.holds(lookup.Reading.SucceededWhen)
	failed, _ := answer.holds(lookup.Reading.FailedWhen) // What cannot be evaluated does not hold.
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
	return answer.pick(result)
}

// reading evaluates a call's expressions over one answer. Its errors
// are never shown, since they could quote what `output` is there to hold back.
type reading struct {
	calls.Reading
	answer         egress.Answer
	idempotencyKey string
}

// pick puts the value of `output` in the answer's place. If it has none, the outcome stands and the answer is withheld.
func (r reading) pick(result Result) Result {
	result.Output, result.Truncated = nil, false
	value, err := r.eval(r.Output)
	if err == nil {
		result.Output, err = expr.ToJSON(value)
	}
	if err != nil {
		result.Code = cmp.Or(result.Code, api.CodeOutputWithheld)
		result.Cause += "; the answer is withheld, since output could not be evaluated over it"
	}
	return result
}

// holds evaluates a condition. An empty one is false.
func (r reading) holds(source string) (bool, error) {
	if source == "" {
		return false, nil
	}
	value, err := r.eval(source)
	if err != nil {
		return false, err
	}
	truth, ok := value.Value().(bool)
	if !ok {
		return false, errors.New("the condition gives neither true nor false")
	}
	return truth, nil
}

func (r reading) eval(source string) (expr.Value, error) {
	compiled, err := expr.Compile(source, expr.Options{Answer: true})
	if err != nil {
		return nil, err
	}
	bindings := r.bindings()
	for name, value := range r.Known {
		if bindings[name], err = expr.Restore(name, value); err != nil {
			return nil, err
		}
	}
	return compiled.Eval(bindings)
}

// bindings leaves out a body that is cut off or is not JSON, so that even has(body.error) fails on it.
func (r reading) bindings() expr.Bindings {
	bindings := expr.Bindings{
		expr.Status:         expr.Number(big.NewRat(int64(r.answer.Status), 1)),
		expr.IdempotencyKey: expr.String(r.idempotencyKey),
	}
	if r.answer.Truncated {
		return bindings
	}
	text := r.answer.Body
	bindings[expr.Text] = expr.String(string(text))
	if len(text) == 0 {
		text = []byte("null")
	}
	if document, err := canon.Parse(text); err == nil {
		if body, err := expr.FromJSON(document); err == nil {
			bindings[expr.Body] = body
		}
	}
	return bindings
}

// preamble is what can come before a document's first tag: a byte order mark, space, an XML declaration and comments.
const preamble = `(?is)^(?:[\s\x{FEFF}]|<\?xml[^>]*>|<!--(?:[^-]|-[^-]|--+[^->])*--+>)*`

var (
	pageStartPattern     = regexp.MustCompile(preamble + `<(?:!doctype\s+html|html)[\s>]`)
	fragmentStartPattern = regexp.MustCompile(preamble + `<(?:head|body|title|meta|script|form|div|h1|p)[\s>]`)
	dataStartPattern     = regexp.MustCompile(`^[\s\x{FEFF}]*(?:[{\["]|<\?xml)`)
	tagPattern           = regexp.MustCompile(`(?i)</?[a-z][a-z0-9]*[\s/>]`)
)

// isPage reports whether an answer is HTML. Content-Type alone cannot say: PHP and Express label JSON
// and a bare "OK" as text/html by default, and some proxies give their own pages no label.
func isPage(answer egress.Answer) bool {
	label, _, _ := mime.ParseMediaType(answer.Header.Get("Content-Type"))
	switch {
	case pageStartPattern.Match(answer.Body):
		return true
	case label == "text/html", label == "application/xhtml+xml":
		// A body that cannot show itself to be something else, being cut off or not UTF-8, is taken at its label.
		return !dataStartPattern.Match(answer.Body) && (answer.Truncated || bytes.IndexByte(answer.Body, 0) >= 0 || tagPattern.Match(answer.Body))
	}
	return !strings.HasSuffix(label, "xml") && fragmentStartPattern.Match(answer.Body)
}
