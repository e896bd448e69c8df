package e2e

import (
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/webauthn"
	"github.com/chromedp/chromedp"
	"github.com/go-json-experiment/json"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/app"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/client"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/notify/notifytest"
)

// authenticator is Chromium's own stand-in for a device that holds passkeys.
type authenticator struct {
	*tab
	id webauthn.AuthenticatorID
}

func (p *tab) plugInAuthenticator() authenticator {
	p.t.Helper()
	_, err := chromedp.Call(p.ctx, webauthn.Enable, webauthn.EnableParams{})
	testenv.Must(p.t, err)
	added, err := chromedp.Call(p.ctx, webauthn.AddVirtualAuthenticator, webauthn.AddVirtualAuthenticatorParams{
		Options: &webauthn.VirtualAuthenticatorOptions{
			Protocol: webauthn.AuthenticatorProtocolCtap2, Transport: webauthn.AuthenticatorTransportInternal,
			HasResidentKey: true, HasUserVerification: true, IsUserVerified: true, AutomaticPresenceSimulation: true,
		},
	})
	testenv.Must(p.t, err)
	return authenticator{p, added.AuthenticatorID}
}

func (p *tab) addPasskey(baseURL string) {
	p.t.Helper()
	p.open(baseURL + "/account")
	p.fill("[name=passkey_label]", "Work laptop")
	p.click("#add-passkey button")
	p.sees("#receipt", "Added the passkey")
}

func (p *tab) signInWithPasskey(address string) {
	p.t.Helper()
	p.open(address)
	p.click("#passkey-sign-in button")
}

// startOnLocalhost is start under a host name, since there are no passkeys at an IP address.
func (r *rig) startOnLocalhost() *rig {
	r.t.Helper()
	r.server = r.startServer("--listen", "localhost:0")
	r.addAgent()
	return r
}

func TestAPasskeyIsAddedSignsInOutlivesAMoveAndANewSecretAndIsRemoved(t *testing.T) {
	t.Parallel()
	axe, browser, postgres, r := axeSource(t), openChromium(t), testenv.PostgresURL(t), embedded(t)
	mail := notifytest.NewMailServer(t, "starttls")
	r.Env = append(r.Env, "SMTP_PASSWORD="+notifytest.Password)
	r.writePolicy(r.policyText() + "notifications: {channels: {mail: " + mail.Channel() + "}, routes: [{channel: mail, to: [ops@example.com]}]}\n")
	email := r.startOnLocalhost().addReviewer("ana", "support")
	p := browser.signIn(r.server.URL, email)
	p.plugInAuthenticator()
	p.addPasskey(r.server.URL)
	letter := awaitOne(t, "the alert", mail.Take)
	testenv.Equal(t, letter.To, []string{email})
	testenv.Contains(t, letter.Text, "A passkey was added to your account")
	p.audit(axe)
	p.fill("[name=passkey_label]", "The same laptop")
	p.click("#add-passkey button")
	p.sees("#passkey-fault", "already holds one of your passkeys")
	p.click("#account")
	p.click("#account-menu button")
	p.sees("h1", "Sign in")
	p.audit(axe)

	testenv.Must(t, r.server.Stop())
	r.twokey("secret", "rotate")
	r.twokey("migrate", "--to", postgres)
	r.Env = append(r.Env, "TWOKEY_DATABASE_URL="+postgres, "TWOKEY_SECRET="+strings.TrimSpace(r.readFile("twokey-data/secret")))
	r.startServer("--listen", strings.TrimPrefix(r.server.URL, "http://"))
	p.signInWithPasskey(r.server.URL + "/account")
	p.sees("#passkeys", "Work laptop")
	p.sees("#new-passkey", "A passkey was added to your account")
	p.audit(axe)

	p.click("#open-remove-passkey-0")
	p.click("#remove-passkey-0 .danger")
	p.sees("h1", "Sign in")
	p.click("#passkey-sign-in button")
	p.sees("[role=alert]", "not on any account")
	testenv.Contains(t, r.twokey("audit", "verify"), "The audit log verifies")
}

const signedRule = "  - {name: signed, tools: [refund_order], decision: ask, passkey: true}\n"

// signatureFor has the authenticator sign what the open card asks for, and sends nothing.
func (p *tab) signatureFor(action *api.Action) string {
	p.t.Helper()
	p.open(action.ReviewURL)
	p.sees(card(action.ID)+" #approve", "with a passkey")
	return evaluate[string](p, `navigator.credentials.get({publicKey: PublicKeyCredential.parseRequestOptionsFromJSON(
		JSON.parse(document.querySelector("#approve-form [data-passkey-options]").dataset.passkeyOptions))}).then(JSON.stringify)`)
}

// refusedWith posts an approval past the page's script, and expects 403 with the reason.
func (p *tab) refusedWith(action *api.Action, signature, reason string) {
	p.t.Helper()
	form := url.Values{"vote": {"approve"}, "review_digest": {action.ReviewDigest}, "passkey": {signature}}
	answer := evaluate[string](p, fmt.Sprintf(`fetch("/actions/%s/votes", {method: "POST", body: new URLSearchParams(%q)})
		.then(async (response) => "status " + response.status + await response.text())`, action.ID, form.Encode()))
	testenv.Contains(p.t, answer, "status 403", reason)
}

func TestAPasskeySignsOneRevisionOfOneActionAndThatVerifiesOffline(t *testing.T) {
	t.Parallel()
	axe, browser, r := axeSource(t), openChromium(t), embedded(t)
	r.Env = append(r.Env, "TWOKEY_SECRET="+testenv.Secret)
	r.writePolicy(r.policyText() + signedRule)
	email := r.startOnLocalhost().addReviewer("ana", "support")
	older := r.propose(refund("refund_order", r.newOrder(), 300))
	p := browser.signIn(r.server.URL, email)
	p.sees(card(older.ID)+" #why-not", "You have none")
	device := p.plugInAuthenticator()
	p.addPasskey(r.server.URL)
	fingerprint := evaluate[string](p, element("#passkeys code")+".innerText")
	p.open(older.ReviewURL)
	p.sees("#why-not", "newer than the action")
	testenv.True(t, p.has("#approve:disabled") && p.has("#open-reject:enabled"))

	action, other := r.propose(refund("refund_order", r.newOrder(), 500)), r.propose(refund("refund_order", r.newOrder(), 600))
	_, err := r.clientOf(email).Vote(t.Context(), action.ID, api.Ballot{Vote: api.Approve, ReviewDigest: action.ReviewDigest})
	testenv.Equal(t, api.ProblemCodeOf(err), api.ProblemPasskeyRequired)
	p.refusedWith(action, "", "without its signature")
	signature := p.signatureFor(other)
	p.refusedWith(older, signature, "newer than the action")
	p.refusedWith(action, signature, "made for something else")
	_, err = r.tokenReviewer("finance").Edit(t.Context(), other.ID, api.Edit{ReviewDigest: other.ReviewDigest, Arguments: []byte(`{"amount": 700}`)})
	testenv.Must(t, err)
	other = r.await(other.ID, func(a *api.Action) bool { return a.Status == api.StatusPending })
	p.refusedWith(other, signature, "made for something else")

	// A device that says it has not checked who is there is refused by the server, and one that cannot check by the browser.
	skipVerification := func(skip bool) {
		_, err := chromedp.Call(p.ctx, webauthn.SetResponseOverrideBits, webauthn.SetResponseOverrideBitsParams{AuthenticatorID: device.id, IsBadUV: &skip})
		testenv.Must(t, err)
	}
	recognize := func(known bool) {
		_, err := chromedp.Call(p.ctx, webauthn.SetUserVerified, webauthn.SetUserVerifiedParams{AuthenticatorID: device.id, IsUserVerified: known})
		testenv.Must(t, err)
	}
	skipVerification(true)
	p.open(action.ReviewURL)
	p.live()
	p.audit(axe)
	p.click("#approve")
	p.sees("#refusal", "did not check who you are")
	skipVerification(false)
	recognize(false)
	p.click("#approve")
	p.sees("#refusal", "No passkey was used")
	recognize(true)
	r.paid()
	p.click("#approve")
	testenv.Equal(t, r.finished(action.ID).Status, api.StatusSucceeded)

	// Typing decides nothing here either, and the sheet's approval is signed too.
	p.open(other.ReviewURL)
	p.live()
	p.press("a")
	p.sees("#approve-sheet", "with a passkey")
	p.press("fine \r\r")
	testenv.Equal(t, r.current(other.ID).Status, api.StatusPending)
	p.pressWith(ctrlKey, '\r')
	testenv.Equal(t, r.finished(other.ID).Status, api.StatusSucceeded)
	r.paid(50000, 70000)
	p.open(action.ReviewURL + "/evidence")
	p.sees(".signature", fingerprint)
	p.audit(axe)

	key := r.twokey("audit", "key")
	r.twokey("audit", "export", "--output", "true.jsonl")
	for _, args := range [][]string{{"audit", "verify"}, {"audit", "verify", "true.jsonl", "--key", key}} {
		testenv.Contains(t, r.twokey(args...), "Every signed approval verifies", fingerprint+"  "+email, "signed 2")
	}
	r.copySignedVote(action.ID, older)
	r.twokey("audit", "export", "--output", "forged.jsonl")
	r.runProgram("twokey", "audit", "verify").refuses(t, "signature does not verify")
	r.runProgram("twokey", "audit", "verify", "forged.jsonl", "--key", key).refuses(t, "signature does not verify")
}

// copySignedVote uses the secret to log one action's signed approval as another's.
func (r *rig) copySignedVote(from string, to *api.Action) {
	ctx := r.t.Context()
	core, err := app.Open(ctx, app.Settings{DataDir: filepath.Join(r.Dir, "twokey-data"), Secret: testenv.Secret}, testenv.Logger(r.t))
	testenv.Must(r.t, err)
	var forged audit.Entry
	testenv.Must(r.t, core.Audit.Walk(core.DB.Read(ctx), []string{from}, func(record audit.Record) error {
		if record.Details.Signature != nil {
			record.Details.ReviewDigest = to.ReviewDigest
			forged = audit.Entry{Type: audit.VoteCast, Actor: record.Actor, ActionID: to.ID, Details: record.Details}
		}
		return nil
	}))
	testenv.Must(r.t, errors.Join(core.DB.Write(ctx, func(tx *models.Tx) error { return core.Audit.Append(tx, forged) }), core.Close()))
}

func TestTheDemoShowsARefundThatTwoPasskeysSign(t *testing.T) {
	t.Parallel()
	p, r := openChromium(t).newTab(), embedded(t)
	r.server = r.startServer("--demo")
	line := printedBy(t, r.server.Output(), `add a passkey .*\n\s*(curl .*)`)
	r.agent = client.New(r.server.URL, printedBy(t, line, `Bearer ([^']+)`))
	var submission api.Submission
	testenv.Must(t, json.Unmarshal([]byte(printedBy(t, line, `-d '(.*)'`)), &submission))
	p.plugInAuthenticator()
	actAs := func(email string) {
		p.open(r.server.URL + "/signin")
		p.click(fmt.Sprintf("button[value=%q]", email))
		p.sees(".account", email)
	}
	reviewers := []string{"support@example.com", "finance@example.com"}
	for _, email := range reviewers {
		actAs(email)
		p.addPasskey(r.server.URL)
	}
	action := r.propose(submission)
	for _, email := range reviewers {
		actAs(email)
		p.open(action.ReviewURL)
		p.click("#approve")
		p.until(element("#card") + `.textContent.includes("` + email + ` approved, with a passkey")`)
	}
	testenv.Equal(t, r.finished(action.ID).Status, api.StatusSucceeded)
}

func TestThePolicyCommandsKnowOfPasskeys(t *testing.T) {
	t.Parallel()
	r := embedded(t)
	r.writePolicy(r.policyText() + signedRule)
	const arguments, order = `{"order_id": "1", "amount": 5}`, `{"order_id": "1", "status": "delivered", "currency": "USD", "total": 50, "refunded": 0}`
	testenv.Contains(t, r.twokey("policy", "explain", "--profile", "support", "--tool", "refund_order", "--arguments="+arguments, "--target", "order="+order),
		"Passkey: every approval is signed")
	const table = "cases: [{name: a, profile: support, tool: refund_order, arguments: " + arguments + ", targets: {order: " + order + "}, expect: {decision: ask, passkey: %t}}]"
	r.put("twokey.test.yaml", fmt.Sprintf(table, true))
	r.twokey("policy", "test")
	r.put("twokey.test.yaml", fmt.Sprintf(table, false))
	r.runPolicy("test").prints(t, 1, `(?s).*passkey: got true, want false.*`)
}
