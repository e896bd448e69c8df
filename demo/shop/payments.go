package shop

import (
	"fmt"
	"maps"
	"slices"
)

// Money moves as the last step of a change, so that a refused one leaves nothing in the ledger or on a gift card.

func (s *Shop) refund(order *Order, amount Cents, methodID string) (Refund, error) {
	if left := order.Paid() - order.Refunded(); amount <= 0 || amount > left {
		return Refund{}, fmt.Errorf("cannot refund %s of the %s that is left", amount, left)
	}
	refund := Refund{ID: fmt.Sprintf("re_%d", len(s.ledger)+1), OrderID: order.ID, Amount: amount, MethodID: methodID}
	s.ledger = append(s.ledger, refund)
	order.Payments = append(slices.Clip(order.Payments), Payment{Type: Refunded, Amount: amount, MethodID: methodID})
	s.addToBalance(order.CustomerID, methodID, amount)
	return refund, nil
}

func (s *Shop) charge(order *Order, amount Cents, method Method) error {
	if method.Balance != nil && *method.Balance < amount {
		return fmt.Errorf("the gift card holds %s, which does not cover %s", *method.Balance, amount)
	}
	order.Payments = append(slices.Clip(order.Payments), Payment{Type: Charged, Amount: amount, MethodID: method.ID})
	s.addToBalance(order.CustomerID, method.ID, -amount)
	return nil
}

// addToBalance changes a gift card, on a copy: the Data that stocked the shop may stock it again.
func (s *Shop) addToBalance(customerID, methodID string, amount Cents) {
	customer := s.customers[customerID]
	if method := customer.Methods[methodID]; method.Balance != nil {
		method.Balance = new(*method.Balance + amount)
		customer.Methods = maps.Clone(customer.Methods)
		customer.Methods[methodID] = method
		s.customers[customerID] = customer
	}
}

func (s *Shop) method(order *Order, id string) (Method, error) {
	method, ok := s.customers[order.CustomerID].Methods[id]
	if !ok {
		return method, fmt.Errorf("the customer has no payment method %s", id)
	}
	return method, nil
}
