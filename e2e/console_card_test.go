package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/testenv"
)

func (p *tab) text(selector string) string {
	p.t.Helper()
	return evaluate[string](p, element(selector)+".innerText")
}

func (c console) editTo(action *api.Action, typed string) *api.Action {
	c.t.Helper()
	c.page.click("#open-edit")
	c.page.fill(`[name="amount.amount"]`, typed)
	c.page.pressWith(ctrlKey, '\r')
	edited := c.await(action.ID, func(a *api.Action) bool { return a.Revision > action.Revision && a.Status == api.StatusPending })
	c.page.until(fmt.Sprintf(`%s.dataset.digest === %q && !document.querySelector(":popover-open")`, element("#card"), edited.ReviewDigest))
	return edited
}

func TestTheCardTellsEditsAndChangesApart(t *testing.T) {
	c, _ := openConsole(t)
	p, order := c.page, c.newOrder()
	action := c.propose(refund("refund_order", order, 120))
	p.choose(action.ID)

	p.press("e0")
	p.pressWith(ctrlKey, '\r')
	p.sees("#edit-sheet .obstacle", "“amount” must be more than 0.")
	p.press("\x1ba")
	p.sees("#approve-sheet:popover-open", "Approve $120.00?")
	testenv.Lacks(t, p.text("#approve-sheet"), "must be more")
	p.press("\x1b")

	action = c.editTo(action, "$1,900")
	testenv.Must(t, c.shop.RefundAtCounter(order, 1000))
	action = c.editTo(action, "1850,00")
	p.sees("#edits", "The agent asked for $120.00")
	testenv.Contains(t, p.text("#edits"), "up $1,730.00 from what the agent asked", "made it $1,900.00", "made it $1,850.00")
	testenv.Lacks(t, p.text("#edits"), "order.refunded")
	testenv.Contains(t, p.text("#changes"), "not by the edit", "order.refunded\t0\t10")
	testenv.Lacks(t, p.text("#changes"), "1,850")

	// The rest is refunded elsewhere, and the last check denies it.
	p.click("#approve")
	p.sees("#why-not", "You have approved")
	testenv.Must(t, c.shop.RefundAtCounter(order, 400000))
	c.vote(c.colleague, action, api.Approve)
	p.sees("#card-notices", "That much is not left.")
	testenv.Contains(t, p.text("#failed-check"), "order.refunded\t10\t4010")
	testenv.Contains(t, p.text("#card-facts"), "refunded\n4010")
	p.open(action.ReviewURL + "/evidence")
	p.sees("#failed-check", "refunded\n4010")
}

func TestAFinishedCardNamesThoseWhoseApprovalsCounted(t *testing.T) {
	c, actions := openConsole(t, 2000)
	p, leaver := c.page, c.addReviewer("leaver", "support")
	c.vote(c.clientOf(leaver), actions[0], api.Approve)
	p.sees("#card-review", leaver)
	c.twokey("user", "disable", leaver)
	p.sees("#uncounted", leaver+" voter disabled or reset")
	p.click("#approve")
	p.click("#open-withdraw")
	c.vote(c.colleague, actions[0], api.Approve)
	c.finished(actions[0].ID)
	p.sees("#withdraw-sheet:popover-open", "It is too late to withdraw")
	p.press("\x1b")

	c.twokey("user", "enable", leaver)
	p.open(actions[0].ReviewURL)
	testenv.Contains(t, p.text(".seats"), "support@example.com", "colleague@example.com")
	testenv.Lacks(t, p.text(".seats"), leaver)
	p.sees("#uncounted", leaver+" voter disabled or reset")
	p.open(actions[0].ReviewURL + "/evidence")
	p.sees("#evidence-result", "Approved by\nsupport@example.com, colleague@example.com")
	p.sees("#revision-1", leaver+" approved Not counted: voter disabled")
}

func TestARejectionNeedsAReason(t *testing.T) {
	c, actions := openConsole(t, 200)
	c.page.press("r ")
	c.page.pressWith(ctrlKey, '\r')
	c.page.sees("#reject-sheet:popover-open", "Give a reason")
	testenv.Equal(t, c.await(actions[0].ID, func(*api.Action) bool { return true }).Status, api.StatusPending)
}

func TestAllThatADecisionNeedsIsInViewOnALaptop(t *testing.T) {
	c, _ := openConsole(t)
	p, asked := c.page, refund("refund_order", c.newOrder(), 1250.5)
	asked.Run, asked.OnBehalfOf, asked.Reason = "ticket-7", "olga@example.com", strings.Repeat("The desk arrived broken. ", 200)
	action := c.propose(asked)
	admin := openChromium(t).signIn(c.server.URL, c.addPerson("admin", "--role", "reviewer", "--role", "admin", "--group", "support"))
	for i, p := range []*tab{p, admin, admin} {
		p.do(chromedp.EmulateViewport(1280, 800))
		p.open(action.ReviewURL)
		if i == 2 {
			p.click("#approve")
			p.sees("#why-not", "You have approved")
		}
		testenv.Equal(t, evaluate[[]string](p, `{
			const bar = document.querySelector("#card-decision").getBoundingClientRect();
			const below = (selector) => document.querySelector(selector).getBoundingClientRect().bottom > bar.top;
			[...["#card-title", "#card-labelled", "#card-review", "#card-claims", "#card-facts .fields"].filter(below), ...(bar.height > 64 ? ["bar"] : [])];
		}`), []string{})
	}
	testenv.Lacks(t, p.text("#card-facts"), "POST ")
	p.click("#raw-request summary")
	p.sees("#card-facts", "POST ")
}

func TestALongArgumentPushesNothingOutOfView(t *testing.T) {
	c, _ := openConsole(t)
	p, asked := c.page, refund("refund_order", c.newOrder(), 1250.5)
	asked.Arguments = append([]byte(`{"a_note": "`+strings.Repeat(`Filler.\n`, 5000)+`",`), asked.Arguments[1:]...)
	p.do(chromedp.EmulateViewport(1280, 800))
	p.open(c.propose(asked).ReviewURL)
	fields := evaluate[[]string](p, `[...document.querySelector("#card-facts .fields").children].map((field) => field.firstElementChild.textContent)`)
	testenv.Equal(t, fields[len(fields)-1], "a_note")
	testenv.Equal(t, evaluate[bool](p, `document.querySelector("#card-facts .fields").offsetHeight < innerHeight / 2`), true)
}
