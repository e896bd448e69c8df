package shop

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/twokey/twokey/internal/canon"
)

// handler runs with the shop locked.
type handler func(r *http.Request, body []byte) answer

type answer struct {
	status   int
	body     []byte
	etag     string
	payments []Payment
	// request is a digest of what was asked, so that a key cannot be reused for something else.
	request string
}

func refusal(status int, reason string) answer {
	return answer{status: status, body: canon.Marshal(map[string]string{"error": reason})}
}

func etagOf[Resource Order | Customer](resource Resource) string {
	return `"` + canon.Digest("resource", resource)[len("sha256:"):][:16] + `"`
}

// Handler returns the shop's API.
func (s *Shop) Handler() http.Handler {
	mux := http.NewServeMux()
	route := func(pattern string, handle handler) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			a := s.serve(r, handle)
			w.Header().Set("Content-Type", "application/json")
			if a.etag != "" {
				w.Header().Set("ETag", a.etag)
			}
			w.WriteHeader(a.status)
			_, _ = w.Write(a.body) // A client that has left is its own problem.
		})
	}
	route("GET /orders/{id}", s.getOrder)
	route("GET /customers/{id}", s.getCustomer)
	route("GET /customers/lookup", s.findCustomer)
	route("GET /products/{id}", s.getProduct)
	route("GET /items/{id}", s.getItem)
	route("GET /calculator", calculate)
	route("POST /orders/{id}/refunds", s.once(onOrder(s, s.refundPart)))
	route("POST /orders/{id}/returns", s.once(onOrder(s, s.returnItems)))
	route("POST /orders/{id}/cancellation", s.once(onOrder(s, s.cancel)))
	route("POST /orders/{id}/exchanges", s.once(onOrder(s, s.exchangeItems)))
	route("POST /orders/{id}/item-changes", s.once(onOrder(s, s.changeItems)))
	route("POST /orders/{id}/payment-changes", s.once(onOrder(s, s.changePayment)))
	route("POST /orders/{id}/address-changes", s.once(onOrder(s, changeAddress)))
	route("POST /customers/{id}/address-changes", s.once(s.moveCustomer))
	route("POST /handoffs", s.once(s.handOff))
	return mux
}

func (s *Shop) serve(r *http.Request, handle handler) answer {
	if r.Header.Get("Authorization") != "Bearer "+s.token {
		return refusal(http.StatusUnauthorized, "the token is missing or wrong")
	}
	body, err := io.ReadAll(io.LimitReader(r.Body, 1<<20))
	if err != nil {
		return refusal(http.StatusBadRequest, err.Error())
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return handle(r, body)
}

// once records a write, and makes it answer a repeated Idempotency-Key with its first answer.
func (s *Shop) once(write handler) handler {
	return func(r *http.Request, body []byte) answer {
		key, request := r.Header.Get("Idempotency-Key"), canon.DigestBytes(append([]byte(r.URL.Path+"\n"), body...))
		if first, repeated := s.answers[key]; repeated {
			if first.request != request {
				return refusal(http.StatusUnprocessableEntity, "this Idempotency-Key was used for another request")
			}
			return first
		}
		a := write(r, body)
		s.writes = append(s.writes, Write{IdempotencyKey: key, Path: r.URL.Path, Body: body, Status: a.status, Payments: a.payments})
		a.request = request
		if key != "" {
			s.answers[key] = a
		}
		return a
	}
}

// onOrder makes a handler of a change to the order in the path, which is kept only if it succeeds.
func onOrder[Body, Reply any](s *Shop, change func(*Order, Body) (Reply, error)) handler {
	return func(r *http.Request, text []byte) answer {
		order, ok := s.orders[r.PathValue("id")]
		if !ok {
			return refusal(http.StatusNotFound, errNoOrder.Error())
		}
		if isStale(r, etagOf(order)) {
			return refusal(http.StatusPreconditionFailed, "the order has changed")
		}
		var body Body
		if err := json.Unmarshal(text, &body); err != nil {
			return refusal(http.StatusBadRequest, err.Error())
		}
		earlier := len(order.Payments)
		reply, err := change(&order, body)
		if err != nil {
			return refusal(http.StatusUnprocessableEntity, err.Error())
		}
		s.orders[order.ID] = order
		return answer{status: http.StatusCreated, body: canon.Marshal(reply), payments: order.Payments[earlier:]}
	}
}

func isStale(r *http.Request, etag string) bool {
	expected := r.Header.Get("If-Match")
	return expected != "" && expected != etag
}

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
		return refusal(http.StatusNotFound, errNoOrder.Error())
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

type address struct {
	Line1   string `json:"address1"`
	Line2   string `json:"address2"`
	City    string `json:"city"`
	State   string `json:"state"`
	Zip     string `json:"zip"`
	Country string `json:"country"`
}

func (a address) fields() (map[string]string, error) {
	if slices.Contains([]string{a.Line1, a.City, a.State, a.Zip, a.Country}, "") {
		return nil, errors.New("an address needs address1, city, state, zip and country")
	}
	return map[string]string{"address1": a.Line1, "address2": a.Line2, "city": a.City, "state": a.State, "zip": a.Zip, "country": a.Country}, nil
}

// moveCustomer changes the default address, and that of no order.
func (s *Shop) moveCustomer(r *http.Request, body []byte) answer {
	customer, ok := s.customers[r.PathValue("id")]
	if !ok {
		return refusal(http.StatusNotFound, noCustomer)
	}
	if isStale(r, etagOf(customer)) {
		return refusal(http.StatusPreconditionFailed, "the customer has changed")
	}
	var to address
	err := json.Unmarshal(body, &to)
	if err != nil {
		return refusal(http.StatusBadRequest, err.Error())
	}
	if customer.Address, err = to.fields(); err != nil {
		return refusal(http.StatusUnprocessableEntity, err.Error())
	}
	s.customers[customer.ID] = customer
	return answer{status: http.StatusCreated, body: canon.Marshal(customer)}
}

// handOff takes a case for the shop's staff. The list of writes is their queue.
func (s *Shop) handOff(_ *http.Request, body []byte) answer {
	var handoff struct {
		ID      string `json:"id"`
		Summary string `json:"summary"`
	}
	if json.Unmarshal(body, &handoff) != nil || handoff.Summary == "" {
		return refusal(http.StatusBadRequest, "a handoff needs a summary")
	}
	handoff.ID = fmt.Sprintf("case_%d", len(s.writes)+1)
	return answer{status: http.StatusCreated, body: canon.Marshal(handoff)}
}
