package handlers

import (
	"context"
	"html"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/forms"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
)

var (
	postForm    = regexp.MustCompile(`(?s)<form [^>]*method="post"[^>]*>.*?</form>`)
	hiddenField = regexp.MustCompile(`<input type="hidden" name="([^"]*)" value="([^"]*)"`)
	shownSecret = regexp.MustCompile(`id="secret"[^>]*>([^<]+)`)
)

// form returns the hidden fields of the page's first form that holds the marker, with pairs of names and values typed in.
func (r response) form(marker string, typed ...string) url.Values {
	r.t.Helper()
	all := postForm.FindAllString(r.body, -1)
	i := slices.IndexFunc(all, func(form string) bool { return strings.Contains(form, marker) })
	if i < 0 {
		r.t.Fatalf("no form holds %s:\n%s", marker, r.body)
	}
	values := url.Values{}
	for _, field := range hiddenField.FindAllStringSubmatch(all[i], -1) {
		values.Add(field[1], html.UnescapeString(field[2]))
	}
	for pair := range slices.Chunk(typed, 2) {
		values.Add(pair[0], pair[1])
	}
	return values
}

func postsTo(path string) string { return `action="` + path + `"` }

// follow opens the page that a redirect leads to, with the cookies that came with it.
func (v visitor) follow(r response) response {
	r.t.Helper()
	var cookies []string
	for _, line := range r.is(303).header.Values("Set-Cookie") {
		cookie, _, _ := strings.Cut(line, ";")
		cookies = append(cookies, cookie)
	}
	return v.with("Cookie", strings.Join(append(cookies, v.header.Get("Cookie")), "; ")).get(r.header.Get("Location"))
}

// hammer sends a form several times at once and then once more, and checks that every answer is the same.
func (v visitor) hammer(path string, form url.Values) response {
	v.site.t.Helper()
	answers := make([]response, 4)
	var clicks sync.WaitGroup
	for i := range answers {
		clicks.Go(func() { answers[i] = v.submit(path, form) })
	}
	clicks.Wait()
	last := v.submit(path, form).is(303)
	for _, answer := range answers {
		answer.redirects(last.header.Get("Location"))
		testenv.Equal(v.site.t, answer.header.Values("Set-Cookie"), last.header.Values("Set-Cookie"))
	}
	return last
}

func (s *site) count(table, condition string) (rows int64) {
	s.t.Helper()
	testenv.Must(s.t, s.db.Read(s.t.Context()).Table(table).Where(condition).Count(&rows).Error)
	return rows
}

// pagePath finds the address of a person's page.
func (s *site) pagePath(email string) string {
	s.t.Helper()
	person, err := models.Find[models.Person](s.db.Read(s.t.Context()).Where("email = ?", email))
	testenv.Must(s.t, err)
	return "/admin/people/" + person.ID
}

func TestEveryFormThatPostsIsGuarded(t *testing.T) {
	t.Parallel()
	s := newSite(t, dbtest.SQLite(t), nil)
	ctx, operator := t.Context(), auth.Operator()
	setup := s.stranger().get("/setup/" + s.secret(s.Directory.SetupLink(ctx)))
	admin, sam := s.addPerson("admin", models.RoleAdmin).browser, s.addPerson("sam", models.RoleReviewer, "support")
	action := s.proposeIn("run", "pay", `{"amount": 5}`)
	testenv.Must(t, s.Admin.Pause(ctx, operator, models.PauseTool, "look", "Why not"))
	fill := strings.NewReplacer(
		"/admin/people/:person", s.pagePath(sam.email), ":run", action.RunID, ":id", action.ID,
		":secret", s.secret(s.Directory.Invite(ctx, operator, sam.email)),
	)
	pages := map[string]response{"/setup/:secret": setup}
	for _, route := range s.engine.Routes() {
		if route.Method == http.MethodGet && route.Path != "/setup/:secret" {
			pages[route.Path] = admin.get(fill.Replace(route.Path) + "?agent=bot")
		}
	}
	ids := map[string]bool{}
	for path, page := range pages {
		for _, form := range postForm.FindAllString(page.body, -1) {
			id := page.form(form).Get(forms.IDField)
			if id == "" || ids[id] {
				t.Errorf("a form on %s has no id of its own; give it a FormGuard:\n%s", path, form)
			}
			ids[id] = true
		}
	}
	testenv.Less(t, 20, len(ids))
}

func TestADoubleClickGivesOneResultWithItsSecret(t *testing.T) {
	eachSite(t, func(t *testing.T, s *site) {
		admin := s.addPerson("admin", models.RoleAdmin).browser
		secretOf := func(page, path string, typed ...string) string {
			form := admin.get(page).form(postsTo(path), typed...)
			secret := shownSecret.FindStringSubmatch(admin.follow(admin.hammer(path, form)).is(200, `id="secret"`).body)[1]
			var stored []models.SentForm
			testenv.Must(t, s.db.Read(t.Context()).Find(&stored).Error)
			for _, row := range stored {
				testenv.Lacks(t, row.ID+string(row.Result), secret[len(secret)-20:], form.Get(forms.IDField))
			}
			return secret
		}
		s.bearer(secretOf("/admin/agents", "/admin/agents", "name", "night", "profile", "support")).get("/v1/tools").is(200)
		s.bearer(secretOf("/admin/agents", "/admin/agents/rotate")).get("/v1/tools").is(200)
		s.bearer(secretOf("/account", "/account/tokens", "label", "script")).get("/v1/actions").is(200)
		testenv.Equal(t, s.count("credentials", "label = 'script'"), 1)
		link := strings.TrimPrefix(secretOf("/admin/people", "/admin/people", "email", "nora@example.com", "role", "auditor"), s.BaseURL)

		// Each of these uses up what the repeat would need: the link, and then the session.
		nora := s.signedIn(s.stranger().hammer(link, s.stranger().get(link).form("password", "password", password)))
		change := nora.get("/account").form(postsTo("/account/password"), "current", password, "password", "another horse")
		renewed := s.signedIn(nora.hammer("/account/password", change))
		renewed.follow(renewed.submit("/account/password", change)).is(200, "Changed your password")

		signIn := s.stranger().get("/signin").form(postsTo("/signin"), "email", "nora@example.com", "password", "another horse")
		before := s.count("credentials", "kind = 'session'")
		s.signedIn(s.stranger().hammer("/signin", signIn)).get("/account").is(200)
		testenv.Equal(t, s.count("credentials", "kind = 'session'"), before+1)
	})
}

func TestADoubleClickCreatesTheFirstAdmin(t *testing.T) {
	eachSite(t, func(t *testing.T, s *site) {
		link := "/setup/" + s.secret(s.Directory.SetupLink(t.Context()))
		form := s.stranger().get(link).form("password", "email", "first@example.com", "password", password)
		s.signedIn(s.stranger().hammer(link, form)).get("/admin").is(200)
	})
}

func TestOnlyTheSameFormFromTheSameBrowserIsARepeat(t *testing.T) {
	eachSite(t, func(t *testing.T, s *site) {
		const path = "/account/tokens"
		ana, ben := s.addPerson("ana", models.RoleAuditor).browser, s.addPerson("ben", models.RoleAuditor).browser
		form := ana.get("/account").form(postsTo(path), "label", " ")
		ana.submit(path, form).is(422, "needs a label")
		form.Set("label", "first")
		s.stranger().submit(path, form).redirects("/signin")

		// The browser gives up on the request, as it does at a second click.
		abandoned, abandon := context.WithCancel(t.Context())
		abandon()
		request := httptest.NewRequestWithContext(abandoned, http.MethodPost, s.BaseURL+path, strings.NewReader(form.Encode()))
		request.Header = ana.with("Content-Type", "application/x-www-form-urlencoded").header
		s.ServeHTTP(httptest.NewRecorder(), request)
		testenv.Equal(t, s.count("credentials", "label = 'first'"), 1)

		first := shownSecret.FindString(ana.follow(ana.submit(path, form)).body)
		for _, other := range []visitor{ben, s.stranger()} {
			testenv.Equal(t, other.submit(path, form).is(409, "sent before").header.Get("Set-Cookie"), "")
		}
		form.Set("label", "second")
		testenv.NotEqual(t, shownSecret.FindString(ana.follow(ana.submit(path, form)).is(200, "twk_user_").body), first)
		testenv.Equal(t, s.count("credentials", "label <> ''"), 2)

		form.Set(forms.IDField, "short")
		ana.submit(path, form).is(400, "id is damaged")
	})
}

func TestAStaleFormSaysWhatChangedAndKeepsWhatWasTyped(t *testing.T) {
	eachSite(t, func(t *testing.T, s *site) {
		ctx, operator := t.Context(), auth.Operator()
		admin, sam := s.addPerson("admin", models.RoleAdmin).browser, s.addPerson("sam", models.RoleReviewer, "support")
		path := s.pagePath(sam.email)
		page := admin.get(path)
		testenv.Must(t, s.Directory.SetAccess(ctx, operator, sam.email, []models.Role{models.RoleAuditor}, []string{"support"}))
		typed := []string{"role", "reviewer", "groups", "support, legal"}
		// Being out of date is said before any other fault, after which the page would count as fresh.
		admin.submit(path, page.form(postsTo(path), "groups", "!")).is(409, "out of date")
		refused := admin.submit(path, page.form(postsTo(path), typed...)).
			is(409, "the roles went from “reviewer” to “auditor”", `value="support, legal"`, `value="auditor" checked`)
		admin.submit(path+"/reset", page.form(postsTo(path+"/reset"))).is(409, "the roles went from")
		sam.browser.get("/proof").is(200)
		s.addPerson("second", models.RoleAdmin).browser.seconds(admin.asks(path, refused.form(postsTo(path), typed...)))
		sam.browser.get("/proof").is(403)

		// Rotating would bring back an agent that a colleague has revoked.
		rotate := admin.get("/admin/agents").form(postsTo("/admin/agents/rotate"))
		testenv.Must(t, s.Directory.RevokeAgent(ctx, operator, "bot"))
		admin.submit("/admin/agents/rotate", rotate).is(409, "to “revoked”")
		testenv.Equal(t, s.count("agents", "revoked_at = 0"), 0)

		pause := admin.get("/admin").form(postsTo("/admin/pause"), "what", "everything", "reason", "Mine")
		testenv.Must(t, s.Admin.Pause(ctx, operator, models.PauseEverything, "", "Drill"))
		resume := admin.submit("/admin/pause", pause).is(409, "from none to “Drill”", `value="Mine"`).form(postsTo("/admin/resume"))
		pause.Set("what", "tool:pay")
		admin.submit("/admin/pause", pause).redirects("/admin")
		testenv.Must(t, s.Admin.Pause(ctx, operator, models.PauseEverything, "", "Fraud"))
		admin.submit("/admin/resume", resume).is(409, "from “Drill” to “Fraud”")
		testenv.Equal(t, s.count("pauses", "reason = 'Fraud'"), 1)
	})
}
