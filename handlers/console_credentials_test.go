package handlers

import (
	"net/url"
	"strings"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
)

func (s *site) secret(secret string, err error) string {
	s.t.Helper()
	testenv.Must(s.t, err)
	return secret
}

func TestANewPasswordEndsTokensUnlessThePersonKeepsThem(t *testing.T) {
	eachSite(t, func(t *testing.T, s *site) {
		const ana = "ana@example.com"
		ctx, operator := t.Context(), auth.Operator()
		newToken := func() visitor { return s.bearer(s.secret(s.Directory.CreateToken(ctx, operator, ana))) }
		newLink := func() string { return "/invitations/" + s.secret(s.Directory.Invite(ctx, operator, ana)) }
		var browser visitor
		choose := func(path string, keep bool) {
			form := url.Values{"current": {password}, "password": {password}}
			if keep {
				form.Set("keep_tokens", "on")
			}
			browser = s.stranger().with("Cookie", sessionCookie(browser.submit(path, form).is(303)))
		}
		s.secret(s.Directory.AddPerson(ctx, operator, auth.NewPerson{Email: ana, Roles: []models.Role{models.RoleAuditor}}))
		bystander := s.addPerson("ben", models.RoleAuditor)

		browser = s.stranger()
		first, link := newToken(), newLink()
		testenv.Lacks(t, browser.get(link).is(200).body, "keep_tokens")
		choose(link, false)
		first.get("/v1/actions").is(200)

		for _, newForm := range []func() string{func() string { return "/account/password" }, newLink} {
			token := newToken()
			browser.get(strings.TrimSuffix(newForm(), "/password")).is(200, `name="keep_tokens"`)
			refused := url.Values{"current": {password}, "password": {"short"}, "keep_tokens": {"on"}}
			browser.submit(newForm(), refused).is(422, `name="keep_tokens" checked`)
			choose(newForm(), true)
			token.get("/v1/actions").is(200)
			choose(newForm(), false)
			token.get("/v1/actions").refused(401, api.ProblemUnauthenticated)
		}
		first.get("/v1/actions").refused(401, api.ProblemUnauthenticated)
		events := bystander.api.get("/v1/audit/events").is(200).body
		testenv.Equal(t, strings.Count(events, "person.token_revoked"), 3)
	})
}

func TestNoCredentialFromABackupWorksUntilItIsReinstated(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, db *models.DB) {
		const cause = "twokey resume"
		s, ctx, operator := newSSOSite(t, db, nil), t.Context(), auth.Operator()
		staff := func(name string) claims { return claims{"email": name + "@example.com", "groups": inSupport} }
		signIn := func(password string) response {
			return s.stranger().submit("/signin", url.Values{"email": {"ana@example.com"}, "password": {password}})
		}
		ana, bot := s.addPerson("ana", models.RoleAdmin), s.bearer(s.addAgent("restored"))
		s.addAgent("rotated")
		session := s.enter("sam", staff("sam"))
		link := "/invitations/" + s.secret(s.Directory.Invite(ctx, operator, "ana@example.com"))
		testenv.Must(t, db.Write(ctx, auth.SuspendCredentials))

		bot.get("/v1/tools").refused(401, api.ProblemUnauthenticated, cause)
		ana.api.get("/v1/actions").refused(401, api.ProblemUnauthenticated, cause)
		signIn("a wrong guess").turnedAway(401, "password is wrong")
		for range 6 { // The right password must not count towards a lock-out.
			signIn(password).turnedAway(401, cause)
		}
		for _, name := range []string{"sam", "ana", "newcomer"} {
			s.arrive(name, staff(name)).turnedAway(401, cause)
		}

		// What the operator makes after the restore works, and opens nothing else.
		s.bearer(s.secret(s.Directory.RotateAgent(ctx, operator, "rotated"))).get("/v1/tools").is(200)
		s.secret(s.Directory.AcceptInvitation(ctx, s.secret(s.Directory.Invite(ctx, operator, "sam@example.com")), auth.NewPassword{Text: password}, ""))
		s.secret(s.Directory.SignIn(ctx, "sam@example.com", password, ""))
		s.arrive("sam", staff("sam")).turnedAway(401, cause)
		s.addPerson("fresh", models.RoleAdmin).browser.get("/admin").is(200, "Run twokey resume")
		admin, err := s.Directory.Bearer(ctx, s.secret(s.Directory.CreateToken(ctx, operator, "ana@example.com")))
		testenv.Must(t, err)
		_, err = s.Directory.Reinstate(ctx, admin)
		testenv.ErrorIs(t, err, api.ProblemForbidden)

		_, err = s.Directory.Reinstate(ctx, operator)
		testenv.Must(t, err)
		bot.get("/v1/tools").is(200)
		ana.api.get("/v1/actions").is(200)
		signIn(password).redirects("/")
		s.enter("sam", staff("sam"))
		s.enter("newcomer", staff("newcomer"))
		session.get("/").redirects("/signin")
		s.stranger().get(link).is(410)
	})
}
