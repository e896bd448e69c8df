package e2e

import (
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/internal/throwaway"
)

func TestSingleSignOnFromAReviewLinkToAnApprovalThatNeedsARecentSignIn(t *testing.T) {
	t.Parallel()
	axe, p, r := axeSource(t), openChromium(t).newTab(), embedded(t)
	address, err := throwaway.FreeAddress(t.Context())
	testenv.Must(t, err)
	client := testenv.IssuerClient{ID: "twokey", Secret: "the-client-secret", RedirectURIs: []string{"http://" + address + "/signin/oidc/callback"}}
	// The claims are those of Microsoft Entra ID, before its admin has added any.
	ana := map[string]any{"tid": "tenant", "email": "ana@example.com"}
	provider := testenv.StartIssuer(t, testenv.IssuerConfig{
		Clients: []testenv.IssuerClient{client}, Accounts: map[string]map[string]any{"ana": ana},
		Claims: map[string][]string{"profile": {"xms_edov", "groups", "hasgroups"}}, UserInfo: []string{"email"},
	})
	r.writePolicy(r.policyText() + "  - {name: recent, tools: [refund_order], decision: ask, recent_sign_in: 10m}\n")
	r.Env = append(r.Env, "TWOKEY_PASSWORDS=off", "TWOKEY_OIDC_ISSUER="+provider.URL,
		"TWOKEY_OIDC_CLIENT_ID="+client.ID, "TWOKEY_OIDC_CLIENT_SECRET="+client.Secret,
		"TWOKEY_OIDC_ROLES=Staff=reviewer, Staff=admin", "TWOKEY_OIDC_GROUPS=Support Team=support")
	provider.Halt()
	action := r.start("--listen", address).propose(refund("refund_order", r.newOrder(), 500))

	p.open(action.ReviewURL)
	p.click("#sso")
	p.sees("[role=alert]", "no usable answer")
	p.audit(axe)
	provider.Resume(t)
	p.click("#sso")
	p.click("#ana")
	p.sees("[role=alert]", "xms_edov")

	// The provider knows this browser now, and lets it through without asking.
	tryWith := func(claim string, value any) {
		ana[claim] = value
		provider.SetAccount(t, "ana", ana)
		p.click("#sso")
	}
	tryWith("xms_edov", true)
	p.sees("[role=alert]", "has never sent")
	tryWith("hasgroups", true)
	p.sees("[role=alert]", "more groups than")
	delete(ana, "hasgroups")
	tryWith("groups", []string{"Visitors"})
	p.sees("[role=alert]", "You have no role")
	tryWith("groups", []string{"Staff", "Support Team"})
	p.sees(card(action.ID)+" #why-not", "needs a sign-in within the last 10m")
	testenv.True(t, p.has("#approve:disabled") && p.has("#open-reject:enabled"))
	p.audit(axe)
	p.click("#sign-in-again")
	p.sees("h1", "Sign in again")
	p.click("#sso")
	p.click("#ana")
	p.live()
	r.paid()
	p.click(card(action.ID) + " #approve")
	testenv.Equal(t, r.finished(action.ID).Status, api.StatusSucceeded)
	r.paid(50000)

	p.open(r.server.URL + "/account")
	p.sees("#sign-on", "no password to change")
	p.open(r.server.URL + "/admin")
	p.sees("#alerts", "has never sent")
	p.sees("#alerts", "more groups than")
	p.audit(axe)
	p.open(r.server.URL + "/admin/people")
	p.sees("#invite", "replaces a person’s roles and groups")
	p.click("#people a.button")
	p.sees("#person", "signs in through "+provider.URL)
	p.audit(axe)

	// The session ends while the page has no socket to be told through.
	p.sees("#live", "As of")
	testenv.Must(t, r.server.Stop())
	r.twokey("user", "unlink", "ana@example.com")
	r.startServer("--listen", address)
	p.sees("h1", "Sign in")
	testenv.Contains(t, r.twokey("audit", "verify"), "The audit log verifies")
	testenv.Lacks(t, r.Output(), "/setup/", client.Secret, "eyJ")
}
