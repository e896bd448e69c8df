package shop

import (
	"fmt"
	"math/big"
	"slices"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/money"
)

// Currency is the shop's only one.
const Currency = "USD"

// The statuses of an order that the shop's rules turn on.
const (
	Pending           = "pending"
	Delivered         = "delivered"
	Cancelled         = "cancelled"
	ReturnRequested   = "return requested"
	ExchangeRequested = "exchange requested"
	ItemsModified     = "pending (items modified)"
)

// The types of a Payment.
const (
	Charged  = "payment"
	Refunded = "refund"
)

const giftCard = "gift_card"

// Data is the shop's stock of orders, customers and products. Its JSON is that of tau2-bench's retail domain.
type Data struct {
	Orders    map[string]Order    `json:"orders"`
	Customers map[string]Customer `json:"users"`
	Products  map[string]Product  `json:"products"`
}

// Order is what a customer bought, and what they have paid and been refunded.
type Order struct {
	ID           string            `json:"order_id"`
	CustomerID   string            `json:"user_id"`
	Status       string            `json:"status"`
	Address      map[string]string `json:"address,omitempty"`
	Items        []Item            `json:"items"`
	Payments     []Payment         `json:"payment_history"`
	Fulfillments []Fulfillment     `json:"fulfillments,omitempty"`
	// Note is free text for the shop's staff.
	Note string `json:"note,omitzero"`
}

// Fulfillment is a shipment of some of an order's items.
type Fulfillment struct {
	TrackingIDs []string `json:"tracking_id"`
	ItemIDs     []string `json:"item_ids"`
}

// Product is a kind of thing that the shop sells.
type Product struct {
	ID       string             `json:"product_id"`
	Name     string             `json:"name"`
	Variants map[string]Variant `json:"variants"`
}

// Variant is a product with its options chosen.
type Variant struct {
	ID        string            `json:"item_id"`
	Options   map[string]string `json:"options"`
	Available bool              `json:"available"`
	Price     Cents             `json:"price"`
}

// Item is one line of an order.
type Item struct {
	ID        string            `json:"item_id"`
	ProductID string            `json:"product_id,omitzero"`
	Name      string            `json:"name"`
	Price     Cents             `json:"price"`
	Options   map[string]string `json:"options,omitempty"`
}

// Payment is money in or out.
type Payment struct {
	// Type is Charged or Refunded.
	Type     string `json:"transaction_type"`
	Amount   Cents  `json:"amount"`
	MethodID string `json:"payment_method_id"`
}

// Customer is a buyer.
type Customer struct {
	ID       string            `json:"user_id"`
	Name     Name              `json:"name"`
	Email    string            `json:"email"`
	Address  map[string]string `json:"address"`
	Methods  map[string]Method `json:"payment_methods"`
	OrderIDs []string          `json:"orders"`
}

// Name is what a customer is called.
type Name struct {
	First string `json:"first_name"`
	Last  string `json:"last_name"`
}

// Method is a way to pay.
type Method struct {
	ID       string `json:"id"`
	Source   string `json:"source"`
	Brand    string `json:"brand,omitzero"`
	LastFour string `json:"last_four,omitzero"`
	// Balance is nil for all but a gift card.
	Balance *Cents `json:"balance,omitzero"`
}

// Paid returns all that the customer paid.
func (o Order) Paid() Cents { return o.total(Charged) }

// Refunded returns all that went back.
func (o Order) Refunded() Cents { return o.total(Refunded) }

// paidWith returns the method of the latest charge.
func (o Order) paidWith() string {
	for _, payment := range slices.Backward(o.Payments) {
		if payment.Type == Charged {
			return payment.MethodID
		}
	}
	return ""
}

func (o Order) total(kind string) (total Cents) {
	for _, payment := range o.Payments {
		if payment.Type == kind {
			total += payment.Amount
		}
	}
	return total
}

// Cents is money that JSON writes as decimal dollars. It never passes through a float.
type Cents int64

func (c Cents) String() string { return money.Format(api.Amount{Minor: int64(c), Currency: Currency}) }

// MarshalJSON implements json.Marshaler.
func (c Cents) MarshalJSON() ([]byte, error) {
	return []byte(big.NewRat(int64(c), 100).FloatString(2)), nil
}

// UnmarshalJSON implements json.Unmarshaler.
func (c *Cents) UnmarshalJSON(text []byte) error {
	dollars, ok := new(big.Rat).SetString(string(text))
	if !ok {
		return fmt.Errorf("%s is not a number", text)
	}
	// Nine decimals drop the noise of whoever added prices up as floats.
	dollars.SetString(dollars.FloatString(9))
	amount, err := money.FromMajor(dollars, Currency)
	*c = Cents(amount.Minor)
	return err
}
