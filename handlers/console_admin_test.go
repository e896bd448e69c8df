package handlers

import (
	"net/http"
	"net/url"
	"regexp"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
)

func TestAdminFormsKeepWhatWasTypedAndRecountVotes(t *testing.T) {
	t.Parallel()
	s := newSite(t, dbtest.SQLite(t), nil)
	admin, sam := s.addPerson("admin", models.RoleAdmin).browser, s.addPerson("sam", models.RoleReviewer, "support")
	admin.submit("/admin/people", url.Values{"email": {"new@example.com"}, "role": {"auditor"}, "groups": {"a, <b>\x00"}}).
		is(422, "not a valid group", `value="new@example.com"`, `value="auditor" checked`, `value="a, &lt;b&gt;`)
	admin.submit("/admin/agents", url.Values{"name": {"bot"}, "profile": {"support"}, "owner": {"o@example.com"}}).
		is(409, "exists already", `value="o@example.com"`)
	admin.submit("/admin/pause", url.Values{"what": {"tool:pay"}, "reason": {"Why\xff"}}).is(422, `value="tool:pay" selected`, `value="Why`)
	admin.get("/admin").is(200, "Nothing is paused", "meet the rule large")
	people := admin.get("/admin/people").is(200).body
	testenv.Lacks(t, people, "new@example.com")
	admin.get("/admin/people/%00%ff").is(404)

	paths := regexp.MustCompile(`/admin/people/per_\w+`).FindAllString(people, -1)
	admin.submit(paths[0]+"/disable", nil).is(422, "last admin")
	action := s.propose("pay", `{"amount": 2000}`)
	sam.api.post("/v1/actions/"+action.ID+"/votes", ballotJSON(api.Approve, action)).is(200)
	given := func(want int) {
		testenv.Eventually(t, "the votes are counted again", func() bool { return s.now(action, api.StatusPending).Approvals.Given == want })
	}
	admin.submit(paths[1]+"/disable", nil).redirects(paths[1])
	given(0)
	admin.submit(paths[1]+"/enable", nil).redirects(paths[1])
	given(1)
	admin.submit(paths[1], url.Values{"role": {"admin", "reviewer"}, "groups": {"legal,tax"}}).redirects(paths[1])
	given(0)
	admin.get(paths[1]).is(200, `value="legal, tax"`)

	// The receipt is for one person on one page, and the browser is told to forget it.
	receipt, _ := http.ParseSetCookie(admin.submit("/account/tokens", url.Values{"label": {"x"}}).redirects("/account").header.Get("Set-Cookie"))
	holder := admin.with("Cookie", admin.header.Get("Cookie")+"; "+receipt.Name+"="+receipt.Value)
	testenv.Lacks(t, holder.get("/admin").is(200).body, "twk_user_")
	testenv.Contains(t, holder.get("/account").is(200, "twk_user_").header.Get("Set-Cookie"), "Max-Age=0", "HttpOnly")

	admin.submit(paths[0], url.Values{"role": {"auditor"}}).redirects("/account")
	admin.get("/admin").is(403)
	s.toolGot()
}

func TestPolicyPagesShowEveryVersionAndAnyTampering(t *testing.T) {
	eachSite(t, func(t *testing.T, s *site) {
		auditor, first := s.addPerson("auditor", models.RoleAuditor).browser, "/admin/policy/"+canon.DigestBytes([]byte(testPolicy))
		s.publish(testPolicy + "# <newer>\n")
		auditor.get("/admin/policy").is(200, "The policy in force", "In force", "# &lt;newer&gt;", first)
		testenv.Lacks(t, auditor.get(first).is(200, "An earlier version", `<li id="L2"><bdi dir="ltr">version: 1<`).body, "newer", "seal")
		auditor.get("/admin/policy/%00").is(404)

		dbtest.Exec(t, s.db, "UPDATE policies SET source = ? WHERE source = ?", []byte("forged"), []byte(testPolicy))
		auditor.get(first).is(200, "The text was changed", "cannot be trusted")
		dbtest.Exec(t, s.db, "UPDATE publications SET published_at = 1 WHERE number = 2")
		testenv.Lacks(t, auditor.get("/admin/policy").is(200, "The seal is wrong", "Wrong seal").body, "In force", "in force")
	})
}
