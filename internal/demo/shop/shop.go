// Package shop is a small online shop for the demo, the replay and the tests. It keeps
// its own ledger, and honours Idempotency-Key and If-Match as a payment API would.
package shop

import (
	"errors"
	"fmt"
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
	ledger    []Refund
	answers   map[string]answer
}

// Refund is one line of the ledger.
type Refund struct {
	ID       string `json:"refund_id"`
	OrderID  string `json:"order_id"`
	Amount   Cents  `json:"amount"`
	MethodID string `json:"payment_method_id"`
}

// ErrNoOrder is returned for an order that the shop does not have.
var ErrNoOrder = errors.New("there is no such order")

// New returns a shop whose API takes the given bearer token.
func New(token string, data Data) *Shop {
	s := &Shop{token: token, answers: map[string]answer{}}
	s.Restock(data)
	return s
}

// Restock replaces the orders and customers. The ledger stays.
func (s *Shop) Restock(data Data) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.customers, s.orders = data.Customers, map[string]Order{}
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

// RefundAtCounter refunds an order as the shop's own staff would, without Twokey.
func (s *Shop) RefundAtCounter(orderID string, amount Cents) error {
	return s.edit(orderID, func(order *Order) error {
		_, err := s.refund(order, amount, originalMethod(*order))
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
		return ErrNoOrder
	}
	if err := change(&order); err != nil {
		return err
	}
	s.orders[orderID] = order
	return nil
}

// refund pays out. It is the last step of any change, so that a refused one leaves nothing in the ledger.
func (s *Shop) refund(order *Order, amount Cents, methodID string) (Refund, error) {
	if left := order.Paid() - order.Refunded(); amount <= 0 || amount > left {
		return Refund{}, fmt.Errorf("cannot refund %s of the %s that is left", amount, left)
	}
	refund := Refund{ID: fmt.Sprintf("re_%d", len(s.ledger)+1), OrderID: order.ID, Amount: amount, MethodID: methodID}
	s.ledger = append(s.ledger, refund)
	order.Payments = append(slices.Clip(order.Payments), Payment{Type: "refund", Amount: amount, MethodID: methodID})
	return refund, nil
}

func (s *Shop) returnItems(order *Order, itemIDs []string, methodID string) (Refund, error) {
	if order.Status != Delivered {
		return Refund{}, errors.New("only a delivered order can be returned")
	}
	if methodID != originalMethod(*order) && s.customers[order.CustomerID].Methods[methodID].Source != "gift_card" {
		return Refund{}, errors.New("a refund goes to the original payment method or to one of the customer's gift cards")
	}
	var amount Cents
	kept := slices.Clone(order.Items)
	for _, id := range itemIDs {
		i := slices.IndexFunc(kept, func(item Item) bool { return item.ID == id })
		if i < 0 {
			return Refund{}, fmt.Errorf("the order has no item %s left to return", id)
		}
		amount += kept[i].Price
		kept = slices.Delete(kept, i, i+1)
	}
	order.Status = ReturnRequested
	return s.refund(order, amount, methodID)
}

func (s *Shop) cancel(order *Order) (Refund, error) {
	if order.Status != Pending {
		return Refund{}, errors.New("only a pending order can be cancelled")
	}
	order.Status = Cancelled
	return s.refund(order, order.Paid()-order.Refunded(), originalMethod(*order))
}

func originalMethod(order Order) string {
	if len(order.Payments) == 0 {
		return ""
	}
	return order.Payments[0].MethodID
}
