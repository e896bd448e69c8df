package approvals_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/testenv"
)

// shop is the tool behind Twokey. It honours If-Match and Idempotency-Key, and misbehaves on request.
type shop struct {
	*httptest.Server
	t *testing.T

	mu     sync.Mutex
	orders map[string]*order
	// calls is every tool call that arrived, and ledger those that took effect.
	calls, ledger []call
	script        []fault
	// onRead runs once, before the next read of a target is answered.
	onRead     func()
	unreadable bool
}

type order struct {
	ID       string  `json:"id"`
	Currency string  `json:"currency"`
	Total    float64 `json:"total"`
	Refunded float64 `json:"refunded"`
	Card     string  `json:"card"`
	Region   string  `json:"region"`
	Note     string  `json:"note"`
}

func (o *order) etag() string { return fmt.Sprintf("%q", canon.Digest("etag", o)) }

type call struct{ Path, Body, Key, IfMatch, Authorization string }

// fault handles one call in the shop's stead. perform does what the shop would have, and returns its status.
type fault func(w http.ResponseWriter, perform func() int)

func newShop(t *testing.T) *shop {
	s := newOfflineShop(t)
	routes := http.NewServeMux()
	routes.HandleFunc("GET /orders/{id}", s.serveOrder)
	routes.HandleFunc("/tools/{tool}/{id...}", s.serveCall)
	s.Server = httptest.NewServer(routes)
	t.Cleanup(s.Close)
	return s
}

// newOfflineShop returns a shop that has no server, for cannedTools to reach.
func newOfflineShop(t *testing.T) *shop {
	s := &shop{t: t, orders: map[string]*order{}, Server: &httptest.Server{URL: "https://shop.example"}}
	for id, currency := range map[string]string{"a": "USD", "b": "USD", "c": "USD", "yen": "JPY", "dinar": "KWD"} {
		s.orders[id] = &order{ID: id, Currency: currency, Total: 5000, Card: "card_1", Region: "eu"}
	}
	return s
}

func (s *shop) serveOrder(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	hook := s.onRead
	s.onRead = nil
	s.mu.Unlock()
	if hook != nil {
		hook()
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	switch found := s.orders[r.PathValue("id")]; {
	case s.unreadable:
		w.WriteHeader(http.StatusServiceUnavailable)
	case found == nil:
		w.WriteHeader(http.StatusNotFound)
	default:
		w.Header().Set("ETag", found.etag())
		fmt.Fprintf(w, "%s", canon.Marshal(found))
	}
}

func (s *shop) serveCall(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		s.t.Errorf("the shop cannot read a call: %v", err)
	}
	c := call{r.URL.RequestURI(), string(body), r.Header.Get("Idempotency-Key"), r.Header.Get("If-Match"), r.Header.Get("Authorization")}
	s.take(w, c, r.PathValue("tool"), r.PathValue("id"))
}

func (s *shop) take(w http.ResponseWriter, c call, tool, id string) {
	handle := fault(behave)
	s.locked(func() {
		if s.calls = append(s.calls, c); len(s.script) > 0 {
			handle, s.script = s.script[0], s.script[1:]
		}
	})
	handle(w, func() int { return s.perform(c, tool, id) })
}

func (s *shop) perform(c call, tool, id string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	var arguments struct {
		Amount float64 `json:"amount"`
	}
	switch {
	case tool == "lookup", slices.ContainsFunc(s.ledger, func(done call) bool { return done.Key == c.Key }):
		return http.StatusOK
	case c.IfMatch != "" && c.IfMatch != s.orders[id].etag():
		return http.StatusPreconditionFailed
	case tool == "refund" && json.Unmarshal([]byte(c.Body), &arguments) == nil:
		s.orders[id].Refunded += arguments.Amount
	}
	s.ledger = append(s.ledger, c)
	return http.StatusOK
}

func (s *shop) locked(fn func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	fn()
}

// next scripts the coming calls, one fault each.
func (s *shop) next(faults ...fault) { s.locked(func() { s.script = append(s.script, faults...) }) }

func (s *shop) change(id string, edit func(*order)) { s.locked(func() { edit(s.orders[id]) }) }

// changeCard changes a watched field, and changeNote one that nothing watches or uses.
func (s *shop) changeCard(id string) { s.change(id, func(o *order) { o.Card += "1" }) }
func (s *shop) changeNote(id string) { s.change(id, func(o *order) { o.Note += "!" }) }

func (s *shop) setUnreadable(unreadable bool) { s.locked(func() { s.unreadable = unreadable }) }

// saw checks how many calls arrived and how many took effect, and returns the calls.
func (s *shop) saw(calls, effects int) []call {
	s.t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.calls) != calls || len(s.ledger) != effects {
		s.t.Fatalf("the shop saw %d calls with %d effects, want %d with %d: %v", len(s.calls), len(s.ledger), calls, effects, s.calls)
	}
	return slices.Clone(s.calls)
}

func (s *shop) sawNothing() {
	s.t.Helper()
	s.saw(0, 0)
}

func behave(w http.ResponseWriter, perform func() int) {
	status := perform()
	w.WriteHeader(status)
	fmt.Fprintf(w, `{"ok":%t}`, status == http.StatusOK)
}

// refuse answers without doing anything.
func refuse(status int) fault {
	return func(w http.ResponseWriter, _ func() int) {
		w.WriteHeader(status)
		fmt.Fprint(w, `{"error":"no"}`)
	}
}

func performAndAnswer(status int, body string) fault {
	return func(w http.ResponseWriter, perform func() int) {
		perform()
		w.WriteHeader(status)
		fmt.Fprint(w, body)
	}
}

func performAndHangUp(_ http.ResponseWriter, perform func() int) {
	perform()
	panic(http.ErrAbortHandler)
}

// loseRace lets someone else write to the order between Twokey's last read and its call.
func (s *shop) loseRace(id string) fault {
	return func(w http.ResponseWriter, perform func() int) {
		s.changeNote(id)
		behave(w, perform)
	}
}

// gate stops a request inside the shop until it is opened, or the test ends.
type gate struct {
	t               *testing.T
	arrived, opened chan struct{}
}

func (s *shop) newGate() *gate { return &gate{s.t, make(chan struct{}), make(chan struct{})} }

// holdCall stops the next call, which is then handled as given.
func (s *shop) holdCall(then fault) *gate {
	g := s.newGate()
	s.next(func(w http.ResponseWriter, perform func() int) {
		g.pass()
		then(w, perform)
	})
	return g
}

// holdRead stops the next read of a target.
func (s *shop) holdRead() *gate {
	g := s.newGate()
	s.locked(func() { s.onRead = g.pass })
	return g
}

func (g *gate) pass() {
	close(g.arrived)
	select {
	case <-g.opened:
	case <-g.t.Context().Done():
	}
}

func (g *gate) open() { close(g.opened) }

func (g *gate) awaitArrival() {
	g.t.Helper()
	select {
	case <-g.arrived:
	case <-time.After(testenv.Patience):
		g.t.Fatal("the request never reached the shop")
	}
}
