package handlers

import (
	"fmt"
	"html"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/handlers/console"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
)

// signedIn returns the browser that got a response's cookie.
func (s *site) signedIn(r response) visitor {
	cookie, _, _ := strings.Cut(r.header.Get("Set-Cookie"), ";")
	return s.stranger().with("Cookie", cookie)
}

func TestSigningInAndOut(t *testing.T) {
	eachSite(t, func(t *testing.T, s *site) {
		email := s.addPerson("support", models.RoleReviewer, "support").email
		s.stranger().get("/history?status=failed").redirects("/signin?next=%2Fhistory%3Fstatus%3Dfailed")
		wrong := s.stranger().submit("/signin", url.Values{"email": {email}, "password": {"guess-guess"}}).is(401, "is wrong", email)
		testenv.Lacks(t, wrong.body, "guess-guess")

		entered := s.stranger().submit("/signin", url.Values{"email": {" Support@Example.com"}, "password": {password}, "next": {"/history"}})
		testenv.Contains(t, entered.redirects("/history").header.Get("Set-Cookie"), "HttpOnly", "SameSite=Lax")
		browser := s.signedIn(entered)
		browser.get("/").is(200, email, "curl "+s.BaseURL)
		browser.submit("/signout", nil).redirects("/signin")
		browser.get("/").redirects("/signin")
	})
}

func TestSigningInNeverLeadsToAnotherSite(t *testing.T) {
	t.Parallel()
	for _, next := range []string{"", "https://other.example", "//other.example", `/\other.example`, "/\t/other.example", "javascript:alert(1)"} {
		testenv.Equal(t, console.LocalPath(next), "/")
	}
	testenv.Equal(t, console.LocalPath("/history?status=failed"), "/history?status=failed")
}

func TestUnderHTTPSTheCookieIsSecure(t *testing.T) {
	t.Parallel()
	s := newSite(t, dbtest.SQLite(t), func(c *Config) { c.BaseURL = "https://twokey.example" })
	form := url.Values{"email": {s.addPerson("admin", models.RoleAdmin).email}, "password": {password}}
	testenv.Contains(t, s.stranger().submit("/signin", form).header.Get("Set-Cookie"), "__Host-", "Secure")
}

func TestForwardedAddressesCountOnlyFromTrustedProxies(t *testing.T) {
	t.Parallel()
	// httptest's requests claim to come from 192.0.2.1; nothing is dialled.
	for proxy, want := range map[string]int{"": http.StatusTooManyRequests, "192.0.2.0/24": http.StatusUnauthorized} {
		s := newSite(t, dbtest.SQLite(t), func(c *Config) { c.TrustedProxies = strings.Fields(proxy) })
		var last response
		for i := range 6 {
			last = s.stranger().with("X-Forwarded-For", fmt.Sprint("198.51.100.", i)).submit("/signin", url.Values{"email": {"a@example.com"}})
		}
		testenv.Equal(t, last.is(want).header.Get("Retry-After") != "", want == http.StatusTooManyRequests)
	}
}

func TestLinksSurviveAScannerAndWorkOnce(t *testing.T) {
	eachSite(t, func(t *testing.T, s *site) {
		setup, err := s.Directory.SetupLink(t.Context())
		testenv.Must(t, err)
		use := func(path string, form url.Values, email string) {
			s.stranger().get(path).is(200)
			form.Set("password", "short")
			s.stranger().submit(path, form).is(422, "8 to")
			form.Set("password", password)
			s.signedIn(s.stranger().submit(path, form).redirects("/")).get("/").is(200, email)
			s.stranger().get(path).is(410, "already been used")
			s.stranger().submit(path, form).is(410)
		}
		use("/setup/"+setup, url.Values{"email": {"first@example.com"}}, "first@example.com")

		invitation, err := s.Directory.AddPerson(t.Context(), auth.Operator(), auth.NewPerson{Email: "next@example.com", Roles: models.Roles()})
		testenv.Must(t, err)
		use("/invitations/"+invitation, url.Values{}, "next@example.com")
	})
}

func TestAnotherSiteCannotVote(t *testing.T) {
	eachSite(t, func(_ *testing.T, s *site) {
		browser, action := s.addPerson("support", models.RoleReviewer, "support").browser, s.propose("pay", `{"amount": 5}`)
		votes, form := "/actions/"+action.ID+"/votes", ballotForm(api.Approve, action)
		browser.with("Sec-Fetch-Site", "cross-site").submit(votes, form).is(403)
		browser.with("Sec-Fetch-Site", "same-site").submit(votes, form).is(403)
		browser.with("Origin", "https://other.example").submit(votes, form).is(403)
		browser.post("/v1"+votes, ballotJSON(api.Approve, action)).refused(401, api.ProblemUnauthenticated)
		s.now(action, api.StatusPending)
		s.toolGot()

		browser.with("Sec-Fetch-Site", "same-origin").submit(votes, form).redirects("/actions/" + action.ID)
		s.now(action, api.StatusSucceeded)
	})
}

var linkPattern = regexp.MustCompile(`(?:href|action|src)="(/[^"#]*)`)

func TestFetchingEveryLinkDecidesNothing(t *testing.T) {
	eachSite(t, func(t *testing.T, s *site) {
		browser, action := s.addPerson("support", models.RoleReviewer, "support").browser, s.propose("pay", `{"amount": 5}`)
		seen := map[string]bool{}
		for queue := []string{"/", "/actions/" + action.ID + "/votes?" + ballotForm(api.Approve, action).Encode()}; len(queue) > 0; queue = queue[1:] {
			s.stranger().get(queue[0])
			page := browser.get(queue[0])
			if page.status == http.StatusSeeOther { // The address of a form leads to its page.
				page = browser.get(page.header.Get("Location"))
			}
			if page.status != http.StatusOK {
				t.Errorf("%s answered %d", queue[0], page.status)
			}
			for _, match := range linkPattern.FindAllStringSubmatch(page.body, -1) {
				if link := html.UnescapeString(match[1]); !seen[link] {
					seen[link], queue = true, append(queue, link)
				}
			}
		}
		testenv.True(t, seen["/actions/"+action.ID] && seen["/signout"])
		testenv.Equal(t, s.now(action, api.StatusPending).Approvals.Given, 0)
		s.toolGot()
	})
}

func TestAnOldTabIsToldTheTruthAndKeepsItsComment(t *testing.T) {
	eachSite(t, func(t *testing.T, s *site) {
		browser, action := s.addPerson("support", models.RoleReviewer, "support").browser, s.propose("pay", `{"amount": 5}`)
		_, err := s.agent.Cancel(t.Context(), action.ID)
		testenv.Must(t, err)
		form := ballotForm(api.Approve, action)
		form.Set("sheet", "approve")
		form.Set("comment", "Checked with the warehouse")
		browser.submit("/actions/"+action.ID+"/votes", form).is(409, "it is cancelled, by bot", "Checked with the warehouse")
		s.toolGot()
	})
}

func TestTheCardSaysWhyItsButtonIsOff(t *testing.T) {
	eachSite(t, func(t *testing.T, s *site) {
		support, colleague := s.addPerson("support", models.RoleReviewer, "support"), s.addPerson("colleague", models.RoleReviewer, "support")
		asker, auditor := s.addPerson("asker", models.RoleReviewer, "finance"), s.addPerson("auditor", models.RoleAuditor)
		action := new(decode[api.Action](s.bearer(s.key).post("/v1/actions?wait=60&until=pending",
			`{"tool": "pay", "arguments": {"amount": 2000}, "on_behalf_of": " Asker@example.com"}`)))
		card := "/actions/" + action.ID
		support.browser.submit(card+"/votes", ballotForm(api.Approve, action)).redirects(card)

		off := regexp.MustCompile(`<button id="approve"[^>]* disabled`)
		for who, why := range map[*person]string{
			&support: "You have approved; finance is next.", &colleague: "Your seat is taken; finance is next.",
			&asker: "You asked for this", &auditor: "needs the reviewer role",
		} {
			testenv.True(t, off.MatchString(who.browser.get(card).is(200, why).body))
		}
	})
}

func TestMoneyIsShownWithItsOwnDecimals(t *testing.T) {
	eachSite(t, func(_ *testing.T, s *site) {
		browser := s.addPerson("support", models.RoleReviewer, "support").browser
		s.propose("pay", `{"amount": 500, "currency": "jpy"}`)
		s.propose("pay", `{"amount": 1.25, "currency": "KWD"}`)
		browser.get("/").is(200, "Approve ¥500<", "KWD 1.250<")
		browser.get("/history").is(200, "¥500<", "KWD 1.250<")
	})
}

func TestASecondIdenticalCallIsMarkedOnTheCard(t *testing.T) {
	eachSite(t, func(t *testing.T, s *site) {
		browser, first := s.addPerson("support", models.RoleReviewer, "support").browser, s.propose("pay", `{"amount": 5}`)
		testenv.Lacks(t, browser.get("/actions/"+first.ID).is(200).body, "Likely duplicate")
		browser.get("/actions/"+s.propose("pay", `{"amount": 5.0}`).ID).is(200, "Likely duplicate", first.ID)
	})
}

func TestEveryResponseCarriesAStrictPolicy(t *testing.T) {
	t.Parallel()
	s := newSite(t, dbtest.SQLite(t), nil)
	for _, path := range []string{"/signin", "/nothing", "/v1/tools"} {
		policy := s.stranger().get(path).header.Get("Content-Security-Policy")
		testenv.Contains(t, policy, "default-src 'none'", "frame-ancestors 'none'")
		testenv.Lacks(t, policy, "unsafe", "*", "data:")
	}
}
