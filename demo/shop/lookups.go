package shop

import (
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/twokey/twokey/internal/canon"
)

const noCustomer = "there is no such customer"

// orderView is an order with the totals that the API adds.
type orderView struct {
	Order
	Currency string `json:"currency"`
	Total    Cents  `json:"total"`
	Refunded Cents  `json:"refunded"`
}

// itemView is a variant with the product that it is of.
type itemView struct {
	Variant
	ProductID string `json:"product_id"`
	Name      string `json:"name"`
}

func (s *Shop) getOrder(r *http.Request, _ []byte) answer {
	order, ok := s.orders[r.PathValue("id")]
	if !ok {
		return refusal(http.StatusNotFound, ErrNoOrder.Error())
	}
	view := orderView{Order: order, Currency: Currency, Total: order.Paid(), Refunded: order.Refunded()}
	return answer{status: http.StatusOK, body: canon.Marshal(view), etag: etagOf(order)}
}

func (s *Shop) getCustomer(r *http.Request, _ []byte) answer {
	customer, ok := s.customers[r.PathValue("id")]
	if !ok {
		return refusal(http.StatusNotFound, noCustomer)
	}
	return answer{status: http.StatusOK, body: canon.Marshal(customer), etag: etagOf(customer)}
}

// findCustomer goes by e-mail address, or by name and zip code, in any letter case.
func (s *Shop) findCustomer(r *http.Request, _ []byte) answer {
	query := r.URL.Query()
	is := func(name, value string) bool { return value != "" && strings.EqualFold(query.Get(name), value) }
	for _, id := range slices.Sorted(maps.Keys(s.customers)) {
		c := s.customers[id]
		if is("email", c.Email) || (is("first_name", c.Name.First) && is("last_name", c.Name.Last) && is("zip", c.Address["zip"])) {
			return answer{status: http.StatusOK, body: canon.Marshal(map[string]string{"user_id": id})}
		}
	}
	return refusal(http.StatusNotFound, noCustomer)
}

func (s *Shop) getProduct(r *http.Request, _ []byte) answer {
	product, ok := s.products[r.PathValue("id")]
	if !ok {
		return refusal(http.StatusNotFound, "there is no such product")
	}
	return answer{status: http.StatusOK, body: canon.Marshal(product)}
}

func (s *Shop) getItem(r *http.Request, _ []byte) answer {
	for _, product := range s.products {
		if variant, ok := product.Variants[r.PathValue("id")]; ok {
			return answer{status: http.StatusOK, body: canon.Marshal(itemView{Variant: variant, ProductID: product.ID, Name: product.Name})}
		}
	}
	return refusal(http.StatusNotFound, "there is no such item")
}
