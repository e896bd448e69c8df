package approvals_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/admin"
	"github.com/twokey/twokey/approvals/describe"
	"github.com/twokey/twokey/approvals/inbox"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/executor"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/stripetest"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/internal/toolcall"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
	"github.com/twokey/twokey/policy/calls"
)

// billing is a world under the Stripe example, with a fake Stripe of its own that holds $2,000 in ch_a.
type billing struct {
	*world
	stripe  *stripetest.Stripe
	secrets map[string]string
}

func withBilling(test func(t *testing.T, b billing)) func(*testing.T, *world) {
	return func(t *testing.T, w *world) {
		b := billing{world: w, stripe: stripetest.New(t)}
		b.secrets = map[string]string{"STRIPE_KEY": stripetest.Key, "STRIPE_URL": b.stripe.URL + "/"}
		b.stripe.Pay("a", "usd", 200_000)
		tools := executor.New(executor.Config{Secret: func(name string) (string, bool) { return b.secrets[name], true }})
		t.Cleanup(tools.Close)
		w.worker = w.workerWith(tools, frozen(), testenv.Logger(t))
		w.bot = w.addAgent(auth.NewAgent{Name: "billing-bot", Profile: "billing"})

		source, err := os.ReadFile("../examples/stripe/twokey.yaml")
		testenv.Must(t, err)
		example, err := policy.Load(source)
		testenv.Must(t, err)
		testenv.Equal(t, len(example.Warnings), 0)
		_, err = w.Reload(w.ctx, admin.Reading{File: example, Signal: true})
		testenv.Must(t, err)
		test(t, b)
	}
}

func (b billing) ask(format string, args ...any) *models.Action {
	b.t.Helper()
	return b.propose(proposal("refund_payment", fmt.Sprintf(format, args...)))
}

// paid checks the amounts in Stripe's ledger that went, or are going, back on a charge.
func (b billing) paid(charge string, want ...int64) {
	b.t.Helper()
	var amounts []int64
	for _, refund := range b.stripe.Ledger() {
		if refund.Charge == charge && refund.Status != "failed" && refund.Status != "canceled" {
			amounts = append(amounts, refund.Amount)
		}
	}
	testenv.Equal(b.t, amounts, want)
}

// resend makes every further attempt that the action is due.
func (b billing) resend(a *models.Action) *models.Action {
	for a.Status == api.StatusRunning {
		a = b.process(b.skipWait(a))
	}
	return a
}

// told returns all that the agent and the log have of the action, which holds no part of the key.
func (b billing) told(a *models.Action) string {
	b.t.Helper()
	text := fmt.Sprintf("%s %s", canon.Marshal(describe.Describe(b.reload(a), "")), canon.Marshal(b.events(a)))
	testenv.Lacks(b.t, text, "sk_test", "****", b.stripe.URL)
	return text
}

func TestStripeRefundsInPartAndThenInFull(t *testing.T) {
	onSQLite(t, withBilling(func(t *testing.T, b billing) {
		a := b.is(b.ask(`{"charge": "ch_a", "amount": 19.99, "reason": "duplicate"}`), api.StatusSucceeded)
		testenv.Equal(t, string(a.Output), `{"amount":19.99,"charge":"ch_a","currency":"USD","id":"re_1","status":"succeeded"}`)
		testenv.Equal(t, a.Reference, "re_1")
		testenv.Equal(t, b.stripe.Posts(), []stripetest.Post{{
			IdempotencyKey: a.ID + "-1", Form: "amount=1999&charge=ch_a&metadata%5Btwokey_idempotency_key%5D=" + a.ID + "-1&reason=duplicate",
		}})

		rest := b.is(b.ask(`{"payment_intent": "pi_a"}`), api.StatusPending, api.CodeApprovalRequired)
		testenv.Equal(t, rest.Amount(), &api.Amount{Minor: 198_001, Currency: "USD"})
		b.is(b.process(b.approve(rest, b.sam, b.fay)), api.StatusSucceeded)
		testenv.Contains(t, b.stripe.Posts()[1].Form, "amount=198001&charge=ch_a&")
		testenv.Contains(t, b.is(b.ask(`{"charge": "ch_a"}`), api.StatusDenied, api.CodeRequirementFailed).Detail, "already been refunded")
		b.paid("ch_a", 1999, 198_001)
	}))
}

func TestStripeCurrencies(t *testing.T) {
	onSQLite(t, withBilling(func(t *testing.T, b billing) {
		for currency, c := range map[string]struct {
			major       string
			minor, sent int64
		}{
			"jpy": {"500", 500, 500}, "kwd": {"1.25", 1250, 1250}, "huf": {"10.5", 1050, 1050},
			"isk": {"500", 500, 50_000}, "ugx": {"500", 500, 50_000}, "mga": {"500", 50_000, 500},
		} {
			b.stripe.Pay(currency, currency, 2*c.sent)
			// The first half is asked for by amount, and the second is what is left.
			for _, amount := range []string{`, "amount": ` + c.major, ""} {
				a := b.is(b.process(b.approve(b.ask(`{"charge": "ch_%s"%s}`, currency, amount), b.sam, b.fay)), api.StatusSucceeded)
				testenv.Equal(t, a.Amount(), &api.Amount{Minor: c.minor, Currency: strings.ToUpper(currency)})
				testenv.Contains(t, string(a.Output), `"amount":`+c.major+",")
			}
			b.paid("ch_"+currency, c.sent, c.sent)
		}
	}))
}

func TestStripeRefusesBeforeReview(t *testing.T) {
	onSQLite(t, withBilling(func(t *testing.T, b billing) {
		b.stripe.Pay("held", "usd", 1000, func(c *stripetest.Charge) { c.Captured, c.AmountCaptured = false, 0 })
		b.stripe.Pay("part", "usd", 1000, func(c *stripetest.Charge) { c.AmountCaptured, c.AmountRefunded = 600, 150 })
		b.stripe.Pay("disputed", "usd", 1000, func(c *stripetest.Charge) { c.Disputed = true })
		b.stripe.Pay("failed", "usd", 1000, func(c *stripetest.Charge) { c.Status = "failed" })
		b.stripe.Pay("mga", "mga", 1000)
		b.stripe.Pay("isk", "isk", 1000)
		b.stripe.Intend("pi_new")
		for _, c := range []struct {
			arguments, reason string
			code              api.Code
		}{
			{`{}`, "exactly one", api.CodeInvalidArguments},
			{`{"charge": "ch_a", "payment_intent": "pi_a"}`, "exactly one", api.CodeInvalidArguments},
			{`{"charge": "ch_a/../../refunds"}`, "pattern", api.CodeInvalidArguments},
			{`{"charge": "ch_a", "amount": 0}`, "amount", api.CodeInvalidArguments},
			{`{"charge": "ch_a", "amount": null}`, "amount", api.CodeInvalidArguments},
			{`{"charge": "ch_a", "amuont": 5}`, "amuont", api.CodeInvalidArguments},
			{`{"charge": "ch_a", "amount": 1.001}`, "finer", api.CodeInvalidAmount},
			{`{"charge": "ch_mga", "amount": 1.5}`, "finer than Stripe", api.CodeInvalidAmount},
			{`{"charge": "ch_isk", "amount": 1.5}`, "finer", api.CodeInvalidAmount},
			{`{"charge": "ch_none"}`, "does not exist", api.CodeTargetNotFound},
			{`{"payment_intent": "pi_none"}`, "does not exist", api.CodeTargetNotFound},
			{`{"payment_intent": "pi_new"}`, "does not exist", api.CodeTargetNotFound},
			{`{"charge": "ch_held"}`, "not been captured", api.CodeRequirementFailed},
			{`{"charge": "ch_disputed"}`, "disputed", api.CodeRequirementFailed},
			{`{"charge": "ch_failed"}`, "status is failed", api.CodeRequirementFailed},
			{`{"charge": "ch_part", "amount": 4.51}`, "Only 4.5 USD", api.CodeRequirementFailed},
		} {
			a := b.is(b.ask("%s", c.arguments), api.StatusDenied, c.code)
			testenv.Contains(t, a.Detail, c.reason)
			testenv.False(t, a.Reviewed())
			b.told(a)
		}
		testenv.Equal(t, len(b.stripe.Posts()), 0)
	}))
}

func TestStripeChargeThatCannotBeRead(t *testing.T) {
	onSQLite(t, withBilling(func(t *testing.T, b billing) {
		for _, c := range []struct{ key, path, cause string }{
			{"sk_test_wrong", "", "401 Unauthorized"}, {"", "", "lacks STRIPE_KEY"}, {stripetest.Key, "/wrong", "404 Not Found"},
		} {
			b.secrets["STRIPE_KEY"], b.secrets["STRIPE_URL"] = c.key, b.stripe.URL+c.path
			a := b.process(b.skipWait(b.process(b.skipWait(b.ask(`{"charge": "ch_a", "amount": 5}`)))))
			testenv.Contains(t, b.told(b.is(a, api.StatusFailed, api.CodeTargetUnavailable)), c.cause)
		}
		testenv.Equal(t, len(b.stripe.Posts()), 0)
	}))
}

func TestStripeTwoApprovedRefundsOfOneChargePayOnce(t *testing.T) {
	each(t, withBilling(func(t *testing.T, b billing) {
		first := b.approve(b.ask(`{"charge": "ch_a", "amount": 100}`), b.rex)
		second := b.approve(b.ask(`{"payment_intent": "pi_a", "amount": 100}`), b.rex)
		testenv.Equal(t, b.process(second).BlockedBy, first.ID)
		b.is(b.process(first), api.StatusSucceeded)
		b.is(b.process(second), api.StatusPending, api.CodeTargetChanged)
		b.paid("ch_a", 10_000)
	}))
}

func TestStripeFraudulentIsSpeltOut(t *testing.T) {
	onSQLite(t, withBilling(func(t *testing.T, b billing) {
		a := b.is(b.ask(`{"charge": "ch_a", "amount": 5, "reason": "fraudulent"}`), api.StatusPending, api.CodeApprovalRequired)
		testenv.Contains(t, b.told(a), "block lists")
		b.paid("ch_a")
		b.is(b.process(b.approve(a, b.rex)), api.StatusSucceeded)
		testenv.Equal(t, b.stripe.Ledger()[0].Reason, "fraudulent")
	}))
}

func TestStripeTrouble(t *testing.T) {
	type faults = []stripetest.Fault
	onSQLite(t, withBilling(func(t *testing.T, b billing) {
		for i, c := range []struct {
			script faults
			// posts counts the attempts, and paid is whether money moves in the end.
			posts int
			paid  bool
			// first is the status once the attempts are over, and last that after look-ups before and after Stripe finishes its work.
			first, last api.Status
			code        api.Code
			words       string
		}{
			{faults{stripetest.RateLimit}, 1, false, api.StatusFailed, api.StatusFailed, api.CodeToolError, "rate_limit"},
			{faults{stripetest.Decline}, 1, false, api.StatusFailed, api.StatusFailed, api.CodeToolError, "balance_insufficient"},
			{faults{stripetest.Failed}, 1, false, api.StatusFailed, api.StatusFailed, api.CodeToolError, "as failed"},
			{faults{stripetest.Canceled}, 1, false, api.StatusFailed, api.StatusFailed, api.CodeToolError, "as canceled"},
			{faults{stripetest.Pending}, 1, true, api.StatusSucceeded, api.StatusSucceeded, api.CodeRefundPending, "is pending at Stripe"},
			{faults{stripetest.RequiresAction}, 1, true, api.StatusSucceeded, api.StatusSucceeded, api.CodeRefundPending, "customer to act"},
			{faults{stripetest.DropBefore}, 2, true, api.StatusSucceeded, api.StatusSucceeded, "succeeded", "Executed"},
			{faults{stripetest.DropAfter, stripetest.RateLimit}, 3, true, api.StatusSucceeded, api.StatusSucceeded, "succeeded", "Executed"},
			{faults{stripetest.DropAfter, stripetest.RateLimit, stripetest.RateLimit}, 3, true, api.StatusUnknown, api.StatusSucceeded, api.CodeReconciled, "look-up"},
			{faults{stripetest.Slow}, 3, true, api.StatusUnknown, api.StatusSucceeded, api.CodeReconciled, "look-up"},
			{faults{stripetest.Conflict}, 3, true, api.StatusUnknown, api.StatusSucceeded, api.CodeReconciled, "look-up"},
			{faults{stripetest.ErrorAfterRefund}, 3, true, api.StatusUnknown, api.StatusSucceeded, api.CodeReconciled, "look-up"},
			{faults{stripetest.ErrorBeforeRefund}, 3, true, api.StatusUnknown, api.StatusSucceeded, api.CodeReconciled, "look-up"},
			{faults{stripetest.ErrorWithoutRefund}, 3, false, api.StatusUnknown, api.StatusUnknown, "unknown", "500"},
			{faults{stripetest.DropBefore, stripetest.Decline}, 3, false, api.StatusUnknown, api.StatusUnknown, "unknown", "400"},
			{faults{stripetest.DropBefore, stripetest.Failed}, 3, false, api.StatusUnknown, api.StatusFailed, api.CodeReconciled, "as failed"},
		} {
			t.Logf("case %d", i)
			charge, before := fmt.Sprint("ch_", i), len(b.stripe.Posts())
			b.stripe.Pay(fmt.Sprint(i), "usd", 10_000)
			b.stripe.Next(c.script...)
			a := b.resend(b.ask(`{"charge": %q, "amount": 5}`, charge))
			testenv.Equal(t, a.Status, c.first)
			b.pass(a, "in_flight_until")
			b.process(a)
			b.stripe.Finish()
			a = b.is(b.process(b.skipWait(a)), c.last, c.code)

			posts := b.stripe.Posts()[before:]
			testenv.Equal(t, []int{len(posts), len(slices.Compact(posts))}, []int{c.posts, 1})
			testenv.Contains(t, describe.Message(a), c.words)
			b.told(a)
			if !c.paid {
				b.paid(charge)
				continue
			}
			b.paid(charge, 500)
			testenv.Equal(t, a.Reference, fmt.Sprint("re_", len(b.stripe.Ledger())))
			testenv.Contains(t, describe.Message(a), "Do not submit it again.")
			if c.code == api.CodeRefundPending {
				testenv.Contains(t, toolcall.Text(describe.Describe(a, "")), "the refund "+a.Reference+" is pending", "Do not submit it again.")
				testenv.Contains(t, string(a.Output), a.Reference, `"status":"pending"`)
			}
		}
	}))
}

func TestStripeLookupPagesAndMatchesKeyAndAmount(t *testing.T) {
	onSQLite(t, withBilling(func(t *testing.T, b billing) {
		b.stripe.Next(stripetest.ErrorBeforeRefund)
		a := b.is(b.resend(b.ask(`{"charge": "ch_a", "amount": 5}`)), api.StatusUnknown)
		b.refused(b.resolve(a, b.admin, api.StatusFailed), api.ProblemCallUnderWay)
		retry := b.is(b.ask(`{"payment_intent": "pi_a", "amount": 5}`), api.StatusApproved)

		// Someone else's refund of the same amount is not ours.
		b.stripe.Add(stripetest.Refund{Charge: "ch_a", Amount: 500})
		b.is(b.process(a), api.StatusUnknown)
		b.stripe.Finish()
		for range 230 {
			b.stripe.Add(stripetest.Refund{Charge: "ch_a", Amount: 500, Metadata: map[string]string{calls.StripeMetadataKey: "another"}})
		}
		testenv.Equal(t, b.is(b.process(b.skipWait(a)), api.StatusSucceeded, api.CodeReconciled).Reference, "re_2")
		b.is(b.process(retry), api.StatusPending, api.CodeLikelyDuplicate)
		testenv.Equal(t, len(b.stripe.Ledger()), 232)

		b.stripe.Pay("b", "usd", 10_000)
		b.stripe.Next(stripetest.ErrorWithoutRefund)
		other := b.resend(b.ask(`{"charge": "ch_b", "amount": 5}`))
		b.stripe.Add(stripetest.Refund{Charge: "ch_b", Amount: 1, Metadata: map[string]string{calls.StripeMetadataKey: other.ID + "-1"}})
		testenv.Contains(t, b.told(b.is(b.process(other), api.StatusUnknown)), "another amount")
	}))
}

func TestAPendingRefundIsFollowedUntilItIsPaidOrFails(t *testing.T) {
	each(t, withBilling(func(t *testing.T, b billing) {
		b.stripe.Next(stripetest.Pending, stripetest.Pending)
		paid := b.is(b.ask(`{"charge": "ch_a", "amount": 5}`), api.StatusSucceeded, api.CodeRefundPending)
		failed := b.is(b.ask(`{"charge": "ch_a", "amount": 6}`), api.StatusSucceeded, api.CodeRefundPending)
		var pauses []time.Duration
		for range 3 {
			b.is(b.process(b.skipWait(paid)), api.StatusSucceeded, api.CodeRefundPending)
			pauses = append(pauses, b.nextTry(paid))
		}
		testenv.Equal(t, pauses, []time.Duration{time.Hour, 24 * time.Hour, 24 * time.Hour})

		_, err := b.Erase(b.ctx, b.admin, paid.ID)
		b.refused(err, api.ProblemInvalidRequest, "still pending")
		erased, err := b.EraseBefore(b.ctx, b.admin, time.Now().Add(time.Hour))
		testenv.Must(t, err)
		testenv.Equal(t, erased, 0)

		b.stripe.Settle(paid.Reference, "succeeded")
		confirmed := b.is(b.process(b.skipWait(paid)), api.StatusSucceeded)
		testenv.Equal(t, []any{confirmed.Reference, confirmed.FinishedAt}, []any{paid.Reference, paid.FinishedAt})
		testenv.Contains(t, string(confirmed.Output), `"status":"succeeded"`)

		b.stripe.Settle(failed.Reference, "failed")
		told := describe.Message(b.is(b.process(b.skipWait(failed)), api.StatusFailed, api.CodeReconciled))
		testenv.Contains(t, told, "has not been paid", failed.Reference)
		testenv.True(t, describe.FellThrough(b.reload(failed)))
		testenv.Equal(t, b.inbox(b.rex, inbox.TabAttention), ids(failed))
		b.paid("ch_a", 500)
		b.rowsAgreeWithTheLog()

		// Even one that has succeeded can fail.
		b.stripe.Settle(paid.Reference, "failed")
		b.is(b.process(b.skipWait(paid)), api.StatusFailed, api.CodeReconciled)
		b.rowsAgreeWithTheLog()
	}))
}

func TestARefundThatIsStillPendingAfterThirtyDaysNeedsAttention(t *testing.T) {
	each(t, withBilling(func(t *testing.T, b billing) {
		b.stripe.Next(stripetest.Pending)
		pending, paid := b.ask(`{"charge": "ch_a", "amount": 5}`), b.ask(`{"charge": "ch_a", "amount": 6}`)
		for _, a := range []*models.Action{pending, paid} {
			b.set(a, "finished_at", a.FinishedAt.Add(-30*24*time.Hour))
			b.secrets["STRIPE_KEY"] = "sk_test_revoked"
			testenv.NotEqual(t, b.process(b.skipWait(a)).DueAt, 0) // A look that fails is not the last.
			b.secrets["STRIPE_KEY"] = stripetest.Key
			testenv.Equal(t, b.process(b.skipWait(a)).DueAt, 0)
		}
		testenv.Equal(t, b.inbox(b.rex, inbox.TabAttention), ids(pending))
	}))
}

func TestAnApprovedRefundOutlastsStripesLockTimeout(t *testing.T) {
	onSQLite(t, withBilling(func(t *testing.T, b billing) {
		b.stripe.Next(stripetest.LockTimeout)
		a := b.is(b.process(b.approve(b.ask(`{"charge": "ch_a", "amount": 100}`), b.sam)), api.StatusApproved)
		testenv.Contains(t, describe.Message(a), "lock_timeout")
		b.is(b.process(b.skipWait(a)), api.StatusSucceeded)
		b.paid("ch_a", 10_000)
	}))
}

func TestARefundThatAPersonResolvedIsWatchedToo(t *testing.T) {
	each(t, withBilling(func(t *testing.T, b billing) {
		b.stripe.Next(stripetest.ErrorAfterRefund)
		a := b.is(b.resend(b.ask(`{"charge": "ch_a", "amount": 5}`)), api.StatusUnknown)
		testenv.Must(t, b.resolve(a, b.admin, api.StatusSucceeded))
		b.is(b.process(a), api.StatusSucceeded)
		b.rowsAgreeWithTheLog()
		b.stripe.Settle("re_1", "failed")
		b.is(b.process(b.skipWait(a)), api.StatusFailed, api.CodeReconciled)
		b.rowsAgreeWithTheLog()
	}))
}

func TestARefundThatFailsAfterARestoreInvitesNoRetry(t *testing.T) {
	each(t, withBilling(func(t *testing.T, b billing) {
		a := b.ask(`{"charge": "ch_a", "amount": 5}`)
		b.quarantine()
		testenv.Equal(t, describe.Message(b.reload(a)), describe.Message(a))
		b.stripe.Settle(a.Reference, "failed")
		told := describe.Message(b.is(b.process(b.skipWait(a)), api.StatusFailed, api.CodeReconciled))
		testenv.Contains(t, told, "may have been made again", "Do not submit it again until a person has checked")
		b.rowsAgreeWithTheLog()
	}))
}
