package handlers

import (
	"strings"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/stripetest"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
)

func TestTheCardShowsAFormAndALookup(t *testing.T) {
	eachSite(t, func(t *testing.T, s *site) {
		s.publish(`
version: 1
profiles: {support: {tools: [pay]}}
tools:
  pay:
    effects: [mutate]
    sensitive: [card]
    http: {method: POST, url: "${TOOL}/pay", encoding: form, reconcile: {url: "${TOOL}/look", succeeded_when: body != null}}`)
		reviewer := s.addPerson("sam", models.RoleReviewer)
		action := s.propose("pay", `{"card": "4242 4242", "note": {"to": "<b>crash"}}`)
		card := "/actions/" + action.ID
		reviewer.browser.get(card).is(200, "card=4242+4242&amp;\nnote[to]=%3Cb%3Ecrash")

		reviewer.browser.submit(card+"/votes", ballotForm(api.Approve, action)).redirects(card)
		testenv.Eventually(t, "a look-up is on the card", func() bool {
			return strings.Contains(reviewer.browser.get(card).body, "Look-up 1 did not settle it")
		})
		reviewer.browser.get(card).is(200, "Twokey is looking it up")
		testenv.Lacks(t, reviewer.browser.get(card+"/evidence").is(200, "card=••••&amp;\nnote[to]=").body, "4242+")
	})
}

func TestTheCardShowsAStripeRefund(t *testing.T) {
	eachSite(t, func(t *testing.T, s *site) {
		stripe := stripetest.New(t)
		stripe.Pay("a", "usd", 5000)
		stripe.Next(stripetest.Pending)
		s.publish(`
version: 1
profiles: {support: {tools: [refund]}}
tools:
  refund: {stripe: {api_key: "${STRIPE_KEY}", base_url: "` + stripe.URL + `"}}`)
		reviewer := s.addPerson("sam", models.RoleReviewer)
		action := s.propose("refund", `{"payment_intent": "pi_a", "reason": "fraudulent"}`)
		card := "/actions/" + action.ID
		shown := []string{"$50.00", "block lists", "/v1/refunds", "Bearer ${STRIPE_KEY}", "amount=5000&amp;\ncharge=ch_a&amp;\nreason=fraudulent"}
		testenv.Lacks(t, reviewer.browser.get(card).is(200, shown...).body, stripetest.Key)

		reviewer.browser.submit(card+"/votes", ballotForm(api.Approve, action)).redirects(card)
		s.now(action, api.StatusSucceeded)
		reviewer.browser.get(card).is(200, "the refund re_1 is pending")
		reviewer.browser.get(card+"/evidence").is(200, shown...)
		testenv.Equal(t, len(stripe.Ledger()), 1)
	})
}
