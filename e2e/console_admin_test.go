package e2e

import (
	"fmt"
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

func (p *tab) choosePassword(text string) {
	p.t.Helper()
	p.fill("[name=password]", text)
	p.fill("[name=password_again]", text)
}

// seconds approves the request that another tab has just made, and then has that tab look again.
func (p *tab) seconds(asker *tab) {
	p.t.Helper()
	asker.sees("#receipt", "nothing has changed yet")
	p.open(evaluate[string](asker, element("#requests a")+".href"))
	p.live()
	p.click("#approve")
	p.sees("#card-header", "Succeeded")
	asker.do(chromedp.Reload())
}

func TestASecondAdminApprovesAnInvitation(t *testing.T) {
	t.Parallel()
	axe, browser, r := axeSource(t), openChromium(t), embedded(t).start()
	ann, ben := browser.newTab(), browser.newTab()
	ann.signIn(r.server.URL+"/admin/people", r.addPerson("ann", "--role", "admin"))
	ben.signIn(r.server.URL+"/?tab=mine", r.addPerson("ben", "--role", "admin"))
	ben.live()

	ann.fill("#invite [name=email]", "nora@example.com")
	ann.click("#invite [value=reviewer]")
	ann.fill("#invite [name=groups]", "finance")
	ann.press("\r")
	ann.sees("#receipt", "Waiting for 1 approval, from another admin.")
	ann.audit(axe)
	testenv.Lacks(t, r.twokey("user", "list"), "nora")
	id := evaluate[string](ann, element("[data-request]")+".dataset.request")
	ann.click("#requests a")
	ann.live()
	ann.sees("#why-not", "You asked for this")

	ben.choose(id)
	ben.sees("#card-header", "Invite nora@example.com with the role reviewer and the group finance")
	ben.sees("#card-header", "the link will be shown to ann@example.com")
	ben.audit(axe)
	ben.click("#approve")
	ben.sees("#card-header", "Succeeded")
	testenv.False(t, ben.has("[data-collects]"))

	ann.sees("#card-decision", "Collect the link")
	ann.audit(axe)
	ann.click("[data-collects]")
	link := ann.shownOnce("Send this link to nora@example.com")
	nora := browser.newTab()
	nora.open(link)
	nora.choosePassword(password)
	nora.press("\r")
	nora.live()

	ann.open(r.server.URL + "/admin/people")
	ann.sees("#people", "Unconfirmed")
	confirmation := evaluate[string](ann, element("[data-request]")+".dataset.request")
	ann.click(`[aria-label="Manage nora@example.com"]`)
	ann.sees("#confirm", "ann@example.com saw their link")
	ann.audit(axe)
	ben.choose(confirmation)
	ben.sees("#card-header", "Confirm that nora@example.com chose their own password")
	ben.click("#approve")
	ben.sees("#card-header", "Succeeded")
	testenv.Lacks(t, r.twokey("user", "list"), "unconfirmed")

	r.twokey("user", "change", "nora@example.com", "--role", "reviewer", "--group", "support")
	ben.open(r.server.URL + "/admin")
	ben.sees("#alerts", "The command line changed the roles and groups of nora@example.com (roles: reviewer; groups: support)")
	ben.audit(axe)
	r.twokey("audit", "verify")
	testenv.Lacks(t, r.Output(), link)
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
	admin.click("#invite [value=reviewer]")
	admin.fill("#invite [name=groups]", "support!")
	admin.press("\r")
	admin.sees("#fault", "not a valid group")
	admin.fill("#invite [name=groups]", "support")
	admin.press("\r")
	nora := browser.newTab()
	nora.open(admin.shownOnce("Send this link to nora@example.com"))
	admin.sees("#gaps", "It needs 1 more reviewer in finance.")
	nora.choosePassword(password)
	nora.press("\r")
	nora.live()

	admin.click(`.tabs a[href="/admin/agents"]`)
	admin.fill("#create-agent [name=name]", "night-bot")
	admin.press("\r")
	// Set-up is over, and with no other admin it falls to Nora.
	nora.seconds(admin)
	admin.click("[data-collects]")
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
	nora.choosePassword("another horse entirely")
	nora.press("\r")
	nora.sees("main", "Changed your password")
	admin.click(`.tabs a[href="/admin/people"]`)
	admin.click(`[aria-label="Manage nora@example.com"]`)
	admin.confirm("reset")
	admin.sees("#fault", "twokey user reset nora@example.com")
	auditor := browser.newTab()
	auditor.signIn(r.server.URL, r.addPerson("auditor", "--role", "auditor"))
	admin.confirm("reset")
	auditor.seconds(admin)
	admin.click("[data-collects]")
	testenv.Contains(t, admin.shownOnce("Send this link"), "/invitations/")
	nora.sees("h1", "Sign in")

	r.paid(20000, 1100)
	r.twokey("audit", "verify")
	testenv.Lacks(t, r.Output(), "twk_agent_")
}

func TestAFirstAdminIsLedThroughAndADoubleClickLosesNothing(t *testing.T) {
	t.Parallel()
	axe, p, r := axeSource(t), openChromium(t).newTab(), embedded(t)
	r.server = r.startServer()
	// Both requests reach the server, and the browser shows the answer to the second.
	twice := func(form string) {
		t.Helper()
		evaluate[bool](p, fmt.Sprintf(`{
			const form = %s;
			fetch(form.action, {method: "POST", body: new URLSearchParams(new FormData(form)), redirect: "manual", keepalive: true}).catch(() => {});
			true;
		}`, element(form)))
		p.click(form + " .primary")
	}
	p.open(r.server.URL)
	p.sees("#no-accounts", "twokey user add")
	p.audit(axe)
	p.open(printedBy(t, r.server.Output(), `(http\S+/setup/\S+)`))
	p.fill("[name=email]", "first@example.com")
	p.choosePassword(password)
	p.click("[data-shows-passwords]")
	p.until(`!document.querySelector("[type=password]")`)
	twice("form")
	p.sees("#step-reviewers", "There is no reviewer")
	p.audit(axe)

	p.click("#step-agent a")
	p.fill("#create-agent [name=name]", "night-bot")
	p.fill("#create-agent [name=owner]", "frist@example.com")
	twice("#create-agent")
	p.sees("#warning", "No account has the address frist@example.com")
	p.audit(axe)
	r.agent = client.New(r.server.URL, p.shownOnce("the key of night-bot"))
	p.click(`[aria-label="Edit night-bot"]`)
	p.fill("[name=owner]", "first@example.com")
	p.audit(axe)
	p.press("\r")
	p.sees("#agents", "Owned by first@example.com")

	r.propose(refund("refund_order", r.newOrder(), 200))
	p.open(r.server.URL + "/admin")
	p.sees("#step-action", "Done")
	p.sees("#step-reviewers", "To do")
	p.audit(axe)

	p.open(r.server.URL + "/download?file=/history/export")
	p.sees("#download", "Download the export")
	p.audit(axe)
}
