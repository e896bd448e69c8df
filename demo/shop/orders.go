package shop

import (
	"errors"
	"fmt"
	"maps"
	"slices"
)

// orderChange is the body of a write to an order. Each write reads the fields that concern it.
type orderChange struct {
	Amount     Cents    `json:"amount"`
	ItemIDs    []string `json:"item_ids"`
	NewItemIDs []string `json:"new_item_ids"`
	MethodID   string   `json:"payment_method_id"`
	Reason     string   `json:"reason"`
}

var errNotPending = errors.New("only a pending order can be changed")

func (s *Shop) refundPart(order *Order, change orderChange) (Refund, error) {
	return s.refund(order, change.Amount, order.paidWith())
}

func (s *Shop) cancel(order *Order, change orderChange) (Refund, error) {
	if order.Status != Pending {
		return Refund{}, errors.New("only a pending order can be cancelled")
	}
	if !slices.Contains([]string{"", "no longer needed", "ordered by mistake"}, change.Reason) {
		return Refund{}, errors.New(`a reason must be "no longer needed" or "ordered by mistake"`)
	}
	order.Status = Cancelled
	return s.refund(order, order.Paid()-order.Refunded(), order.paidWith())
}

func (s *Shop) returnItems(order *Order, change orderChange) (Refund, error) {
	if order.Status != Delivered {
		return Refund{}, errors.New("only a delivered order can be returned")
	}
	if change.MethodID != order.paidWith() && s.customers[order.CustomerID].Methods[change.MethodID].Source != giftCard {
		return Refund{}, errors.New("a refund goes to the original payment method or to one of the customer's gift cards")
	}
	lines, err := order.lines(change.ItemIDs)
	if err != nil {
		return Refund{}, err
	}
	var amount Cents
	for _, line := range lines {
		amount += order.Items[line].Price
	}
	order.Status = ReturnRequested
	return s.refund(order, amount, change.MethodID)
}

func (s *Shop) exchangeItems(order *Order, change orderChange) (*Order, error) {
	if order.Status != Delivered {
		return nil, errors.New("only a delivered order can be exchanged")
	}
	order.Status = ExchangeRequested
	return order, s.swap(order, change)
}

func (s *Shop) changeItems(order *Order, change orderChange) (*Order, error) {
	if order.Status != Pending {
		return nil, errNotPending
	}
	order.Status = ItemsModified
	return order, s.swap(order, change)
}

// swap replaces items with other variants of their products, and settles the difference in price.
func (s *Shop) swap(order *Order, change orderChange) error {
	lines, err := order.lines(change.ItemIDs)
	if err != nil {
		return err
	}
	if len(change.NewItemIDs) != len(lines) {
		return errors.New("each item needs one new item")
	}
	var difference Cents
	order.Items = slices.Clone(order.Items)
	for i, line := range lines {
		item := &order.Items[line]
		variant := s.products[item.ProductID].Variants[change.NewItemIDs[i]]
		if !variant.Available || variant.ID == item.ID {
			return fmt.Errorf("%s is not another available variant of %s", change.NewItemIDs[i], item.Name)
		}
		difference += variant.Price - item.Price
		item.ID, item.Price, item.Options = variant.ID, variant.Price, variant.Options
	}
	method, err := s.method(order, change.MethodID)
	switch {
	case err != nil:
	case difference > 0:
		err = s.charge(order, difference, method)
	case difference < 0:
		_, err = s.refund(order, -difference, method.ID)
	}
	return err
}

func (s *Shop) changePayment(order *Order, change orderChange) (*Order, error) {
	method, err := s.method(order, change.MethodID)
	former, total := order.paidWith(), order.Paid()-order.Refunded()
	switch {
	case order.Status != Pending:
		return nil, errNotPending
	case err != nil:
		return nil, err
	case method.ID == former:
		return nil, errors.New("the order is already paid with that method")
	case total <= 0:
		return nil, errors.New("the order has no payment left to move")
	}
	if err := s.charge(order, total, method); err != nil {
		return nil, err
	}
	_, err = s.refund(order, total, former)
	return order, err
}

func changeAddress(order *Order, to address) (_ *Order, err error) {
	if order.Status != Pending {
		return nil, errNotPending
	}
	order.Address, err = to.fields()
	return order, err
}

// lines returns the index of a different line for each id.
func (o Order) lines(itemIDs []string) ([]int, error) {
	if len(itemIDs) == 0 {
		return nil, errors.New("no item is named")
	}
	unnamed := map[string][]int{}
	for line, item := range o.Items {
		unnamed[item.ID] = append(unnamed[item.ID], line)
	}
	var lines []int
	for _, id := range itemIDs {
		if len(unnamed[id]) == 0 {
			return nil, fmt.Errorf("the order has no item %s left", id)
		}
		lines, unnamed[id] = append(lines, unnamed[id][0]), unnamed[id][1:]
	}
	return lines, nil
}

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
