package e2e

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/notify/notifytest"
)

func awaitOne[Item any](t *testing.T, what string, take func() []Item) Item {
	t.Helper()
	var items []Item
	testenv.Eventually(t, what+" arrives", func() bool { items = take(); return len(items) > 0 })
	testenv.Equal(t, len(items), 1)
	return items[0]
}

func TestAMailLeadsToTheCardAndTheAgentIsCalledBack(t *testing.T) {
	t.Parallel()
	browser, r := openChromium(t), embedded(t)
	mail, slack, hook := notifytest.NewMailServer(t, "starttls"), notifytest.NewReceiver(t), notifytest.NewReceiver(t)
	slack.Answer(http.StatusGone, "")
	r.Env = append(r.Env, "SMTP_PASSWORD="+notifytest.Password, "SLACK_URL="+slack.URL, "HOOK_SECRET="+notifytest.WebhookSecret)
	r.writePolicy(r.policyText() + fmt.Sprintf(`
notifications:
  channels:
    mail: %s
    team: {slack: {url: "${SLACK_URL}"}}
    bot: {webhook: {url: %q, secret: "${HOOK_SECRET}", agent: support-bot}}
  routes: [{channel: mail}, {channel: team}, {channel: bot, events: [finished]}]
`, mail.Channel(), hook.URL))
	r.start()
	email := r.addPerson("sam", "--role", "reviewer", "--role", "admin", "--group", "support")

	action := r.propose(refund("refund_order", r.newOrder(), 200))
	letter := awaitOne(t, "the request", mail.Take)
	testenv.Contains(t, letter.HTML, `href="`+action.ReviewURL+`"`)
	awaitOne(t, "the Slack message", slack.Take)
	sam := browser.newTab()
	sam.signIn(action.ReviewURL, email)
	testenv.Equal(t, r.current(action.ID).Status, api.StatusPending)
	r.paid()
	r.vote(r.clientOf(email), action, api.Approve)
	callback := awaitOne(t, "the webhook", hook.Take)
	testenv.True(t, callback.Verified)
	testenv.Contains(t, callback.Body, action.ID, `"status":"succeeded"`)
	r.paid(20000)

	sam.open(r.server.URL + "/admin")
	sam.sees("#gaps", "The last notification on team did not arrive")
	sam.click(`.tabs a[href="/admin/notifications"]`)
	sam.sees("#troubles", "410 Gone")
	sam.click(`[data-channel=mail] button`)
	testenv.Equal(t, awaitOne(t, "the test", mail.Take).Subject, "A test from Twokey")
	sam.until(element("[data-channel=mail]") + `?.innerText.includes("Never tested") === false`)
	testenv.Eventually(t, "the page has the result", func() bool {
		sam.open(r.server.URL + "/admin/notifications")
		return evaluate[bool](sam, `document.body.innerText.includes("Sent to `+email+`")`)
	})
	sam.audit(axeSource(t))
	testenv.Lacks(t, evaluate[string](sam, "document.documentElement.outerHTML")+r.Output(), notifytest.SecretPath, notifytest.Password, notifytest.WebhookSecret)
}

func TestAnInvitationThatASeparateWorkerMailsWorks(t *testing.T) {
	t.Parallel()
	browser, r, mail := openChromium(t), distributed(t), notifytest.NewMailServer(t, "starttls")
	r.writePolicy(r.policyText() + "notifications: {channels: {mail: " + mail.Channel() + "}, routes: [{channel: mail}]}\n")
	r.server = r.startServer()
	// Only the worker has the mail server's password.
	r.Env = append(r.Env, "SMTP_PASSWORD="+notifytest.Password, "TWOKEY_BASE_URL="+r.server.URL)
	r.startWorker()
	ann, ben := browser.newTab(), browser.newTab()
	annEmail, benEmail := r.addPerson("ann", "--role", "admin"), r.addPerson("ben", "--role", "admin")
	ann.signIn(r.server.URL+"/admin/people", annEmail)
	ben.signIn(r.server.URL, benEmail)
	ann.fill("#invite [name=email]", "nora@example.com")
	ann.click("#invite [value=reviewer]")
	ann.fill("#invite [name=groups]", "finance")
	ann.press("\r")
	ben.seconds(ann)

	letter := awaitOne(t, "the invitation", func() []notifytest.Mail {
		return slices.DeleteFunc(mail.Take(), func(m notifytest.Mail) bool { return m.To[0] != "nora@example.com" })
	})
	link := regexp.MustCompile(`http\S+/invitations/\w+`).FindString(letter.Text)
	testenv.Contains(t, link, r.server.URL)
	nora := browser.newTab()
	nora.open(link)
	nora.choosePassword(password)
	nora.press("\r")
	nora.live()
	testenv.Lacks(t, r.Output(), link)
}
