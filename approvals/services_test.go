package approvals_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/describe"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/policy/calls"
)

// viaService sends refunds and their targets to the shop as a service with the given keys.
func viaService(keys string) []edit {
	return []edit{
		{"\ntools:\n", "\nservices: {shop: {url: SHOP/, " + keys + "}}\ntools:\n"},
		{"    repeatable: true\n", "    repeatable: true\n    service: shop\n"},
		{`"SHOP/orders/{{ args.order }}`, `"/orders/{{ args.order }}`},
		{`"SHOP/tools/refund/`, `"/tools/refund/`},
		{`      headers: {Authorization: "Bearer ${SHOP_TOKEN}"}` + "\n", ""},
	}
}

func TestAChangeOfAServicesAddressOrIdentityVoidsAnApprovalAndOneOfItsRateDoesNot(t *testing.T) {
	onSQLite(t, func(t *testing.T, w *world) {
		w.publish(usualRules, viaService("rate: 50/s")...)
		a := w.approved("a")
		w.publish(usualRules, viaService("rate: 99/s, check: /me")...)
		w.is(w.process(a), api.StatusSucceeded)

		for _, change := range []edit{
			{"url: SHOP/", "url: " + newShop(t).URL},
			{"url: SHOP/", "url: SHOP/, headers: {X-Tenant: b}"},
			{"url: SHOP/", `url: SHOP/, oauth2: {token_url: "` + issuer(t) + `", client_id: b, client_secret: "${SHOP_TOKEN}"}`},
		} {
			w.publish(usualRules, viaService("")...)
			a = w.approved("b")
			w.publish(usualRules, append(viaService(""), change)...)
			w.is(w.process(a), api.StatusPending, api.CodePolicyChanged)
			testenv.Must(t, w.cancel(a, w.bot))
		}
		w.shop.saw(1, 1)
	})
}

func issuer(t *testing.T) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "access_token=a-token") }))
	t.Cleanup(server.Close)
	return server.URL
}

func TestAnApprovalOutlastsAServiceWithNoRoom(t *testing.T) {
	onSQLite(t, func(t *testing.T, w *world) {
		// The first check leaves room for the last read, but not for the call too.
		w.publish(usualRules, viaService("rate: 2/h")...)
		a := w.approved("a")
		w.shop.locked(func() { w.shop.onRead = func() { t.Error("the target was read with no room for the call") } })
		a = w.is(w.process(a), api.StatusApproved)
		testenv.Contains(t, describe.Message(a), "the service shop has no room within its rate")
		w.shop.locked(func() { w.shop.onRead = nil })
		w.shop.sawNothing()

		w.publish(usualRules, viaService("rate: 3/h")...)
		w.is(w.process(w.skipWait(a)), api.StatusSucceeded)
	})
}

func TestTheLastCheckComesAfterAWaitForTheRateAndTheLeaseOutlastsIt(t *testing.T) {
	onSQLite(t, func(t *testing.T, w *world) {
		timing := frozen()
		timing.Lease = 150 * time.Millisecond
		w.worker = w.newWorker(timing)
		inForce := w.publish(usualRules, viaService("rate: 3/h")...)
		a := w.approved("a")
		_, release := w.worker.member.AwaitTurn(w.ctx, a, []calls.Need{{Service: inForce.Services()[0].Service, Call: 1}})

		wait := w.background(func() error { return w.Process(w.ctx, a.ID) })
		testenv.Eventually(t, "the lease is renewed past its own length", func() bool { return w.reload(a).BusyUntil > a.MovedAt.Add(3*timing.Lease) })
		w.shop.changeCard("a")
		release()
		testenv.Must(t, wait())
		w.is(a, api.StatusPending, api.CodeTargetChanged)
		w.shop.sawNothing()
	})
}

func TestEveryAttemptTellsTheBackendTheSameApproversAndKey(t *testing.T) {
	onSQLite(t, func(t *testing.T, w *world) {
		const added = "add_to_body: {by: approved_by, key: idempotency_key}"
		w.publish(usualRules+grantable, edit{"idempotent: false", "idempotent: true\n      " + added}, edit{`notify/"}`, `notify/", ` + added + "}"})
		a := w.approve(w.refund("a", large), w.sue)
		_, err := w.Withdraw(w.ctx, w.sue, a.ID)
		testenv.Must(t, err)
		w.shop.next(performAndAnswer(500, ""))
		w.is(w.process(w.approve(a, w.sam, w.fay)), api.StatusRunning)
		a = w.is(w.process(w.skipWait(a)), api.StatusSucceeded)
		w.is(w.refund("b", small), api.StatusSucceeded)
		w.process(w.granted("job", api.GrantTool))
		w.is(w.propose(note(1)), api.StatusSucceeded)

		sent := w.shop.saw(5, 4)
		testenv.Contains(t, sent[0].Body, `"by":["sam@example.com","fay@example.com"],"key":"`+a.IdempotencyKey()+`"`)
		testenv.Equal(t, sent[1], sent[0])
		testenv.Contains(t, sent[2].Body, `"by":[]`)
		testenv.Contains(t, sent[3].Body, `"by":["sam@example.com"]`)
		testenv.Contains(t, sent[4].Body, `"by":["sam@example.com"]`)
		w.rowsAgreeWithTheLog()
	})
}

func TestAnEmptyWatchListWatchesNothing(t *testing.T) {
	onSQLite(t, func(_ *testing.T, w *world) {
		w.publish(usualRules, edit{"watch: [card]\n", "watch: []\n"})
		a := w.approved("a")
		w.shop.changeCard("a")
		w.is(w.process(a), api.StatusSucceeded)
		w.rowsAgreeWithTheLog()
	})
}

func TestTwokeyAddsNoAdviceToThatOfAFailedCheck(t *testing.T) {
	inMemory(t, func(t *testing.T, w *simulation) {
		message := describe.Message(w.is(w.refund("a", 9000), api.StatusDenied, api.CodeRequirementFailed))
		testenv.True(t, strings.HasSuffix(message, "That is more than is left to refund. Nothing was executed."))
	})
}
