package handlers

import (
	"fmt"
	"log/slog"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/ssotest"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
)

type claims = ssotest.Claims

var inSupport = []string{"Staff", "Support Team"}

// ssoSite is a site with a provider, whose Staff are reviewers.
type ssoSite struct {
	*site
	// answer signs a subject in at an authorization URL, and returns where that leads. The claims are
	// laid over a verified SUBJECT@example.com, and nil removes one.
	answer  func(address, subject string, said claims) string
	logFile string
}

type adjustSSO func(*auth.ProviderConfig, *auth.Options)

// newSSOSite signs people in through a real provider.
func newSSOSite(t *testing.T, db *models.DB, adjust adjustSSO) ssoSite {
	t.Helper()
	usual := testenv.IssuerConfig{Claims: map[string][]string{"profile": {"name", "given_name", "family_name", "groups", "realm"}}}
	return newSiteOfIssuer(t, db, usual, adjust)
}

func newSiteOfIssuer(t *testing.T, db *models.DB, config testenv.IssuerConfig, adjust adjustSSO) ssoSite {
	t.Helper()
	var issuer *testenv.Issuer
	s := siteWithProvider(t, db, adjust, func(callback string) string {
		config.Clients = []testenv.IssuerClient{{ID: ssotest.ClientID, Secret: ssotest.ClientSecret, RedirectURIs: []string{callback}}}
		issuer = testenv.StartIssuer(t, config)
		return issuer.URL
	})
	s.answer = func(address, subject string, said claims) string {
		all := claims{"email": subject + "@example.com", "email_verified": true}
		maps.Copy(all, said)
		maps.DeleteFunc(all, func(_ string, value any) bool { return value == nil })
		issuer.SetAccount(t, subject, all)
		return issuer.Authorize(t, address, subject).String()
	}
	return s
}

// newStandInSite is for what a real provider cannot be made to do.
func newStandInSite(t *testing.T, db *models.DB, adjust adjustSSO) (ssoSite, *ssotest.Provider) {
	t.Helper()
	provider := ssotest.New(t)
	s := siteWithProvider(t, db, adjust, func(string) string { return provider.URL })
	s.answer = provider.Answer
	return s, provider
}

func siteWithProvider(t *testing.T, db *models.DB, adjust adjustSSO, register func(callback string) (issuer string)) ssoSite {
	t.Helper()
	s := ssoSite{logFile: filepath.Join(t.TempDir(), "log")}
	options, config := auth.DefaultOptions(), auth.ProviderConfig{
		ClientID: ssotest.ClientID, ClientSecret: ssotest.ClientSecret, Scopes: []string{"email", "profile"}, GroupsClaim: "groups",
		Roles:  auth.Mapping{"Staff": {"reviewer"}, "Admins": {"admin"}},
		Groups: auth.Mapping{"Support Team": {"support"}, "Finance": {"finance"}},
	}
	if adjust != nil {
		adjust(&config, &options)
	}
	log, err := os.Create(s.logFile)
	testenv.Must(t, err)
	t.Cleanup(func() {
		testenv.Must(t, log.Close())
		testenv.Lacks(t, s.logged(), config.ClientSecret, ssotest.TokenPrefix, "eyJ")
	})
	s.site = newSite(t, db, func(c *Config) {
		config.Issuer = register(c.BaseURL + "/signin/oidc/callback")
		options.Provider = auth.NewProvider(config)
		c.Directory, c.Log = c.Directory.With(options), slog.New(slog.NewTextHandler(log, nil))
	})
	return s
}

func (s ssoSite) logged() string {
	text, err := os.ReadFile(s.logFile)
	testenv.Must(s.t, err)
	return string(text)
}

// visit goes to the provider, and returns the browser and the path that it is sent back to.
func (s ssoSite) visit(query, subject string, said claims) (visitor, string) {
	s.t.Helper()
	begun := s.stranger().get("/signin/oidc" + query).is(303)
	return s.signedIn(begun), strings.TrimPrefix(s.answer(begun.header.Get("Location"), subject, said), s.BaseURL)
}

func (s ssoSite) arrive(subject string, said claims) response {
	s.t.Helper()
	browser, callback := s.visit("", subject, said)
	return browser.get(callback)
}

func (s ssoSite) enter(subject string, said claims) visitor {
	s.t.Helper()
	return s.stranger().with("Cookie", sessionCookie(s.arrive(subject, said).redirects("/")))
}

func sessionCookie(r response) string {
	for _, cookie := range r.header.Values("Set-Cookie") {
		if pair, _, _ := strings.Cut(cookie, ";"); strings.HasPrefix(pair, "twokey_session=") {
			return pair
		}
	}
	return ""
}

func (r response) turnedAway(status int, cause string) {
	r.t.Helper()
	testenv.Equal(r.t, sessionCookie(r.is(status, cause)), "")
}

// roster checks every account, each as "ADDRESS [ROLES] [GROUPS]".
func (s *site) roster(want ...string) {
	s.t.Helper()
	people, err := s.Directory.People(s.t.Context(), auth.Operator())
	testenv.Must(s.t, err)
	var got []string
	for _, p := range people {
		got = append(got, fmt.Sprint(p.Email, " ", p.Roles, " ", p.Groups))
	}
	testenv.Equal(s.t, got, want)
}

func (s *site) auditLog() string {
	return s.addPerson("auditor", models.RoleAuditor).api.get("/v1/audit/events").is(200).body
}

func TestSSORefusesWhatTheProviderDoesNotVouchFor(t *testing.T) {
	t.Parallel()
	s := newSSOSite(t, dbtest.SQLite(t), nil)
	const unverified = "no verified e-mail address"
	for _, c := range []struct {
		claim string
		value any
		cause string
	}{
		{"email_verified", false, unverified},
		{"email_verified", "false", unverified},
		{"email_verified", nil, unverified},
		{"email", nil, unverified},
		{"email", "\u212Aim@example.com", unverified},
		{"groups", nil, "You have no role"},
		{"groups", []string{"staff", "Finance"}, "You have no role"},
		{"groups", []any{"Staff", 1}, "neither text nor a list"},
	} {
		said := claims{"groups": inSupport}
		said[c.claim] = c.value
		s.arrive("ana", said).turnedAway(403, c.cause)
	}
	s.roster()
}

func TestSSORefusesAnAnswerThatFailsItsChecks(t *testing.T) {
	t.Parallel()
	s, provider := newStandInSite(t, dbtest.SQLite(t), nil)
	for _, said := range []claims{
		{"nonce": "another"},
		{"nonce": nil},
		{"aud": "another"},
		{"azp": "another"},
		{"iss": provider.URL + "/other"},
		{"exp": time.Now().Add(-time.Minute).Unix()},
		{"sub": ""},
		{"forged": true},
	} {
		said["groups"] = inSupport
		s.arrive("ana", said).turnedAway(401, "did not pass")
	}
	s.arrive("ana", claims{"userinfo": claims{"sub": "ben", "groups": inSupport}}).turnedAway(401, "did not pass")
	s.roster()
}

func TestAnSSOFlowWorksOnceInItsOwnBrowserOnAnyServer(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, db *models.DB) {
		s, _ := newStandInSite(t, db, nil)
		said := claims{"groups": inSupport}
		browser, callback := s.visit("?next=/history", "ana", said)
		other, otherCallback := s.visit("?next=//other.example", "ana", said)
		s.stranger().get(callback).turnedAway(401, "Start again")
		other.get(callback).turnedAway(401, "Start again")
		code, _, _ := strings.Cut(callback, "&")
		_, otherState, _ := strings.Cut(otherCallback, "&")
		other.get(code+"&"+otherState).turnedAway(503, "no usable answer")
		other.get("/signin/oidc/callback"+"?error=access_denied&"+otherState).turnedAway(401, "access_denied")
		s.roster()

		second, err := New(s.config)
		testenv.Must(t, err)
		visitor{site: &site{Server: second, t: t}, header: browser.header}.get(callback).redirects("/history")
		browser.get(callback).turnedAway(401, "already used")
		other.get(otherCallback).redirects("/")
	})
}

func TestAProviderThatIsDownOrRefusesTheClientIsExplained(t *testing.T) {
	t.Parallel()
	s, provider := newStandInSite(t, dbtest.SQLite(t), func(c *auth.ProviderConfig, _ *auth.Options) { c.ClientSecret = "a-mistyped-secret" })
	provider.SetDown(true)
	s.stranger().get("/signin/oidc").turnedAway(503, "no usable answer")
	provider.SetDown(false)
	s.arrive("ana", claims{"groups": inSupport}).turnedAway(503, "no usable answer")
	testenv.Contains(t, s.logged(), "down for maintenance", "status 400 invalid_grant")
	s.roster()
}

func TestEachSignInReplacesAccessAndRecountsVotes(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, db *models.DB) {
		s := newSSOSite(t, db, nil)
		ana, action := s.addPerson("ana", models.RoleAdmin, "legal"), s.propose("pay", `{"amount": 5000}`)
		s.enter("ana", claims{"groups": inSupport}).submit("/actions/"+action.ID+"/votes", ballotForm(api.Approve, action)).is(303)
		s.roster("ana@example.com [reviewer] [support]")
		s.awaitApprovals(action, 1)

		s.arrive("ana", nil).turnedAway(403, "no role")
		s.roster("ana@example.com [] []")
		s.awaitApprovals(action, 0)
		ana.browser.get("/").redirects("/signin")
		ana.api.get("/v1/actions").is(401)
		s.stranger().submit("/signin", url.Values{"email": {ana.email}, "password": {password}}).is(401)
		testenv.Contains(t, s.auditLog(), "person.linked", "person.access_changed", "person.sign_in_failed")
		s.toolGot()
	})
}

func (s *site) awaitApprovals(action *api.Action, want int) {
	s.t.Helper()
	testenv.Eventually(s.t, fmt.Sprint(want, " approvals count"), func() bool {
		stored, err := models.Find[models.Action](s.db.Read(s.t.Context()).Where("id = ?", action.ID))
		return err == nil && stored.ApprovalsGiven == want
	})
}

func TestOneHumanIsOnePerson(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, db *models.DB) {
		s, ctx, operator := newSSOSite(t, db, nil), t.Context(), auth.Operator()
		as := func(name string) claims {
			return claims{"email": name + "@example.com", "groups": []string{"Staff", "Support Team", "Finance"}}
		}
		ana, large := s.addPerson("ana", models.RoleReviewer, "support"), s.propose("pay", `{"amount": 5000}`)
		ana.api.post("/v1/actions/"+large.ID+"/votes", ballotJSON(api.Approve, large)).is(200)
		s.enter("first", as("ana"))
		renamed := s.enter("first", as("anna"))
		renamed.submit("/actions/"+large.ID+"/votes", ballotForm(api.Approve, large)).is(303)
		s.now(large, api.StatusPending)
		for _, address := range []string{"ana", "anna"} {
			s.arrive("second", as(address)).turnedAway(403, "another identity")
			body := `{"tool": "pay", "arguments": {"amount": 5}, "on_behalf_of": "` + address + `@example.com"}`
			own := new(decode[api.Action](s.bearer(s.key).post("/v1/actions?wait=60&until=pending", body).is(201)))
			renamed.submit("/actions/"+own.ID+"/votes", ballotForm(api.Approve, own)).is(403, "You asked for this")
			testenv.Lacks(t, renamed.get("/?tab=mine").is(200).body, own.ID)
		}
		_, err := s.Directory.AddPerson(ctx, operator, auth.NewPerson{Email: "anna@example.com", Roles: []models.Role{models.RoleReviewer}})
		testenv.Equal(t, api.ProblemCodeOf(err), api.ProblemAlreadyExists)
		s.roster("ana@example.com [reviewer] [finance support]")

		spare := s.addPerson("spare", models.RoleReviewer)
		s.arrive("first", as("spare")).turnedAway(409, "disable the spare account")
		_, err = s.Directory.Disable(ctx, operator, spare.email)
		testenv.Must(t, err)
		s.enter("first", as("spare"))
		_, err = s.Directory.Enable(ctx, operator, spare.email)
		testenv.Equal(t, api.ProblemCodeOf(err), api.ProblemAlreadyExists)

		testenv.Must(t, s.Directory.Unlink(ctx, operator, ana.email))
		renamed.get("/").redirects("/signin")
		s.enter("second", as("anna")).get("/account").is(200, ana.email)
		_, err = s.Directory.Disable(ctx, operator, ana.email)
		testenv.Must(t, err)
		s.arrive("second", as("fresh")).turnedAway(403, "disabled")
		s.arrive("third", as("ana")).turnedAway(403, "disabled")

		// Moving to the spare account does not shed the first one's addresses.
		_, err = s.Directory.Enable(ctx, operator, spare.email)
		testenv.Must(t, err)
		testenv.Must(t, s.Directory.Unlink(ctx, operator, ana.email))
		body := `{"tool": "pay", "arguments": {"amount": 6}, "on_behalf_of": "ana@example.com"}`
		own := new(decode[api.Action](s.bearer(s.key).post("/v1/actions?wait=60&until=pending", body).is(201)))
		s.enter("second", as("spare")).submit("/actions/"+own.ID+"/votes", ballotForm(api.Approve, own)).is(403, "You asked for this")
		s.toolGot()
	})
}

func TestWithPasswordsOffAndNoRoleMappingOnlyAddedPeopleGetIn(t *testing.T) {
	t.Parallel()
	s := newSSOSite(t, dbtest.SQLite(t), func(c *auth.ProviderConfig, o *auth.Options) {
		c.Roles, c.GroupsClaim, o.PasswordsOff = nil, "realm.teams", true
	})
	ctx, before, admin := t.Context(), s.Directory.With(auth.DefaultOptions()), []models.Role{models.RoleAdmin}
	setup, err := before.SetupLink(ctx)
	testenv.Must(t, err)
	const off = "Passwords are turned off"
	form := url.Values{"email": {"ana@example.com"}, "password": {password}, "current": {password}}
	s.stranger().submit("/setup/"+setup, form).turnedAway(403, off)
	s.arrive("ana", claims{"groups": inSupport}).turnedAway(403, "no account here")
	s.roster()

	_, err = before.AddPerson(ctx, auth.Operator(), auth.NewPerson{Email: "ana@example.com", Roles: admin, Password: new(password)})
	testenv.Must(t, err)
	invitation, err := before.Invite(ctx, auth.Operator(), "ana@example.com")
	testenv.Must(t, err)
	s.stranger().submit("/invitations/"+invitation, form).turnedAway(403, off)
	s.stranger().submit("/signin", form).turnedAway(403, off)
	testenv.Lacks(t, s.stranger().get("/signin").is(200, "single sign-on").body, `type="password"`)
	_, err = s.Directory.Invite(ctx, auth.Operator(), "ana@example.com")
	testenv.Contains(t, fmt.Sprint(err), off)

	ana := s.enter("ana", claims{"realm": claims{"teams": []string{"Finance"}}})
	ana.submit("/account/password", form).turnedAway(403, off)
	added := ana.submit("/admin/people", url.Values{"email": {"ben@example.com"}, "role": {"auditor"}}).is(303)
	testenv.Lacks(t, added.header.Get("Set-Cookie"), "invitations")
	s.enter("ben", nil)
	s.roster("ana@example.com [admin] [finance]", "ben@example.com [auditor] []")
}

func TestASilentSSOIsNoRecentSignIn(t *testing.T) {
	t.Parallel()
	s, _ := newStandInSite(t, dbtest.SQLite(t), nil)
	s.publish(recentPolicy)
	action := s.propose("pay", `{"amount": 5}`)
	for _, signedIn := range []any{nil, time.Now().Add(-time.Hour).Unix(), time.Now().Add(time.Hour).Unix()} {
		said := claims{"groups": inSupport, "auth_time": signedIn}
		s.enter("ana", said).submit("/actions/"+action.ID+"/votes", ballotForm(api.Approve, action)).is(403, "within the last 10m")
		browser, callback := s.visit("?again=1", "ana", said)
		browser.get(callback).turnedAway(403, "must honour max_age")
	}
	s.now(action, api.StatusPending)
	s.toolGot()
}
