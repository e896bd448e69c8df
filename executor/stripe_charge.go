package executor

import (
	"context"
	"errors"
	"net/http"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/stripe/stripe-go/v85"

	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/money"
	"github.com/twokey/twokey/policy"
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
}

func (e *Executor) readCharge(ctx context.Context, query policy.StripeCharge) (policy.Document, error) {
	s, id := e.stripeSession(query.Account), query.Charge
	if query.PaymentIntent != "" {
		intent, err := s.V1PaymentIntents.Retrieve(ctx, query.PaymentIntent, nil)
		switch {
		case err != nil || intent.ID != query.PaymentIntent:
			return policy.Document{}, s.readError(err)
		case intent.LatestCharge == nil:
			return policy.Document{}, policy.ErrTargetNotFound
		}
		id = intent.LatestCharge.ID
	}
	charge, err := s.V1Charges.Retrieve(ctx, id, nil)
	if err != nil || charge.ID != id {
		return policy.Document{}, s.readError(err)
	}
	return policy.Document{Body: canon.Marshal(documentOf(charge))}, nil
}

// readError takes only Stripe's own word that something is missing: a bare 404 is a wrong base URL.
func (s *stripeSession) readError(err error) error {
	if s.status == http.StatusNotFound && faultOf(err).Code == string(stripe.ErrorCodeResourceMissing) {
		return policy.ErrTargetNotFound
	}
	return errors.New(s.describe(err))
}

func documentOf(charge *stripe.Charge) chargeDocument {
	code := strings.ToUpper(string(charge.Currency))
	document := chargeDocument{
		ID: charge.ID, Description: charge.Description, Metadata: charge.Metadata, Created: charge.Created, Livemode: charge.Livemode,
		Status: string(charge.Status), Captured: charge.Captured, Disputed: charge.Disputed, Currency: code,
		Amount: major(charge.Amount, code), AmountCaptured: major(charge.AmountCaptured, code), AmountRefunded: major(charge.AmountRefunded, code),
		// A charge that was released without being captured counts as refunded.
		Refundable: major(max(charge.AmountCaptured-charge.AmountRefunded, 0), code),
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
