package shop

import (
	"io"
	"net/http"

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
		if a.request = request; key != "" {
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
			return refusal(http.StatusNotFound, ErrNoOrder.Error())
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
