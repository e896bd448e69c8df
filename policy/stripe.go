package policy

import (
	"slices"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/money"
)

// StripeAccount says where Stripe is, and names the secret that holds its key.
type StripeAccount struct {
	BaseURL Text   `json:"base_url"`
	APIKey  string `json:"api_key"`
}

// StripeCharge asks for a charge, by exactly one of its own id and its payment intent's.
type StripeCharge struct {
	Account       StripeAccount `json:"account"`
	Charge        string        `json:"charge,omitzero"`
	PaymentIntent string        `json:"payment_intent,omitzero"`
}

// StripeRefund is a refund as it is sent: always of a charge and for an amount, so that Stripe has nothing left to choose.
type StripeRefund struct {
	Account StripeAccount `json:"account"`
	Charge  string        `json:"charge"`
	// Amount is in Stripe's own units of the charge's currency.
	Amount int64  `json:"amount"`
	Reason string `json:"reason,omitzero"`
}

// StripeMetadataKey is where a refund's metadata holds its idempotency key.
const StripeMetadataKey = "twokey_idempotency_key"

const blockListWarning = "Marking it fraudulent also puts the customer's card and e-mail address on your Stripe block lists."

type refundArguments struct {
	Charge        string `json:"charge"`
	PaymentIntent string `json:"payment_intent"`
	Reason        string `json:"reason"`
}

func (s *scope) refundArguments() (arguments refundArguments, err error) {
	if err := json.Unmarshal(s.proposal.Arguments, &arguments); err != nil {
		return arguments, unreadable(err)
	}
	if (arguments.Charge == "") == (arguments.PaymentIntent == "") {
		return arguments, refuse(api.CodeInvalidArguments, "Give exactly one of charge and payment_intent.")
	}
	return arguments, nil
}

func (s *scope) chargeRequest() (Request, error) {
	arguments, err := s.refundArguments()
	return Request{Stripe: &StripeCharge{Account: s.tool.stripe.account, Charge: arguments.Charge, PaymentIntent: arguments.PaymentIntent}}, err
}

// withRefund completes the facts of a Stripe tool, whose first target is the charge.
func (s *scope) withRefund(facts Facts) (Facts, error) {
	arguments, err := s.refundArguments()
	if err != nil {
		return Facts{}, err
	}
	var charge struct {
		ID string `json:"id"`
	}
	if err := json.Unmarshal(facts.Targets[0].Document, &charge); err != nil {
		return Facts{}, refuse(api.CodePolicyError, "The charge has no usable id.")
	}
	units, err := money.ToStripe(*facts.Amount)
	if err != nil {
		return Facts{}, refuse(api.CodeInvalidAmount, "The amount is not valid: %v.", err)
	}
	facts.Call = Call{
		Stripe:        &StripeRefund{Account: s.tool.stripe.account, Charge: charge.ID, Amount: units, Reason: arguments.Reason},
		TimeoutMillis: s.tool.stripe.timeout.Milliseconds(), Idempotent: true,
	}
	if slices.Contains(s.tool.effects, effectNetwork) {
		facts.Call.Source = s.tool.name
	}
	if arguments.Reason == "fraudulent" {
		facts.Consequence = strings.TrimSpace(facts.Consequence + " " + blockListWarning)
	}
	return facts, nil
}
