package handlers

import (
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/auth"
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
	second := s.addPerson("second", models.RoleAdmin).browser
	second.seconds(admin.asks(paths[1]+"/enable", nil))
	given(0)
	token := s.secret(s.Directory.CreateToken(t.Context(), auth.Operator(), sam.email))
	s.bearer(token).post("/v1/actions/"+action.ID+"/votes", ballotJSON(api.Approve, action)).is(200)
	given(1)
	second.seconds(admin.asks(paths[1], url.Values{"role": {"admin", "reviewer"}, "groups": {"legal,tax"}}))
	given(0)
	admin.get(paths[1]).is(200, `value="legal, tax"`)

	// The receipt is for one person on one page, and the browser is told to forget it.
	receipt, _ := http.ParseSetCookie(admin.submit("/account/tokens", url.Values{"label": {"x"}}).redirects("/account").header.Get("Set-Cookie"))
	holder := admin.with("Cookie", admin.header.Get("Cookie")+"; "+receipt.Name+"="+receipt.Value)
	testenv.Lacks(t, holder.get("/admin").is(200).body, "twk_user_")
	testenv.Contains(t, holder.get("/account").is(200, "twk_user_").header.Get("Set-Cookie"), "Max-Age=0", "HttpOnly")

	second.seconds(admin.asks(paths[0], url.Values{"role": {"admin", "auditor"}}))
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

func TestAGroupWithASpaceIsRefusedWithTheCause(t *testing.T) {
	t.Parallel()
	s := newSite(t, dbtest.SQLite(t), nil)
	admin := s.addPerson("admin", models.RoleAdmin)
	for _, path := range []string{"/admin/people", s.pagePath(admin.email)} {
		form := url.Values{"email": {"new@example.com"}, "role": {"admin"}, "groups": {"Customer Support, finance"}}
		admin.browser.submit(path, form).is(422, "has a space", "customer-support", `value="Customer Support, finance"`)
		testenv.Equal(t, s.count("people", "group_names LIKE '%support%'"), 0)
		form.Set("groups", " Legal , tax,")
		admin.browser.submit(path, form).is(303)
	}
	testenv.Equal(t, s.count("people", `group_names = '["legal","tax"]'`), 2)
}

func TestAMistypedOwnerIsPointedOutAndCanBeCorrected(t *testing.T) {
	eachSite(t, func(t *testing.T, s *site) {
		const edit = "/admin/agents/edit?agent=night"
		admin := s.addPerson("admin", models.RoleAdmin).browser
		// She has not signed in, so set-up lasts.
		s.secret(s.Directory.AddPerson(t.Context(), auth.Operator(), auth.NewPerson{Email: "ana@example.com", Roles: []models.Role{models.RoleReviewer}}))
		admin.follow(admin.submit("/admin/agents", url.Values{"name": {"night"}, "profile": {"gone"}, "owner": {"aan@example.com"}})).
			is(200, "twk_agent_", "No account has the address aan@example.com", "No such account", `href="`+edit)
		page := admin.get(edit).is(200, `value="aan@example.com"`, "gone (not in the policy)")
		admin.submit(edit, page.form(postsTo(edit), "profile", "support", "owner", "ana")).is(422, "not an e-mail address", `value="ana"`)
		saved := admin.follow(admin.submit(edit, page.form(postsTo(edit), "profile", "support", "owner", "Ana@example.com")))
		testenv.Lacks(t, saved.is(200, "Owned by ana@example.com").body, "No account has", "No such account", "no profile")
		admin.submit(edit, page.form(postsTo(edit), "profile", "gone", "owner", "")).is(409, "the owner went from “aan@example.com” to “ana@example.com”")
		testenv.Equal(t, strings.Count(s.auditLog(), "agent.changed"), 1)
	})
}

func TestANewInstallSaysWhatToDoNext(t *testing.T) {
	t.Parallel()
	s := newSite(t, dbtest.SQLite(t), nil)
	dbtest.Exec(t, s.db, "DELETE FROM publications")
	dbtest.Exec(t, s.db, "DELETE FROM agents")
	s.stranger().follow(s.stranger().get("/")).is(200, "There is no account yet", "twokey user add EMAIL --role admin")
	s.stranger().get("/setup/old").is(410, "Restart the server")
	link := "/setup/" + s.secret(s.Directory.SetupLink(t.Context()))
	form := url.Values{"email": {"first@example.com"}, "password": {password}, "password_again": {password + "x"}}
	s.stranger().submit(link, form).is(422, "passwords differ", `value="first@example.com"`)
	form.Set("password_again", password)
	admin := s.signedIn(s.stranger().submit(link, form))
	s.stranger().get(link).is(410, "there is an account already")
	s.stranger().get("/invitations/old").is(410, "twokey user invite EMAIL")
	testenv.Lacks(t, s.stranger().get("/signin").is(200).body, "no account yet")

	left := func(steps int, hints ...string) {
		t.Helper()
		for _, path := range []string{"/", "/admin"} {
			testenv.Equal(t, strings.Count(admin.get(path).is(200, hints...).body, "To do"), steps)
		}
	}
	auditor := s.addPerson("auditor", models.RoleAuditor).browser
	left(4, "twokey init", "There is no reviewer", "twokey agent add", "/v1/actions")
	testenv.Lacks(t, auditor.get("/").is(200, "There is no policy yet").body, "twokey init")
	s.publish(testPolicy)
	auditor.get("/").is(200, "There is no reviewer yet")
	s.addPerson("sam", models.RoleReviewer, "support")
	left(3, "1 more reviewer in finance")
	s.addPerson("fay", models.RoleReviewer, "finance")
	s.key = s.addAgent("bot")
	left(1, "AGENT_KEY")
	auditor.get("/").is(200, "Requests appear here as they arrive")
	s.propose("look", "{}")
	left(0)

	// Once all is done the inbox stops looking for a while, and only the overview finds a step undone.
	dbtest.Exec(t, s.db, "UPDATE agents SET revoked_at = 1")
	testenv.Lacks(t, admin.get("/").is(200).body, "To do")
	admin.get("/admin").is(200, "To do", "twokey agent add")
}
