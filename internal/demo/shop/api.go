package shop

import (
	"io"
	"net/http"

	"github.com/go-json-experiment/json"

	"github.com/twokey/twokey/internal/canon"
)

// orderView is an order with the totals that the API adds.
type orderView struct {
	Order
	Currency string `json:"currency"`
	Total    Cents  `json:"total"`
	Refunded Cents  `json:"refunded"`
}

// write is the body of any of the API's writes.
type write struct {
	Amount   Cents    `json:"amount"`
	ItemIDs  []string `json:"item_ids"`
	MethodID string   `json:"payment_method_id"`
}

type answer struct {
	status int
	body   []byte
	etag   string
	// request is a digest of what was asked, so that a key cannot be reused for something else.
	request string
}

func refusal(status int, reason string) answer {
	return answer{status: status, body: canon.Marshal(map[string]string{"error": reason})}
}

func etagOf(order Order) string {
	return `"` + canon.Digest("order", order)[len("sha256:"):][:16] + `"`
}

// Handler returns the shop's API.
func (s *Shop) Handler() http.Handler {
	mux := http.NewServeMux()
	route := func(pattern string, handle func(r *http.Request, body []byte) answer) {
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
	route("POST /orders/{id}/refunds", s.once(func(order *Order, w write) (Refund, error) {
		return s.refund(order, w.Amount, originalMethod(*order))
	}))
	route("POST /orders/{id}/returns", s.once(func(order *Order, w write) (Refund, error) {
		return s.returnItems(order, w.ItemIDs, w.MethodID)
	}))
	route("POST /orders/{id}/cancellation", s.once(func(order *Order, _ write) (Refund, error) { return s.cancel(order) }))
	return mux
}

func (s *Shop) serve(r *http.Request, handle func(*http.Request, []byte) answer) answer {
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
		return refusal(http.StatusNotFound, "there is no such customer")
	}
	return answer{status: http.StatusOK, body: canon.Marshal(customer)}
}

// once makes a write answer a repeated Idempotency-Key with its first answer.
func (s *Shop) once(change func(*Order, write) (Refund, error)) func(*http.Request, []byte) answer {
	return func(r *http.Request, body []byte) answer {
		key, request := r.Header.Get("Idempotency-Key"), canon.DigestBytes(append([]byte(r.URL.Path+"\n"), body...))
		if first, repeated := s.answers[key]; repeated {
			if first.request != request {
				return refusal(http.StatusUnprocessableEntity, "this Idempotency-Key was used for another request")
			}
			return first
		}
		a := s.apply(r, body, change)
		if a.request = request; key != "" {
			s.answers[key] = a
		}
		return a
	}
}

func (s *Shop) apply(r *http.Request, body []byte, change func(*Order, write) (Refund, error)) answer {
	order, ok := s.orders[r.PathValue("id")]
	if !ok {
		return refusal(http.StatusNotFound, ErrNoOrder.Error())
	}
	if expected := r.Header.Get("If-Match"); expected != "" && expected != etagOf(order) {
		return refusal(http.StatusPreconditionFailed, "the order has changed")
	}
	var w write
	if err := json.Unmarshal(body, &w); err != nil {
		return refusal(http.StatusBadRequest, err.Error())
	}
	refund, err := change(&order, w)
	if err != nil {
		return refusal(http.StatusUnprocessableEntity, err.Error())
	}
	s.orders[order.ID] = order
	return answer{status: http.StatusCreated, body: canon.Marshal(refund)}
}
