package executor

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/stripe/stripe-go/v85"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/egress"
	"github.com/twokey/twokey/internal/money"
	"github.com/twokey/twokey/policy/calls"
)

// stripeSession is stripe-go for one job. The library writes requests and parses answers, and the
// session carries them: so it never sees the key, and neither it nor net/http can repeat a write.
type stripeSession struct {
	// Backend is used in place of stripe.Client, which would link all of Stripe's API into every program.
	stripe.Backend
	executor *Executor
	account  calls.StripeAccount

	// These are what came of the last request.
	status     int
	retryAfter time.Duration
	err        error
}

func (e *Executor) stripeSession(account calls.StripeAccount) *stripeSession {
	s := &stripeSession{executor: e, account: account}
	s.Backend = stripe.GetBackendWithConfig(stripe.APIBackend, &stripe.BackendConfig{
		URL:               new("https://stripe.invalid"), // RoundTrip puts the account's in its place.
		HTTPClient:        &http.Client{Transport: s},
		MaxNetworkRetries: new(int64(0)),
		EnableTelemetry:   new(false),
		LeveledLogger:     &stripe.LeveledLogger{Level: stripe.LevelNull},
	})
	return s
}

func (s *stripeSession) retrieve(ctx context.Context, path, id string, object stripe.LastResponseSetter) error {
	return s.Call(http.MethodGet, stripe.FormatURLPath(path, id), "", &stripe.Params{Context: ctx}, object)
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
		return s.executor.send(request.Context(), (*egress.Client).Read, spec, header)
	}
	defer request.Body.Close()
	form, err := io.ReadAll(request.Body)
	if err != nil {
		return egress.Answer{}, setupError("the request could not be written")
	}
	spec.Form, header["Idempotency-Key"] = string(form), request.Header["Idempotency-Key"]
	return s.executor.send(request.Context(), (*egress.Client).SendOnce, spec, header)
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

// chargeDocument is a charge as rules and reviewers see it. Its amounts are in major units, like the action's.
type chargeDocument struct {
	ID             string            `json:"id"`
	PaymentIntent  string            `json:"payment_intent"`
	Customer       string            `json:"customer"`
	Description    string            `json:"description"`
	Metadata       map[string]string `json:"metadata"`
	Created        int64             `json:"created"`
	Livemode       bool              `json:"livemode"`
	Status         string            `json:"status"`
	Captured       bool              `json:"captured"`
	Disputed       bool              `json:"disputed"`
	Currency       string            `json:"currency"`
	Amount         jsontext.Value    `json:"amount"`
	AmountCaptured jsontext.Value    `json:"amount_captured"`
	AmountRefunded jsontext.Value    `json:"amount_refunded"`
	Refundable     jsontext.Value    `json:"refundable"`
	// RefundableAtMost is set if Stripe's figures can be read in two ways. Refundable is then the lower reading.
	RefundableAtMost jsontext.Value `json:"refundable_at_most,omitzero"`
}

func (e *Executor) readCharge(ctx context.Context, query calls.StripeCharge) (calls.Document, error) {
	s, id := e.stripeSession(query.Account), query.Charge
	if query.PaymentIntent != "" {
		intent := new(stripe.PaymentIntent)
		err := s.retrieve(ctx, "/v1/payment_intents/%s", query.PaymentIntent, intent)
		switch {
		case err != nil || intent.ID != query.PaymentIntent:
			return calls.Document{}, s.readError(err)
		case intent.LatestCharge == nil:
			return calls.Document{}, calls.ErrTargetNotFound
		}
		id = intent.LatestCharge.ID
	}
	charge := new(stripe.Charge)
	if err := s.retrieve(ctx, "/v1/charges/%s", id, charge); err != nil || charge.ID != id {
		return calls.Document{}, s.readError(err)
	}
	refunded, err := s.refundedOf(ctx, charge)
	if err != nil {
		return calls.Document{}, err
	}
	return calls.Document{Body: canon.Marshal(documentOf(charge, refunded))}, nil
}

// bounds holds an amount in Stripe's units. The two are equal if the amount is known.
type bounds struct{ least, most int64 }

func exactly(units int64) bounds { return bounds{units, units} }

// refundedOf returns how much of the captured money has gone back. A partial capture that was made with an API version
// before 2025-03-31 also counts the part that it released in amount_refunded, and the charge does not show its version.
func (s *stripeSession) refundedOf(ctx context.Context, charge *stripe.Charge) (bounds, error) {
	released := charge.Amount - charge.AmountCaptured
	either := bounds{least: charge.AmountRefunded - released, most: charge.AmountRefunded}
	switch {
	case !charge.Captured, released <= 0, either.least < 0:
		return exactly(either.most), nil
	case either.most > charge.AmountCaptured:
		return exactly(either.least), nil
	case charge.BalanceTransaction == nil:
		return either, nil
	}
	// The older versions booked all that was authorised, and the newer ones book what was captured.
	booked := new(stripe.BalanceTransaction)
	err := s.retrieve(ctx, "/v1/balance_transactions/%s", charge.BalanceTransaction.ID, booked)
	switch {
	case s.status == http.StatusForbidden:
		return either, nil // The key is restricted.
	case err != nil:
		return bounds{}, failedRead(s.describe(err), s.retryAfter)
	}
	switch older, newer := books(booked, charge.Amount), books(booked, charge.AmountCaptured); {
	case older && !newer:
		return exactly(either.least), nil
	case newer && !older:
		return exactly(either.most), nil
	}
	return either, nil
}

// books reports whether a balance transaction is for so many units of its charge's currency.
func books(booked *stripe.BalanceTransaction, units int64) bool {
	if booked.ExchangeRate == 0 {
		return booked.Amount == units
	}
	// Both the rate and the converted amount are rounded.
	converted := float64(units) * booked.ExchangeRate
	return math.Abs(converted-float64(booked.Amount)) <= 1+converted/1e5
}

// readError takes only Stripe's own word that something is missing: a bare 404 is a wrong base URL.
func (s *stripeSession) readError(err error) error {
	if s.status == http.StatusNotFound && faultOf(err).Code == string(stripe.ErrorCodeResourceMissing) {
		return calls.ErrTargetNotFound
	}
	return failedRead(s.describe(err), s.retryAfter)
}

func documentOf(charge *stripe.Charge, refunded bounds) chargeDocument {
	code := strings.ToUpper(string(charge.Currency))
	document := chargeDocument{
		ID: charge.ID, Description: charge.Description, Metadata: charge.Metadata, Created: charge.Created, Livemode: charge.Livemode,
		Status: string(charge.Status), Captured: charge.Captured, Disputed: charge.Disputed, Currency: code,
		Amount: major(charge.Amount, code), AmountCaptured: major(charge.AmountCaptured, code), AmountRefunded: major(refunded.most, code),
		// A charge that was released without being captured counts as refunded.
		Refundable: major(max(charge.AmountCaptured-refunded.most, 0), code),
	}
	if refunded.least != refunded.most {
		document.RefundableAtMost = major(charge.AmountCaptured-refunded.least, code)
	}
	if charge.PaymentIntent != nil {
		document.PaymentIntent = charge.PaymentIntent.ID
	}
	if charge.Customer != nil {
		document.Customer = charge.Customer.ID
	}
	return document
}

func major(units int64, code string) jsontext.Value {
	return jsontext.Value(money.FromStripe(units, code))
}

// refundsPerPage is the most that Stripe allows.
const refundsPerPage = 100

// refundOutput is what the agent is told of a refund. Its amount is in major units, like the one asked for.
type refundOutput struct {
	ID            string         `json:"id"`
	Status        string         `json:"status"`
	Charge        string         `json:"charge"`
	Amount        jsontext.Value `json:"amount"`
	Currency      string         `json:"currency"`
	PendingReason string         `json:"pending_reason,omitzero"`
	FailureReason string         `json:"failure_reason,omitzero"`
}

func (e *Executor) runRefund(ctx context.Context, asked calls.StripeRefund, idempotencyKey string) Result {
	params := &stripe.RefundCreateParams{
		Charge: &asked.Charge, Amount: &asked.Amount, Metadata: map[string]string{calls.StripeMetadataKey: idempotencyKey},
	}
	if params.SetIdempotencyKey(idempotencyKey); asked.Reason != "" {
		params.Reason = &asked.Reason
	}
	s := e.stripeSession(asked.Account)
	params.Context = ctx
	refund := new(stripe.Refund)
	err := s.Call(http.MethodPost, "/v1/refunds", "", params, refund)
	switch {
	case errors.Is(s.err, egress.ErrNotSent):
		return Result{Outcome: NotSent, Cause: describe(s.err)}
	case err == nil && outcomeOf(s.status) == Succeeded && refund.ID != "" && refund.Amount == asked.Amount:
		return resultOf(refund, asked, s.status)
	}
	// Stripe can finish a refund after it has answered 500, so whatever is uncertain may also be lingering.
	result := Result{Outcome: Uncertain, Lingering: true, Status: s.status, Cause: s.describe(err), RetryAfter: s.retryAfter}
	fault := faultOf(err)
	if fault != (stripeFault{}) {
		result.Output = canon.Marshal(map[string]stripeFault{"error": fault})
	}
	if declined(s.status, fault) {
		result.Outcome, result.Lingering = outcomeOf(s.status), false
	}
	return result
}

// declined reports whether an answer proves that this attempt made no refund.
func declined(status int, fault stripeFault) bool {
	switch {
	case status == http.StatusConflict, fault.Type == string(stripe.ErrorTypeIdempotency):
		return false // Some request has used our key.
	case status == http.StatusFailedDependency:
		return false // Stripe had already turned to a bank or a network.
	}
	return outcomeOf(status) == Refused || outcomeOf(status) == Deferred
}

// lookUpRefund pages through the charge's refunds, since Stripe cannot search them by metadata.
func (e *Executor) lookUpRefund(ctx context.Context, asked calls.StripeRefund, idempotencyKey string) Result {
	s := e.stripeSession(asked.Account)
	query := url.Values{"charge": {asked.Charge}, "limit": {fmt.Sprint(refundsPerPage)}}
	found := Result{Status: http.StatusOK, Cause: "Stripe lists no such refund of the charge"}
	for {
		var page stripe.RefundList
		err := s.CallRaw(http.MethodGet, "/v1/refunds", "", []byte(query.Encode()), &stripe.Params{Context: ctx}, &page)
		if err != nil || slices.Contains(page.Data, nil) {
			return Result{Status: s.status, Cause: s.describe(err), RetryAfter: s.retryAfter}
		}
		for _, refund := range page.Data {
			switch {
			case refund.Metadata[calls.StripeMetadataKey] != idempotencyKey:
			case refund.Amount != asked.Amount:
				return Result{Status: s.status, Cause: "the refund " + refund.ID + " has this action's key, but another amount"}
			default:
				// Metadata can be copied, so a failed refund counts only if no other has the key.
				if found = resultOf(refund, asked, s.status); found.Outcome == Succeeded {
					return found
				}
			}
		}
		if !page.HasMore || len(page.Data) == 0 {
			return found
		}
		query.Set("starting_after", page.Data[len(page.Data)-1].ID)
	}
}

func resultOf(refund *stripe.Refund, asked calls.StripeRefund, status int) Result {
	code := strings.ToUpper(string(refund.Currency))
	output := refundOutput{
		ID: refund.ID, Status: stripeWord(refund.Status), Charge: asked.Charge, Amount: major(refund.Amount, code), Currency: code,
		PendingReason: stripeWord(refund.PendingReason), FailureReason: stripeWord(refund.FailureReason),
	}
	result := Result{Outcome: Succeeded, Status: status}
	switch refund.Status {
	case stripe.RefundStatusSucceeded:
		result.Cause = "Stripe made the refund " + refund.ID
	case stripe.RefundStatusFailed, stripe.RefundStatusCanceled:
		result.Outcome, result.Cause = Refused, "Stripe reports the refund "+refund.ID+" as "+output.Status
	default:
		// The refund exists and may yet pay out, whatever Stripe calls its state.
		result.Code, result.Cause = api.CodeRefundPending, "the refund "+refund.ID+" is pending at Stripe, and has not reached the customer yet"
		if refund.Status == stripe.RefundStatusRequiresAction {
			output.PendingReason = output.Status
			result.Cause += "; it waits for the customer to act"
		}
		output.Status = string(stripe.RefundStatusPending)
	}
	result.Output = canon.Marshal(output)
	return result
}
