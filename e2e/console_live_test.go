package e2e

import (
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/testenv"
)

func TestWhateverAPageThatSaysLiveShowsIsLive(t *testing.T) {
	c, actions := openConsole(t, 201, 202)
	p, admin := c.page, openChromium(t).signIn(c.server.URL, c.addPerson("admin", "--role", "admin"))

	c.vote(c.colleague, actions[1], api.Reject)
	p.sees(row(actions[1].ID), "Rejected")
	c.twokey("erase", actions[1].ID)
	p.sees(row(actions[1].ID), "refund_order")

	step := refund("refund_order", c.newOrder(), 203)
	step.Run = "ticket-7"
	first := c.propose(step)
	admin.open(c.server.URL + "/runs/" + first.RunID)
	admin.live()
	admin.click("#open-stop")
	admin.press("Half typed")
	step.Arguments = refund("refund_order", c.newOrder(), 204).Arguments
	c.propose(step)
	c.vote(c.colleague, first, api.Reject)
	admin.sees("#steps", "$204.00")
	admin.sees("#step-"+first.ID, "Rejected")
	testenv.Equal(t, admin.value("#stop-sheet:popover-open textarea"), "Half typed")

	// A page whose content stands still does not claim otherwise. What frames it still follows.
	admin.open(c.server.URL + "/admin")
	admin.sees("#live", "As of ")
	admin.click("#open-pause")
	admin.fill("#pause [name=reason]", "Fraud alert")
	admin.click("#pause .danger")
	p.sees("#pauses", "Fraud alert")
	admin.confirm("resume-0")
	p.until(element("#pauses") + ".hidden")
}

func TestPagesGoByTheBrowsersZone(t *testing.T) {
	c, _ := openConsole(t, 201)
	p := c.page
	_, err := chromedp.Call(p.ctx, emulation.SetTimezoneOverride, emulation.SetTimezoneOverrideParams{TimezoneID: "America/St_Johns"})
	testenv.Must(t, err)
	// The first page learns it from the script, and the second from the server.
	for range 2 {
		p.open(c.network.URL)
		p.sees("#zone", "America/St_Johns")
		testenv.Equal(t, evaluate[string](p, element("nav [data-zoned]")+".search"), "?tz=America%2FSt_Johns")
	}
	p.disableScripts()
	p.open(c.network.URL)
	p.until(`/ N[SD]T$/.test(` + element(".timeline time") + `.textContent)`)
}

func TestTheFirstStepsOfAnEmptyInboxAreLive(t *testing.T) {
	t.Parallel()
	r := embedded(t)
	r.server = r.startServer()
	p := openChromium(t).signIn(r.server.URL, r.addPerson("admin", "--role", "admin"))
	p.sees("#step-agent", "To do")
	r.addAgent()
	p.sees("#step-agent", "Done")
	r.addReviewer("support", "support")
	r.propose(refund("refund_order", "#404", 5))
	p.sees("#step-action", "The last action has not got through. Denied.")
	r.propose(refund("refund_order", r.newOrder(), 5))
	p.sees("#no-rows", "Nothing is waiting")
}

func TestAReviewerWhoLosesTheirGroupIsLeftNoLiveButtons(t *testing.T) {
	c, actions := openConsole(t, 2000, 2001)
	p, admin := c.page, openChromium(t).signIn(c.server.URL, c.addPerson("admin", "--role", "admin"))
	second := openChromium(t).signIn(c.server.URL, c.addPerson("second", "--role", "admin"))
	admin.open(c.server.URL + "/admin/people")
	admin.click(`[aria-label="Manage support@example.com"]`)
	admin.fill("[name=groups]", "helpdesk")
	admin.click("#access .primary")
	admin.sees("#warning", "No rule in the policy names helpdesk.")
	second.open(c.server.URL + "/?tab=mine")
	second.sees("#card", "helpdesk")
	second.click("#approve")
	p.sees(row(actions[1].ID)+".settled", "No longer yours to see")
	p.sees("#refusal", "may no longer see")
	p.until(element("#approve") + ".disabled")
}
