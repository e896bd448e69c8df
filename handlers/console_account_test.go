package handlers

import (
	"html"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/handlers/serve"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
)

func TestANameIsTextThatCannotPassForSomeoneElse(t *testing.T) {
	eachSite(t, func(t *testing.T, s *site) {
		const path = "/account/profile"
		ana := s.addPerson("ana", models.RoleAdmin)
		save := func(name, zone string) response {
			return ana.browser.submit(path, url.Values{"name": {name}, "time_zone": {zone}})
		}
		for name, cause := range map[string]string{
			"Ben (ben@example.com)": "cannot hold an @", "Ben (ben\uff20example.com)": "cannot hold an @",
			"Ana\u202e": "U+202E", "A\u200bna": "U+200B", "\u3164": "U+3164", "Ana\x00": "U+0000", "Ana\xff": "U+FFFD", "Ana <b>": "U+003C",
			"...": "at least one letter", strings.Repeat("é", auth.MaxNameLength+1): "at most 64 characters",
		} {
			save(name, "Asia/Kolkata").is(422, cause, `value="Asia/Kolkata"`)
		}
		for _, zone := range []string{"Mars/Olympus", "Local", "../UTC", "+02:00"} {
			save("Ana", zone).is(422, "is not a time zone", `name="name" value="Ana"`)
		}
		testenv.Equal(t, s.count("people", "name <> '' OR time_zone <> ''"), 0)

		stale := ana.browser.get("/account").form(postsTo(path), "name", "Anna")
		for range 2 {
			save(" Ana  O'Brien-Lo\u0301pez & co ", " Asia/Kolkata ").redirects("/account")
		}
		const shown = "Ana O&#39;Brien-López &amp; co"
		ana.browser.get("/account").is(200, shown+" (ana@example.com)", "Times are now in Asia/Kolkata")
		ana.browser.get("/admin/people").is(200, shown, "ana@example.com")
		ana.browser.get(s.pagePath(ana.email)).is(200, shown+" (ana@example.com)")
		ana.browser.submit(path, stale).is(409, "your time zone went from none to “Asia/Kolkata”", `value="Anna"`)
		log := s.auditLog()
		testenv.Equal(t, []int{strings.Count(log, "person.renamed"), strings.Count(log, "person.time_zone_set")}, []int{1, 1})

		save("", "").redirects("/account")
		ana.browser.get("/account").is(200, "Times are now in UTC")
	})
}

func TestTheProviderGivesANameAndNoNameKeepsAnyoneOut(t *testing.T) {
	t.Parallel()
	s := newSSOSite(t, dbtest.SQLite(t), nil)
	for _, c := range []struct {
		said claims
		want string
	}{
		{claims{"name": "Sam\u202e  Okafor"}, "Sam Okafor"},
		{claims{"name": "ben@example.com"}, "Sam Okafor"},
		{claims{"name": 7}, "Sam Okafor"},
		{claims{"name": "sam@example.com", "given_name": "Samuel", "family_name": "Okafor"}, "Samuel Okafor"},
		{claims{"name": strings.Repeat("a", 500)}, strings.Repeat("a", auth.MaxNameLength)},
	} {
		c.said["email"], c.said["groups"] = "sam@example.com", inSupport
		s.enter("sam", c.said).get("/account").is(200, ">"+c.want+" (sam@example.com)")
	}
}

func TestANewPasswordOrEnablingEndsALockOut(t *testing.T) {
	eachSite(t, func(t *testing.T, s *site) {
		ctx, operator, ana := t.Context(), auth.Operator(), s.addPerson("ana", models.RoleAuditor).email
		signIn := func(password string) response {
			return s.stranger().submit("/signin", url.Values{"email": {ana}, "password": {password}})
		}
		lockOut := func() {
			for range 5 {
				signIn("wrong").is(401)
			}
			signIn(password).is(429, "ask an admin")
		}
		lockOut()
		link := "/invitations/" + s.secret(s.Directory.Reset(ctx, operator, ana))
		s.stranger().submit(link, url.Values{"password": {password}, "password_again": {"a slip"}}).is(422, "passwords differ")
		s.stranger().submit(link, url.Values{"password": {password}, "password_again": {password}}).redirects("/")
		browser := s.signedIn(signIn(password).redirects("/"))
		browser.submit("/account/password", url.Values{"current": {password}, "password": {"a new one"}, "password_again": {""}}).is(422, "passwords differ")

		_, err := s.Directory.Disable(ctx, operator, ana)
		testenv.Must(t, err)
		lockOut()
		_, err = s.Directory.Enable(ctx, operator, ana)
		testenv.Must(t, err)
		signIn(password).redirects("/")
	})
}

func TestSigningInOnTheWayToAnyAddressEndsOnAPage(t *testing.T) {
	t.Parallel()
	s := newSite(t, dbtest.SQLite(t), nil)
	ana, action := s.addPerson("ana", models.RoleAdmin), s.proposeIn("run", "pay", `{"amount": 5}`)
	testenv.Must(t, s.Directory.SetAccess(t.Context(), auth.Operator(), ana.email, models.Roles(), nil))
	testenv.Eventually(t, "there is a checkpoint", func() bool { return ana.browser.get("/proof/checkpoint").status == http.StatusOK })
	fill := strings.NewReplacer("/admin/people/:person", s.pagePath(ana.email), ":run", action.RunID, ":id", action.ID)
	const query = "?agent=bot&format=csv"
	for _, route := range s.engine.Routes() {
		address := fill.Replace(route.Path) + query
		isFile := ana.browser.get(address).header.Get("Content-Disposition") != ""
		isForm := route.Method == http.MethodPost && !strings.HasPrefix(address, "/v1/") && route.Path != serve.MCPPath && !strings.Contains(address, ":secret")
		if !isFile && !isForm {
			continue
		}
		page := s.stranger().submit("/signin", url.Values{"email": {ana.email}, "password": {password}, "next": {address}})
		for page.status == http.StatusSeeOther {
			page = ana.browser.get(page.header.Get("Location"))
		}
		if page.status != http.StatusOK || !strings.HasPrefix(page.header.Get("Content-Type"), "text/html") {
			t.Errorf("signing in on the way to %s ends in a %d of %s; a file belongs in downloads", address, page.status, page.header.Get("Content-Type"))
		} else if isFile {
			page.is(200, `href="`+html.EscapeString(address)+`"`)
		}
	}
	ana.browser.get("/account/password").redirects("/account")
	ana.browser.get("/runs/" + action.RunID + "/grants/any/revoke").redirects("/runs/" + action.RunID)
	ana.browser.get("/download?file=//elsewhere.example/history/export").is(404)
	ana.browser.send(http.MethodPut, "/account", "").is(405)
}
