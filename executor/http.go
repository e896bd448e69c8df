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
	"strings"
	"syscall"
	"unicode"

	"github.com/twokey/twokey/internal/egress"
	"github.com/twokey/twokey/policy/calls"
)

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
