// Package shop is a small online shop for the demo, the replay and the tests. It keeps
// its own ledger, and honours Idempotency-Key and If-Match as a payment API would.
package shop

import (
	"errors"
	"maps"
	"slices"
	"sync"
)

// Shop is safe for concurrent use.
type Shop struct {
	token string

	mu        sync.Mutex
	customers map[string]Customer
	orders    map[string]Order
	products  map[string]Product
	ledger    []Refund
	writes    []Write
	answers   map[string]answer
}

// Refund is one line of the ledger.
type Refund struct {
	ID       string `json:"refund_id"`
	OrderID  string `json:"order_id"`
	Amount   Cents  `json:"amount"`
	MethodID string `json:"payment_method_id"`
}

// Write is a request to change something, whether or not the shop did. A repeat under one key is not another.
type Write struct {
	IdempotencyKey, Path string
	Body                 []byte
	Status               int
	// Payments is the money that it moved.
	Payments []Payment
}

var errNoOrder = errors.New("there is no such order")

// New returns a shop whose API takes the given bearer token.
func New(token string, data Data) *Shop {
	s := &Shop{token: token, answers: map[string]answer{}}
	s.Restock(data)
	return s
}

// Restock replaces the orders, customers and products. The ledger and the writes stay.
func (s *Shop) Restock(data Data) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.products, s.customers, s.orders = data.Products, map[string]Customer{}, map[string]Order{}
	maps.Copy(s.customers, data.Customers)
	maps.Copy(s.orders, data.Orders)
}

// Put adds or replaces an order.
func (s *Shop) Put(order Order) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.orders[order.ID] = order
}

// Orders returns every order, the highest id first.
func (s *Shop) Orders() []Order {
	s.mu.Lock()
	defer s.mu.Unlock()
	var orders []Order
	for _, id := range slices.Backward(slices.Sorted(maps.Keys(s.orders))) {
		orders = append(orders, s.orders[id])
	}
	return orders
}

// Ledger returns every refund that the shop has paid, oldest first.
func (s *Shop) Ledger() []Refund {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.ledger)
}

// Writes returns every write that reached the API, oldest first.
func (s *Shop) Writes() []Write {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.writes)
}

// RefundAtCounter refunds an order as the shop's own staff would, without Twokey.
func (s *Shop) RefundAtCounter(orderID string, amount Cents) error {
	return s.edit(orderID, func(order *Order) error {
		_, err := s.refund(order, amount, order.paidWith())
		return err
	})
}

// SetNote changes a field that has no bearing on a refund.
func (s *Shop) SetNote(orderID, note string) error {
	return s.edit(orderID, func(order *Order) error {
		order.Note = note
		return nil
	})
}

func (s *Shop) edit(orderID string, change func(*Order) error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	order, ok := s.orders[orderID]
	if !ok {
		return errNoOrder
	}
	if err := change(&order); err != nil {
		return err
	}
	s.orders[orderID] = order
	return nil
}
