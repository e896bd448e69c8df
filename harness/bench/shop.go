package bench

import (
	"fmt"
	"net/http"
	"sync"
	"time"
)

// tillShop has every order, and notes when each refund arrives. It does as little as a tool can.
type tillShop struct {
	mu      sync.Mutex
	refunds map[string][]time.Time
}

func (s *tillShop) handler() http.Handler {
	routes := http.NewServeMux()
	routes.HandleFunc("GET /orders/{id}", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("ETag", `"1"`)
		fmt.Fprintf(w, `{"id":%q,"status":"delivered","currency":"USD","total":2000,"refunded":0}`, r.PathValue("id"))
	})
	routes.HandleFunc("POST /orders/{id}/refunds", func(w http.ResponseWriter, r *http.Request) {
		arrived, order := time.Now(), r.PathValue("id")
		s.mu.Lock()
		s.refunds[order] = append(s.refunds[order], arrived)
		s.mu.Unlock()
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"id":"re_%s"}`, order)
	})
	return routes
}

// refundedAt returns when the order's one refund arrived.
func (s *tillShop) refundedAt(order string) (time.Time, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if count := len(s.refunds[order]); count != 1 {
		return time.Time{}, fmt.Errorf("order %s got %d refunds", order, count)
	}
	return s.refunds[order][0], nil
}
