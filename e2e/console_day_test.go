package e2e

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/testenv"
)

func TestAReviewersDay(t *testing.T) {
	c, actions := openConsole(t, 2000, 420, 203)
	p, large, edited, refused := c.page, actions[0], actions[1], actions[2]

	// Approve, and think better of it.
	p.sees("#card-labelled", "delivered")
	p.click("#approve")
	p.sees(`[data-count=waiting]`, "1")
	p.click("#open-withdraw")
	p.click("#withdraw-sheet .danger")
	p.sees(`[data-count=waiting]`, "0")
	testenv.Equal(t, c.vote(c.colleague, large, api.Approve).Status, api.StatusPending)

	// Find a request, slip while editing it, put that right, and approve.
	p.press("/420\r")
	p.sees(card(edited.ID), "$420.00")
	p.live()
	testenv.Equal(t, p.openRows(), []string{edited.ID})
	p.press("e")
	p.fill(`[name="amount.amount"]`, "30000")
	p.pressWith(ctrlKey, '\r')
	p.sees("#edit-sheet:popover-open", "That much is not left.")
	p.fill(`[name="amount.amount"]`, "300")
	p.pressWith(ctrlKey, '\r')
	p.sees("#card-notices", "down $120.00 from what the agent asked")
	p.click("#approve")
	p.sees("#why-not", "You edited this")
	c.paid()
	c.vote(c.colleague, c.await(edited.ID, func(a *api.Action) bool { return a.Revision == 2 }), api.Approve)
	p.sees("#card-notices", "reference is re_1")
	testenv.Contains(t, c.finished(edited.ID).Message, "amount is 300, not 420")

	// Reject with one of the tool's reasons.
	p.open(refused.ReviewURL)
	p.click("#open-reject")
	p.click("#reject-presets input")
	p.click("#reject-sheet [data-decides]")
	testenv.Contains(t, c.finished(refused.ID).Message, "The goods have not come back.")

	// The shop pays, and its answer is lost.
	c.intercept.Store(new(interceptor(func(w http.ResponseWriter, r *http.Request, shop http.Handler) {
		shop.ServeHTTP(httptest.NewRecorder(), r)
		w.WriteHeader(http.StatusBadGateway)
	})))
	unknown := c.propose(refund("refund_once", c.newOrder(), 50))
	p.sees("[data-count=attention]", "1")
	p.click(`nav a[href="/?tab=attention"]`)
	p.sees(card(unknown.ID), "The outcome is unknown")
	p.click("#open-resolve")
	p.click("[name=outcome][value=succeeded]")
	p.fill("#resolve-sheet textarea", "It is re_2 in the shop")
	p.click("#resolve-sheet .primary")
	p.sees("[data-count=attention]", "0")
	testenv.Contains(t, c.finished(unknown.ID).Message, "support@example.com found that it had succeeded: It is re_2 in the shop.")
	c.paid(30000, 5000)
}
