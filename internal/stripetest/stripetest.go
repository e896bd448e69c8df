// Package stripetest is a stateful fake of the part of Stripe's API that refunds use.
// It follows Stripe's documentation, and misbehaves on request.
package stripetest

import (
	"cmp"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/twokey/twokey/internal/canon"
)

// Key is the only API key that the fake accepts.
const Key = "sk_test_4eFakeKeyOfTheTests9Zq7"

// Charge has Stripe's fields, and so Stripe's units.
type Charge struct {
	ID             string `json:"id"`
	PaymentIntent  string `json:"payment_intent"`
	Status         string `json:"status"`
	Currency       string `json:"currency"`
	Amount         int64  `json:"amount"`
	AmountCaptured int64  `json:"amount_captured"`
	AmountRefunded int64  `json:"amount_refunded"`
	Captured       bool   `json:"captured"`
	Disputed       bool   `json:"disputed"`
	// BalanceTransaction is the id of the entry that booked the capture.
	BalanceTransaction string `json:"balance_transaction,omitzero"`

	// released is the part of AmountRefunded that was never captured.
	released int64
}

// CapturedBefore2025 makes a charge one that was captured in part with an API version before 2025-03-31.
// Those count the rest as refunded, and book all that was authorised.
func CapturedBefore2025(amount int64) func(*Charge) {
	return func(charge *Charge) {
		charge.released = charge.Amount - amount
		charge.AmountCaptured, charge.AmountRefunded = amount, charge.released
	}
}

// Refund is a line of the ledger.
type Refund struct {
	ID       string            `json:"id"`
	Charge   string            `json:"charge"`
	Status   string            `json:"status"`
	Currency string            `json:"currency"`
	Amount   int64             `json:"amount"`
	Reason   string            `json:"reason,omitzero"`
	Metadata map[string]string `json:"metadata"`
}

// counts reports whether the refund is part of its charge's amount_refunded.
func (r Refund) counts() bool { return r.Status != statuses[Failed] && r.Status != statuses[Canceled] }

// Stripe is one account, on a server of its own.
type Stripe struct {
	URL string
	t   *testing.T

	mu      sync.Mutex
	charges map[string]*Charge
	// intents holds each payment intent's latest charge.
	intents map[string]string
	ledger  []Refund
	// keys holds each idempotency key with which execution has begun.
	keys   map[string]*execution
	script []Fault
	// unfinished is the work that Finish will do.
	unfinished []func()
	posts      []Post
}

// New starts a fake that stops with the test.
func New(t *testing.T) *Stripe {
	s := &Stripe{t: t, charges: map[string]*Charge{}, intents: map[string]string{}, keys: map[string]*execution{}}
	routes := http.NewServeMux()
	routes.Handle("GET /v1/charges/{id}", s.endpoint(s.getCharge))
	routes.Handle("GET /v1/payment_intents/{id}", s.endpoint(s.getIntent))
	routes.Handle("GET /v1/balance_transactions/{id}", s.endpoint(s.getBalanceTransaction))
	routes.Handle("GET /v1/refunds", s.endpoint(s.listRefunds))
	routes.Handle("POST /v1/refunds", s.endpoint(s.postRefund))
	server := httptest.NewServer(routes)
	t.Cleanup(server.Close)
	s.URL = server.URL
	return s
}

// Pay adds the captured charge ch_NAME, which is the latest of the payment intent pi_NAME.
func (s *Stripe) Pay(name, currency string, amount int64, edits ...func(*Charge)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	charge := &Charge{
		ID: "ch_" + name, PaymentIntent: "pi_" + name, Status: "succeeded",
		Currency: currency, Amount: amount, AmountCaptured: amount, Captured: true, BalanceTransaction: "txn_" + name,
	}
	for _, edit := range edits {
		edit(charge)
	}
	s.charges[charge.ID], s.intents[charge.PaymentIntent] = charge, charge.ID
}

// Intend adds a payment intent that has no charge yet.
func (s *Stripe) Intend(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.intents[id] = ""
}

// Add makes a refund as someone else would, in the dashboard.
func (s *Stripe) Add(refund Refund) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.book(refund)
}

// Settle ends a pending refund as "succeeded", "failed" or "canceled". The last two give its amount back to the charge.
func (s *Stripe) Settle(id, status string) {
	s.t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.IndexFunc(s.ledger, func(refund Refund) bool { return refund.ID == id })
	if i < 0 || !s.ledger[i].counts() {
		s.t.Fatalf("Stripe has no refund %s to settle", id)
	}
	refund := &s.ledger[i]
	refund.Status = status
	if !refund.counts() {
		s.charges[refund.Charge].AmountRefunded -= refund.Amount
	}
}

// Ledger returns every refund, oldest first.
func (s *Stripe) Ledger() []Refund {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.ledger)
}

// reply is an answer. The zero reply drops the connection.
type reply struct {
	status   int
	body     []byte
	replayed bool
}

func ok[Body any](body Body) reply { return reply{status: http.StatusOK, body: canon.Marshal(body)} }

// failure always quotes the end of the key, as some of Stripe's messages do.
func failure(status int, kind, code string) reply {
	message := "The request with the key sk_test_****" + Key[len(Key)-4:] + " failed."
	return reply{status: status, body: canon.Marshal(map[string]map[string]string{"error": {"type": kind, "code": code, "message": message}})}
}

func invalid(status int, code string) reply { return failure(status, "invalid_request_error", code) }

func (s *Stripe) endpoint(answer func(*http.Request) reply) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		for name := range r.Header {
			if strings.HasPrefix(name, "X-Stripe-Client") {
				s.t.Errorf("Stripe was sent telemetry in %s", name)
			}
		}
		s.mu.Lock()
		given := invalid(http.StatusUnauthorized, "")
		if r.Header.Get("Authorization") == "Bearer "+Key {
			given = answer(r)
		}
		s.mu.Unlock()
		if given.status == 0 {
			panic(http.ErrAbortHandler)
		}
		if given.replayed {
			w.Header().Set("Idempotent-Replayed", "true")
		}
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(given.status)
		fmt.Fprintf(w, "%s", given.body)
	}
}

func (s *Stripe) getCharge(r *http.Request) reply {
	if charge := s.charges[r.PathValue("id")]; charge != nil {
		return ok(charge)
	}
	return invalid(http.StatusNotFound, "resource_missing")
}

func (s *Stripe) getBalanceTransaction(r *http.Request) reply {
	for _, charge := range s.charges {
		if charge.BalanceTransaction == r.PathValue("id") {
			return ok(map[string]any{"id": charge.BalanceTransaction, "amount": charge.AmountCaptured + charge.released})
		}
	}
	return invalid(http.StatusNotFound, "resource_missing")
}

func (s *Stripe) getIntent(r *http.Request) reply {
	latest, found := s.intents[r.PathValue("id")]
	if !found {
		return invalid(http.StatusNotFound, "resource_missing")
	}
	return ok(struct {
		ID           string `json:"id"`
		LatestCharge string `json:"latest_charge,omitzero"`
	}{r.PathValue("id"), latest})
}

func (s *Stripe) listRefunds(r *http.Request) reply {
	limit, err := strconv.Atoi(r.FormValue("limit"))
	if err != nil {
		limit = 10
	}
	if limit < 1 || limit > 100 {
		return invalid(http.StatusBadRequest, "parameter_invalid_integer")
	}
	refunds := slices.DeleteFunc(slices.Clone(s.ledger), func(refund Refund) bool { return refund.Charge != r.FormValue("charge") })
	slices.Reverse(refunds)
	refunds = refunds[1+slices.IndexFunc(refunds, func(refund Refund) bool { return refund.ID == r.FormValue("starting_after") }):]
	return ok(struct {
		Data    []Refund `json:"data"`
		HasMore bool     `json:"has_more"`
	}{refunds[:min(limit, len(refunds))], len(refunds) > limit})
}

// Fault is what goes wrong with one request for a refund.
type Fault int

// Once execution has begun with a key, only the two 429s and the two drops apply to its later requests.
const (
	// None is a request that goes well.
	None Fault = iota
	// RateLimit and LockTimeout answer 429 before the key is looked at.
	RateLimit
	LockTimeout
	// DropBefore drops the connection before the key is looked at, and DropAfter in place of the answer.
	DropBefore
	DropAfter
	// Slow drops the connection and works on until Finish. Meanwhile its key gets 409.
	Slow
	// Conflict answers 409, as if a proxy had sent the request twice and the other copy were Slow.
	Conflict
	// These three answer 500 and replay it for ever, with the refund made, made by Finish, or never made.
	ErrorAfterRefund
	ErrorBeforeRefund
	ErrorWithoutRefund
	// Decline answers 400, as for a balance that is too low.
	Decline
	// These four make a refund with that status.
	Pending
	RequiresAction
	Failed
	Canceled
)

var statuses = map[Fault]string{Pending: "pending", RequiresAction: "requires_action", Failed: "failed", Canceled: "canceled"}

// Post is a request for a refund, whatever came of it.
type Post struct{ IdempotencyKey, Form string }

// execution is what Stripe remembers under an idempotency key. Its reply is zero while it is under way.
type execution struct {
	form  string
	reply reply
}

// Next scripts the coming requests for a refund, one fault each.
func (s *Stripe) Next(faults ...Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.script = append(s.script, faults...)
}

// Finish does the work that faults have left for later.
func (s *Stripe) Finish() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, work := range s.unfinished {
		work()
	}
	s.unfinished = nil
}

// Posts returns every request for a refund that had the right API key.
func (s *Stripe) Posts() []Post {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.posts)
}

func (s *Stripe) postRefund(r *http.Request) reply {
	if r.ParseForm() != nil {
		return invalid(http.StatusBadRequest, "")
	}
	post, fault := Post{r.Header.Get("Idempotency-Key"), r.PostForm.Encode()}, None
	if s.posts = append(s.posts, post); len(s.script) > 0 {
		fault, s.script = s.script[0], s.script[1:]
	}
	var given reply
	switch earlier := s.keys[post.IdempotencyKey]; {
	case fault == RateLimit:
		return invalid(http.StatusTooManyRequests, "rate_limit")
	case fault == LockTimeout:
		return invalid(http.StatusTooManyRequests, "lock_timeout")
	case fault == DropBefore:
	case earlier == nil || post.IdempotencyKey == "":
		begun := &execution{form: post.Form}
		s.keys[post.IdempotencyKey] = begun
		given = s.execute(begun, refundOf(r), fault)
	case earlier.form != post.Form:
		given = failure(http.StatusBadRequest, "idempotency_error", "")
	case earlier.reply.status == 0:
		given = keyInUse()
	default:
		given = earlier.reply
		given.replayed = true
	}
	if fault == DropAfter {
		return reply{}
	}
	return given
}

func keyInUse() reply { return invalid(http.StatusConflict, "idempotency_key_in_use") }

func refundOf(r *http.Request) Refund {
	refund := Refund{Charge: r.PostFormValue("charge"), Reason: r.PostFormValue("reason"), Metadata: map[string]string{}}
	refund.Amount, _ = strconv.ParseInt(r.PostFormValue("amount"), 10, 64) // Without one, it is refused as too small.
	for name := range r.PostForm {
		if key, found := strings.CutPrefix(name, "metadata["); found {
			refund.Metadata[strings.TrimSuffix(key, "]")] = r.PostFormValue(name)
		}
	}
	return refund
}

func (s *Stripe) execute(begun *execution, refund Refund, fault Fault) reply {
	refund.Status = statuses[fault]
	serverError := failure(http.StatusInternalServerError, "api_error", "")
	switch fault {
	case Slow, Conflict:
		s.unfinished = append(s.unfinished, func() { begun.reply = s.book(refund) })
		if fault == Conflict {
			return keyInUse()
		}
	case ErrorAfterRefund:
		s.book(refund)
		begun.reply = serverError
	case ErrorBeforeRefund:
		s.unfinished = append(s.unfinished, func() { s.book(refund) })
		begun.reply = serverError
	case ErrorWithoutRefund:
		begun.reply = serverError
	case Decline:
		begun.reply = invalid(http.StatusBadRequest, "balance_insufficient")
	default:
		begun.reply = s.book(refund)
	}
	return begun.reply
}

// book checks a refund and enters it in the ledger.
func (s *Stripe) book(refund Refund) reply {
	charge := s.charges[refund.Charge]
	switch {
	case charge == nil:
		return invalid(http.StatusNotFound, "resource_missing")
	case charge.Disputed:
		return invalid(http.StatusBadRequest, "charge_disputed")
	case refund.Amount < 1:
		return invalid(http.StatusBadRequest, "amount_too_small")
	case refund.Amount > charge.AmountCaptured+charge.released-charge.AmountRefunded:
		return invalid(http.StatusBadRequest, "amount_too_large")
	}
	refund.ID, refund.Currency, refund.Status = fmt.Sprintf("re_%d", len(s.ledger)+1), charge.Currency, cmp.Or(refund.Status, "succeeded")
	if refund.counts() {
		charge.AmountRefunded += refund.Amount
	}
	s.ledger = append(s.ledger, refund)
	return ok(refund)
}
