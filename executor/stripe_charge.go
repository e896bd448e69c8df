package executor

import (
	"context"
	"math"
	"net/http"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/stripe/stripe-go/v85"

	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/money"
	"github.com/twokey/twokey/policy/calls"
)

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
		intent, err := s.V1PaymentIntents.Retrieve(ctx, query.PaymentIntent, nil)
		switch {
		case err != nil || intent.ID != query.PaymentIntent:
			return calls.Document{}, s.readError(err)
		case intent.LatestCharge == nil:
			return calls.Document{}, calls.ErrTargetNotFound
		}
		id = intent.LatestCharge.ID
	}
	charge, err := s.V1Charges.Retrieve(ctx, id, nil)
	if err != nil || charge.ID != id {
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
	booked, err := s.V1BalanceTransactions.Retrieve(ctx, charge.BalanceTransaction.ID, nil)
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
