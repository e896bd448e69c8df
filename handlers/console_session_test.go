package handlers

import (
	"net/url"
	"testing"
	"time"

	"github.com/gorilla/websocket"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/handlers/live"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
)

const recentPolicy = testPolicy + "  - {name: recent, tools: [pay], decision: ask, recent_sign_in: 10m}\n"

// age makes every session older, since the database's clock cannot be set.
func (s *site) age(by time.Duration) {
	s.t.Helper()
	n := by.Microseconds()
	dbtest.Exec(s.t, s.db, "UPDATE credentials SET created_at = created_at - ?, used_at = used_at - ?, signed_in_at = signed_in_at - ? WHERE kind = 'session'", n, n, n)
}

func TestOnlyAPersonsOwnRequestsKeepASessionAlive(t *testing.T) {
	eachSite(t, func(t *testing.T, s *site) {
		support := s.addPerson("support", models.RoleReviewer, "support")
		lastUse := func() models.Instant {
			session, err := models.Find[models.Credential](s.db.Read(t.Context()).Where("kind = 'session'"))
			testenv.Must(t, err)
			return session.UsedAt
		}
		s.age(auth.SessionIdle - time.Hour)
		support.browser.get("/").is(200)
		noted := lastUse()
		support.browser.get("/").is(200)
		testenv.Equal(t, lastUse(), noted)

		s.age(auth.SessionIdle - time.Minute)
		conn := support.browser.watch(live.Screen{Queue: new("")})
		nextUpdate(t, conn, anyUpdate)
		support.browser.get("/live").is(403)
		s.age(time.Minute)
		var err error
		for err == nil {
			_, _, err = conn.ReadMessage()
		}
		if !websocket.IsCloseError(err, live.CloseSignedOut) {
			t.Fatalf("the socket ended with %v", err)
		}
		support.browser.get("/live").is(401)
		support.browser.get("/").redirects("/signin")
		support.api.get("/v1/actions").is(200)
	})
}

func TestABusySessionEndsAtItsLifetime(t *testing.T) {
	t.Parallel()
	s := newSite(t, dbtest.SQLite(t), func(c *Config) {
		c.Directory = c.Directory.With(auth.Options{SessionLifetime: time.Hour, SessionIdle: 30 * time.Minute})
	})
	browser := s.addPerson("support", models.RoleReviewer).browser
	for _, status := range []int{200, 200, 303} {
		s.age(20 * time.Minute)
		browser.get("/").is(status)
	}
}

func TestAnApprovalNeedsARecentSignInAndARejectionDoesNot(t *testing.T) {
	eachSite(t, func(t *testing.T, s *site) {
		s.publish(recentPolicy)
		support := s.addPerson("support", models.RoleReviewer, "support")
		action, unwanted := s.propose("pay", `{"amount": 5}`), s.propose("pay", `{"amount": 6}`)
		card := "/actions/" + action.ID
		testenv.Lacks(t, support.browser.get(card).is(200).body, "Sign in again")
		support.api.post("/v1"+card+"/votes", ballotJSON(api.Approve, action)).refused(403, api.ProblemSignInTooOld, "in the console")

		s.age(11 * time.Minute)
		support.browser.get(card).is(200, "within the last 10m", "Sign in again")
		support.browser.submit(card+"/votes", ballotForm(api.Approve, action)).is(403, "was refused: sign in too old")
		rejection := ballotForm(api.Reject, unwanted)
		rejection.Set("comment", "Not this one")
		support.browser.submit("/actions/"+unwanted.ID+"/votes", rejection).is(303)
		s.now(unwanted, api.StatusRejected)
		s.now(action, api.StatusPending)
		s.toolGot()

		renewed := s.signedIn(support.browser.submit("/signin", url.Values{"email": {support.email}, "password": {password}, "next": {card}}).redirects(card))
		support.browser.get("/").redirects("/signin")
		renewed.submit(card+"/votes", ballotForm(api.Approve, action)).is(303)
		s.now(action, api.StatusSucceeded)
	})
}

func TestANewDemandVoidsOnlyTheApprovalsThatWouldNotHaveMetIt(t *testing.T) {
	eachSite(t, func(_ *testing.T, s *site) {
		support, finance := s.addPerson("support", models.RoleReviewer, "support"), s.addPerson("finance", models.RoleReviewer, "finance")
		voided, kept := s.propose("pay", `{"amount": 5000}`), s.propose("pay", `{"amount": 6000}`)
		approve := func(p person, action *api.Action) {
			p.browser.submit("/actions/"+action.ID+"/votes", ballotForm(api.Approve, action)).is(303)
		}
		support.api.post("/v1/actions/"+voided.ID+"/votes", ballotJSON(api.Approve, voided)).is(200)
		approve(support, kept)

		// Whether or not a worker has looked again by the time of this vote, the last check does.
		s.publish(recentPolicy)
		approve(finance, voided)
		s.now(voided, api.StatusPending)
		s.awaitApprovals(voided, 1)
		s.toolGot()
		support.browser.get("/?tab=mine").is(200, voided.ID, "no longer counts")

		approve(support, voided)
		s.now(voided, api.StatusSucceeded)
		approve(finance, kept)
		s.now(kept, api.StatusSucceeded)
	})
}
