package executor

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/stripe/stripe-go/v85"

	"github.com/twokey/twokey/internal/egress"
	"github.com/twokey/twokey/policy/calls"
)

// stripeSession is stripe-go for one job. The library writes requests and parses answers, and the
// session carries them: so it never sees the key, and neither it nor net/http can repeat a write.
type stripeSession struct {
	*stripe.Client
	executor *Executor
	account  calls.StripeAccount

	// These are what came of the last request.
	status     int
	retryAfter time.Duration
	err        error
}

func (e *Executor) stripeSession(account calls.StripeAccount) *stripeSession {
	s := &stripeSession{executor: e, account: account}
	s.Client = stripe.NewClient("", stripe.WithBackends(stripe.NewBackendsWithConfig(&stripe.BackendConfig{
		URL:               new("https://stripe.invalid"), // RoundTrip puts the account's in its place.
		HTTPClient:        &http.Client{Transport: s},
		MaxNetworkRetries: new(int64(0)),
		EnableTelemetry:   new(false),
		LeveledLogger:     &stripe.LeveledLogger{Level: stripe.LevelNull},
	})))
	return s
}

// RoundTrip implements http.RoundTripper. It passes on no header that describes
// this host, and hands back none, so there is no redirect to follow.
func (s *stripeSession) RoundTrip(request *http.Request) (*http.Response, error) {
	var answer egress.Answer
	answer, s.err = s.carry(request)
	s.status, s.retryAfter = answer.Status, egress.RetryAfter(answer.Header)
	if s.err != nil {
		return nil, s.err
	}
	return &http.Response{StatusCode: answer.Status, Header: http.Header{}, Body: io.NopCloser(bytes.NewReader(answer.Body)), Request: request}, nil
}

func (s *stripeSession) carry(request *http.Request) (egress.Answer, error) {
	base, err := s.executor.newSecrets().resolve(s.account.BaseURL, true)
	if err != nil {
		return egress.Answer{}, err
	}
	base = strings.TrimSuffix(strings.TrimSuffix(base, "/"), "/v1") // stripe-go allows these endings.
	spec := calls.Request{
		Method:  request.Method,
		URL:     calls.Text{{Literal: base + request.URL.RequestURI()}},
		Headers: map[string]calls.Text{"Authorization": {{Literal: "Bearer "}, {Secret: s.account.APIKey}}},
	}
	header := http.Header{"Stripe-Version": {stripe.APIVersion}}
	if request.Method == http.MethodGet {
		return s.executor.send(request.Context(), s.executor.client.Read, spec, header)
	}
	defer request.Body.Close()
	form, err := io.ReadAll(request.Body)
	if err != nil {
		return egress.Answer{}, setupError("the request could not be written")
	}
	spec.Form, header["Idempotency-Key"] = string(form), request.Header["Idempotency-Key"]
	return s.executor.send(request.Context(), s.executor.client.SendOnce, spec, header)
}

// stripeFault is all that is kept of an error of Stripe's. Its message is not, since it can quote part of the key.
type stripeFault struct {
	Type  string `json:"type,omitzero"`
	Code  string `json:"code,omitzero"`
	Param string `json:"param,omitzero"`
}

var stripeWordPattern = regexp.MustCompile(`^[a-z_]{1,64}$`)

// stripeWord passes one of Stripe's fixed names, and nothing that could be free text.
func stripeWord[Text ~string](text Text) string { return stripeWordPattern.FindString(string(text)) }

func faultOf(err error) stripeFault {
	if fault, ok := errors.AsType[*stripe.Error](err); ok {
		return stripeFault{Type: stripeWord(fault.Type), Code: stripeWord(fault.Code), Param: stripeWord(fault.Param)}
	}
	return stripeFault{}
}

// describe says in our own words why the last request gave the library an error.
func (s *stripeSession) describe(err error) string {
	if s.err != nil {
		return describe(s.err)
	}
	cause := "Stripe answered " + statusLine(s.status)
	if code := faultOf(err).Code; code != "" {
		return fmt.Sprintf("%s (%s)", cause, code)
	}
	if outcomeOf(s.status) == Succeeded {
		return cause + ", but not with what was asked for"
	}
	return cause
}
