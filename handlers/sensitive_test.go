package handlers

import (
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/handlers/live"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
)

func TestASensitiveArgumentShowsOnlyOnTheCard(t *testing.T) {
	eachSite(t, func(t *testing.T, s *site) {
		const number = "4242424242424242"
		support, auditor := s.addPerson("support", models.RoleReviewer, "support"), s.addPerson("auditor", models.RoleAuditor)
		submit := func(tool string) *api.Action {
			body := `{"tool": "` + tool + `", "run": "payout-` + number + `", "reason": "Use ` + number + `", "arguments": {"amount": 5, "card": ` + number + `, "to": "card ` + number + `"}}`
			return new(decode[api.Action](s.bearer(s.key).post("/v1/actions?wait=60&until=pending", body).is(201, `"card":`+number)))
		}
		action, misspelt := submit("pay"), submit("pya")
		card := "/actions/" + action.ID
		support.browser.get(card).is(200, "Pay card "+number)
		support.api.get("/v1"+card).is(200, number)
		row := nextUpdate(t, support.browser.watch(live.Screen{Queue: new("")}), anyUpdate).Rows[0].HTML
		testenv.Contains(t, row, "Pay card ••••")
		support.browser.get("/?q="+number[:8]).is(200, "Nothing matches")

		ballot := ballotForm(api.Approve, action)
		ballot.Set("comment", "Checked "+number)
		support.browser.submit(card+"/votes", ballot).redirects(card)
		s.now(action, api.StatusSucceeded)
		s.toolGot(`{"amount":5,"card":` + number + `,"to":"card ` + number + `"}`)

		for _, path := range []string{"/v1/actions", "/v1" + card, "/v1/actions/" + misspelt.ID, "/v1/audit/events?limit=200"} {
			testenv.Lacks(t, auditor.api.get(path).is(200, "••••").body, number)
		}
		testenv.Lacks(t, s.bearer(s.key).get("/v1/actions").is(200).body, number)
		for _, path := range []string{"/history", "/history/export?format=csv", "/history/export?format=jsonl", card + "/evidence"} {
			testenv.Lacks(t, auditor.browser.get(path).is(200, "••••").body, number)
		}
	})
}
