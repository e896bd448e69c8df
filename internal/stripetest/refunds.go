package stripetest

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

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
