package e2e

import (
	"strings"
	"testing"

	"github.com/chromedp/cdproto/webauthn"
	"github.com/chromedp/chromedp"

	"github.com/twokey/twokey/internal/testenv"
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

func TestAPasskeyIsAddedSignsInOutlivesANewSecretAndIsRemoved(t *testing.T) {
	t.Parallel()
	axe, browser, r := axeSource(t), openChromium(t), embedded(t).startOnLocalhost()
	email := r.addReviewer("ana", "support")
	p := browser.signIn(r.server.URL, email)
	p.plugInAuthenticator()
	p.addPasskey(r.server.URL)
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
