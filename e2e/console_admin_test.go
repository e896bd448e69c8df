package e2e

import (
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/client"
	"github.com/twokey/twokey/internal/testenv"
)

// shownOnce returns the secret on the page, and checks that a reload neither shows it again nor makes another.
func (p *tab) shownOnce(receipt string) string {
	p.t.Helper()
	p.sees("#receipt", receipt)
	secret := evaluate[string](p, element("#secret")+".innerText")
	p.do(chromedp.Reload())
	p.until(element("#receipt, #fault") + " === null")
	return secret
}

// confirm presses a button that asks first, and says yes.
func (p *tab) confirm(id string) {
	p.t.Helper()
	p.click("#open-" + id)
	p.click("#" + id + " button:not([type])")
}

func TestAnAdminsDay(t *testing.T) {
	t.Parallel()
	browser, r := openChromium(t), embedded(t).start()
	admin := browser.newTab()
	admin.disableScripts()
	admin.signIn(r.server.URL+"/admin", r.addPerson("admin", "--role", "admin"))
	admin.sees("#gaps", "There is no active reviewer")

	admin.click(`.tabs a[href="/admin/people"]`)
	admin.fill("#invite [name=email]", "nora@example.com")
	admin.fill("#invite [name=groups]", "support!")
	admin.press("\r")
	admin.sees("#fault", "not a valid group")
	admin.fill("#invite [name=groups]", "support")
	admin.press("\r")
	nora := browser.newTab()
	nora.open(admin.shownOnce("Send this link to nora@example.com"))
	admin.sees("#gaps", "It needs 1 more reviewer in finance.")
	nora.fill("[name=password]", password)
	nora.press("\r")
	nora.live()

	admin.click(`.tabs a[href="/admin/agents"]`)
	admin.fill("#create-agent [name=name]", "night-bot")
	admin.press("\r")
	r.agent = client.New(r.server.URL, admin.shownOnce("the key of night-bot"))
	action := r.propose(refund("refund_order", r.newOrder(), 200))
	nora.choose(action.ID)
	nora.click("#approve")
	nora.sees("#card-header", "Succeeded")
	r.paid(20000)

	replaceKey := func(key string) {
		t.Helper()
		_, err := r.agent.Get(t.Context(), action.ID)
		testenv.Equal(t, api.ProblemCodeOf(err), api.ProblemUnauthenticated)
		r.agent = client.New(r.server.URL, key)
	}
	admin.confirm("rotate-night-bot")
	replaceKey(admin.shownOnce("the new key of night-bot"))

	admin.click(`.tabs a[href="/admin"]`)
	admin.click("#open-pause")
	admin.fill("#pause [name=reason]", "The bank is <b>down</b>.")
	admin.click("#pause .danger")
	admin.sees("#receipt", "Paused")
	denied := r.propose(refund("refund_order", r.newOrder(), 10))
	testenv.Equal(t, denied.Code, api.CodePaused)
	testenv.Contains(t, denied.Message, "The bank is <b>down</b>.")
	admin.confirm("resume-0")
	admin.sees("main", "Nothing is paused.")
	testenv.Equal(t, r.propose(refund("refund_order", r.newOrder(), 11)).Status, api.StatusSucceeded)

	action = r.propose(refund("refund_order", r.newOrder(), 300))
	nora.open(action.ReviewURL)
	admin.click(`.tabs a[href="/admin/agents"]`)
	admin.confirm("revoke-night-bot")
	admin.sees("#agents", "Revoked")
	nora.sees("#card-header", "Denied")

	// The command line restores and revokes too.
	replaceKey(r.twokey("agent", "rotate", "night-bot"))
	testenv.Contains(t, r.finished(action.ID).Message, "The agent was revoked.")
	r.twokey("agent", "revoke", "night-bot")
	replaceKey("")

	nora.open(r.server.URL + "/account")
	nora.fill("[name=current]", password)
	nora.fill("[name=password]", "another horse entirely")
	nora.press("\r")
	nora.sees("main", "Changed your password")
	admin.click(`.tabs a[href="/admin/people"]`)
	admin.click(`[aria-label="Manage nora@example.com"]`)
	admin.confirm("reset")
	testenv.Contains(t, admin.shownOnce("Send this link"), "/invitations/")
	nora.sees("h1", "Sign in")

	r.paid(20000, 1100)
	r.twokey("audit", "verify")
	testenv.Lacks(t, r.Output(), "twk_agent_")
}
