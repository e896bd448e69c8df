package handlers

import (
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/passkey/passkeytest"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
)

// onLocalhost gives the site a name, since there are no passkeys at an IP address.
func (s *site) onLocalhost() *site {
	s.BaseURL = strings.Replace(s.BaseURL, "127.0.0.1", "localhost", 1)
	return s
}

func (v visitor) offerPasskey(device passkeytest.Device) url.Values {
	v.site.t.Helper()
	return url.Values{"passkey_label": {"Laptop"}, "passkey": {device.Create(v.get("/account/passkeys/options").is(200).body)}}
}

func (v visitor) addPasskey() passkeytest.Device {
	v.site.t.Helper()
	device := passkeytest.New(v.site.t, v.site.BaseURL)
	v.submit("/account/passkeys", v.offerPasskey(device)).redirects("/account")
	return device
}

func (v visitor) removePasskey(device passkeytest.Device) response {
	return v.submit("/account/passkeys/remove", url.Values{"passkey_id": {device.ID()}})
}

func (s *site) signInForm(device passkeytest.Device) url.Values {
	return url.Values{"passkey": {device.Sign(s.stranger().get("/signin/passkey/options").is(200).body)}}
}

func (s *site) signInWith(device passkeytest.Device) response {
	return s.stranger().submit("/signin/passkey", s.signInForm(device))
}

func TestAPasskeySignsItsOwnerInUntilItIsRemoved(t *testing.T) {
	eachSite(t, func(t *testing.T, s *site) {
		ana, ben := s.onLocalhost().addPerson("ana", models.RoleReviewer), s.addPerson("ben", models.RoleAdmin)
		device := ana.browser.addPasskey()
		testenv.Lacks(t, ana.browser.get("/account").is(200, "Laptop", "Fingerprint").body, "A passkey was added")

		form := s.signInForm(device)
		entered := s.signedIn(s.stranger().submit("/signin/passkey", form).redirects("/"))
		entered.get("/").is(200, ana.email, "A passkey was added to your account")
		s.stranger().submit("/signin/passkey", form).turnedAway(422, "already used")

		careless, elsewhere, copied := device, device, passkeytest.New(t, s.BaseURL)
		careless.SkipsVerification, elsewhere.Origin, copied.RawID = true, "http://localhost:1", device.RawID
		s.signInWith(careless).turnedAway(422, "did not check who you are")
		s.signInWith(elsewhere).turnedAway(422, "another address")
		s.signInWith(copied).turnedAway(422, "not that passkey")
		s.signInWith(passkeytest.New(t, s.BaseURL)).turnedAway(401, "not on any account")
		for answer, cause := range map[string]string{
			"": "No passkey answered", "{}": "cannot be read", strings.Repeat("x", 20_000): "longer than",
			device.Sign(`{"challenge": "bWFkZSB1cA"}`):                     "has expired",
			device.Sign(ana.browser.get("/account/passkeys/options").body): "has expired",
		} {
			dbtest.Exec(t, s.db, "DELETE FROM sign_in_attempts")
			s.stranger().submit("/signin/passkey", url.Values{"passkey": {answer}}).turnedAway(422, cause)
		}

		ben.browser.removePasskey(device).is(404, "no such passkey")
		ana.browser.removePasskey(device).redirects("/account")
		entered.get("/").redirects("/signin")
		ana.browser.get("/account").is(200, "You have no passkeys")
		s.signInWith(device).turnedAway(401, "not on any account")
		ana.browser.submit("/account/passkeys", ana.browser.offerPasskey(device)).is(409, "added before")
		testenv.Contains(t, s.auditLog(), "person.passkey_added", "person.passkey_removed", `"public_key"`, device.ID())
	})
}

func TestAddingAPasskeyTakesAFreshSessionAndAVerifiedUser(t *testing.T) {
	t.Parallel()
	s := newSite(t, dbtest.SQLite(t), nil).onLocalhost()
	ana, ben := s.addPerson("ana", models.RoleReviewer).browser, s.addPerson("ben", models.RoleReviewer).browser
	device := passkeytest.New(t, s.BaseURL)
	careless := device
	careless.SkipsVerification = true
	ana.submit("/account/passkeys", ana.offerPasskey(careless)).is(422, "did not check who you are")
	ana.submit("/account/passkeys", ben.offerPasskey(device)).is(422, "has expired")
	unnamed := ana.offerPasskey(device)
	unnamed.Set("passkey_label", " ")
	ana.submit("/account/passkeys", unnamed).is(422, "needs a label")

	form := ana.offerPasskey(device)
	s.age(auth.FreshSession + time.Second)
	ana.submit("/account/passkeys", form).is(422, "within the last 10 minutes")
	ana.get("/account/passkeys/options").is(422, "Sign in again")
	ana.get("/account").is(200, "Sign in again", "You have no passkeys")
}

func TestPasskeysSayWhyAnAddressWillNotDo(t *testing.T) {
	t.Parallel()
	s := newSite(t, dbtest.SQLite(t), nil)
	ana := s.addPerson("ana", models.RoleReviewer).browser
	ana.get("/account").is(200, "is an IP address", "TWOKEY_BASE_URL")
	testenv.Lacks(t, s.stranger().get("/signin").body, "with a passkey")
	s.onLocalhost()
	device := ana.addPasskey()

	s.BaseURL = "http://twokey.example"
	ana.get("/account").is(200, "need https")
	s.BaseURL, device.Origin = "http://moved.localhost", "http://moved.localhost"
	ana.get("/account").is(200, "made for localhost, so it does not work")
	s.signInWith(device).turnedAway(422, "made for localhost")
	s.BaseURL, device.Origin = "http://localhost:1", "http://localhost:1"
	s.signInWith(device).redirects("/")
}

func TestNoPasskeyOutlivesItsHoldersAccess(t *testing.T) {
	t.Parallel()
	s, ctx, operator := newSite(t, dbtest.SQLite(t), nil).onLocalhost(), t.Context(), auth.Operator()
	must := func(_ any, err error) { testenv.Must(t, err) }
	for name, end := range map[string]func(email string, device passkeytest.Device){
		"reset": func(email string, _ passkeytest.Device) { must(s.Directory.Reset(ctx, operator, email)) },
		"disabled": func(email string, _ passkeytest.Device) {
			must(s.Directory.Disable(ctx, operator, email))
			must(s.Directory.Enable(ctx, operator, email))
		},
		"invited": func(email string, _ passkeytest.Device) {
			link, err := s.Directory.Invite(ctx, operator, email)
			testenv.Must(t, err)
			must(s.Directory.AcceptInvitation(ctx, link, auth.NewPassword{Text: password, KeepTokens: true}, "test"))
		},
		"removed": func(email string, device passkeytest.Device) {
			testenv.Equal(t, api.ProblemCodeOf(s.Directory.RemovePasskey(ctx, auth.Caller{}, email, device.ID())), api.ProblemForbidden)
			testenv.Must(t, s.Directory.RemovePasskey(ctx, operator, email, device.ID()))
		},
		"backdated": func(_ string, device passkeytest.Device) {
			dbtest.Exec(t, s.db, "UPDATE passkeys SET created_at = 1 WHERE id = ?", device.ID())
		},
	} {
		holder := s.addPerson(name, models.RoleReviewer)
		device := holder.browser.addPasskey()
		end(holder.email, device)
		s.signInWith(device).turnedAway(401, "not on any account")
	}

	device := s.addPerson("restored", models.RoleReviewer).browser.addPasskey()
	testenv.Must(t, s.db.Write(ctx, auth.SuspendCredentials))
	s.signInWith(device).turnedAway(401, "twokey resume")
	must(s.Directory.Reinstate(ctx, operator))
	s.signInWith(device).redirects("/")
}

func TestAPasskeyIsARecentSignInButKeepsNoOneInWhomTheProviderHasDropped(t *testing.T) {
	t.Parallel()
	s, _ := newStandInSite(t, dbtest.SQLite(t), nil)
	s.onLocalhost().publish(recentPolicy)
	action, silent := s.propose("pay", `{"amount": 5}`), claims{"groups": inSupport, "auth_time": nil}
	approve := func(browser visitor) response {
		return browser.submit("/actions/"+action.ID+"/votes", ballotForm(api.Approve, action))
	}
	ana := s.enter("ana", silent)
	device := ana.addPasskey()
	approve(ana).is(403, "within the last 10m")
	approve(s.signedIn(s.signInWith(device))).is(303)
	s.now(action, api.StatusSucceeded)

	pass := func(d time.Duration) {
		dbtest.Exec(t, s.db, "UPDATE people SET vouched_at = vouched_at - ?", d.Microseconds())
		dbtest.Exec(t, s.db, "UPDATE credentials SET expires_at = expires_at - ? WHERE kind = 'session'", d.Microseconds())
	}
	pass(auth.SessionLifetime - time.Hour)
	late := s.signedIn(s.signInWith(device))
	late.get("/").is(200)
	pass(time.Hour)
	late.get("/").redirects("/signin")
	s.signInWith(device).turnedAway(401, "Use single sign-on first")

	s.enter("ana", silent)
	s.signInWith(device).redirects("/")
	s.arrive("ana", claims{"groups": []string{"Alumni"}}).turnedAway(403, "no role")
	s.signInWith(device).turnedAway(403, "has no role")
	s.enter("ana", silent)
	testenv.Must(t, s.Directory.Unlink(t.Context(), auth.Operator(), "ana@example.com"))
	s.signInWith(device).turnedAway(401, "not on any account")
}
