package e2e

import (
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/ssotest"
	"github.com/twokey/twokey/internal/testenv"
)

func TestSingleSignOnFromAReviewLinkToAnApprovalThatNeedsARecentSignIn(t *testing.T) {
	t.Parallel()
	axe, p, provider, r := axeSource(t), openChromium(t).newTab(), ssotest.New(t), embedded(t)
	r.writePolicy(r.policyText() + "  - {name: recent, tools: [refund_order], decision: ask, recent_sign_in: 10m}\n")
	r.Env = append(r.Env, "TWOKEY_PASSWORDS=off", "TWOKEY_OIDC_ISSUER="+provider.URL,
		"TWOKEY_OIDC_CLIENT_ID="+ssotest.ClientID, "TWOKEY_OIDC_CLIENT_SECRET="+ssotest.ClientSecret,
		"TWOKEY_OIDC_ROLES=Staff=reviewer, Staff=admin", "TWOKEY_OIDC_GROUPS=Support Team=support")
	provider.SetDown(true)
	action := r.start().propose(refund("refund_order", r.newOrder(), 500))

	p.open(action.ReviewURL)
	p.click("#sso")
	p.sees("[role=alert]", "no usable answer")
	p.audit(axe)
	provider.SetDown(false)
	p.click("#sso")
	p.fill("[name=subject]", "ana")
	p.press("\r")
	p.sees("[role=alert]", "no role")

	// The provider knows this browser now, and lets it through without asking.
	provider.Set("ana", ssotest.Claims{"groups": []string{"Staff", "Support Team"}})
	p.click("#sso")
	p.sees(card(action.ID)+" #why-not", "needs a sign-in within the last 10m")
	testenv.True(t, p.has("#approve:disabled") && p.has("#open-reject:enabled"))
	p.audit(axe)
	p.click("#sign-in-again")
	p.sees("h1", "Sign in again")
	p.click("#sso")
	p.fill("[name=subject]", "ana")
	p.press("\r")
	p.live()
	r.paid()
	p.click(card(action.ID) + " #approve")
	testenv.Equal(t, r.finished(action.ID).Status, api.StatusSucceeded)
	r.paid(50000)

	p.open(r.server.URL + "/account")
	p.sees("#sign-on", "no password to change")
	p.open(r.server.URL + "/admin/people")
	p.sees("#invite", "replaces a person’s roles and groups")
	p.click("#people a.button")
	p.sees("#person", "signs in through "+provider.URL)
	p.audit(axe)

	// The session ends while the page has no socket to be told through.
	p.sees("#live", "As of")
	testenv.Must(t, r.server.Stop())
	r.twokey("user", "unlink", "ana@example.com")
	r.startServer("--listen", r.server.URL[len("http://"):])
	p.sees("h1", "Sign in")
	testenv.Contains(t, r.twokey("audit", "verify"), "The audit log verifies")
	testenv.Lacks(t, r.Output(), "/setup/", ssotest.ClientSecret, ssotest.TokenPrefix, "eyJ")
}
