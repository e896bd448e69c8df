package handlers

import (
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/gorilla/websocket"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/inbox"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/handlers/live"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
)

// dial returns the socket, or nil, and the status of the handshake.
func (v visitor) dial() (*websocket.Conn, int) {
	t := v.site.t
	t.Helper()
	conn, handshake, err := websocket.DefaultDialer.DialContext(t.Context(), "ws"+strings.TrimPrefix(v.site.BaseURL, "http")+"/live", v.header)
	if handshake == nil {
		t.Fatal(err)
	}
	defer handshake.Body.Close()
	if conn != nil {
		t.Cleanup(func() { conn.Close() })
		testenv.Must(t, conn.SetReadDeadline(time.Now().Add(testenv.Patience)))
	}
	return conn, handshake.StatusCode
}

func (v visitor) watch(shown live.Screen) *websocket.Conn {
	v.site.t.Helper()
	conn, status := v.with("Origin", v.site.BaseURL).dial()
	testenv.Equal(v.site.t, status, http.StatusSwitchingProtocols)
	testenv.Must(v.site.t, conn.WriteMessage(websocket.TextMessage, canon.Marshal(shown)))
	return conn
}

// nextUpdate reads until an update is as wanted.
func nextUpdate(t testing.TB, conn *websocket.Conn, wanted func(live.Update) bool) live.Update {
	t.Helper()
	for {
		var u live.Update
		_, message, err := conn.ReadMessage()
		testenv.Must(t, err)
		testenv.Must(t, json.Unmarshal(message, &u))
		if u.Counts != nil && wanted(u) {
			return u
		}
	}
}

func cardSays(text string) func(live.Update) bool {
	return func(u live.Update) bool { return u.Card != nil && strings.Contains(u.Card.HTML, text) }
}

func anyUpdate(live.Update) bool { return true }

func TestTheSocketNeedsASessionAndThisOrigin(t *testing.T) {
	t.Parallel()
	s := newSite(t, dbtest.SQLite(t), nil)
	support := s.addPerson("support", models.RoleReviewer, "support")
	for v, want := range map[*visitor]int{
		new(support.browser.with("Origin", s.BaseURL)):               http.StatusSwitchingProtocols,
		new(support.browser.with("Origin", "https://other.example")): http.StatusForbidden,
		new(support.browser.with("Origin", "null")):                  http.StatusForbidden,
		new(support.browser):                                         http.StatusForbidden,
		new(support.api.with("Origin", s.BaseURL)):                   http.StatusUnauthorized,
	} {
		_, status := v.dial()
		testenv.Equal(t, status, want)
	}
}

func TestTheSocketFollowsAnActionForThoseWhoMaySeeIt(t *testing.T) {
	eachSite(t, func(t *testing.T, s *site) {
		support, outsider := s.addPerson("support", models.RoleReviewer, "support"), s.addPerson("outsider", models.RoleReviewer, "legal")
		conn := support.browser.watch(live.Screen{Queue: new("")})
		opening := nextUpdate(t, conn, anyUpdate)
		testenv.Contains(t, opening.Parts, support.email, `id="pauses"`)
		empty := live.Update{First: true, Counts: inbox.Counts{}.ByTab(), Parts: opening.Parts}
		testenv.Equal(t, opening, empty)

		action := s.propose("pay", `{"amount": 2000}`)
		arrived := nextUpdate(t, conn, anyUpdate)
		testenv.Equal(t, arrived.Placed, []live.Placement{{ID: action.ID}})
		testenv.Equal(t, arrived.Counts[inbox.TabNeedsMe], 1)
		testenv.Contains(t, arrived.Rows[0].HTML, action.ID, "$2,000.00")

		// Naming an action's id gets an outsider nothing.
		naming := live.Screen{Queue: new("tab=all"), Rows: []string{action.ID, "\x00"}, Card: action.ID}
		nextUpdate(t, outsider.browser.watch(naming), func(u live.Update) bool {
			testenv.Equal(t, u, live.Update{First: u.First, Counts: empty.Counts, Parts: u.Parts, Card: u.Card, Hidden: u.Hidden})
			return u.Card != nil && *u.Card == live.Fragment{ID: action.ID}
		})

		// A row that has left is followed to its end, though the page says nothing more.
		support.api.post("/v1/actions/"+action.ID+"/votes", ballotJSON(api.Approve, action)).is(200)
		left := nextUpdate(t, conn, anyUpdate)
		testenv.Equal(t, left.Left, []string{action.ID})
		testenv.Contains(t, left.Rows[0].HTML, "settled", "1 of 2 approvals")

		// Meanwhile it is not sent again.
		other := s.propose("pay", `{"amount": 6}`)
		for _, row := range nextUpdate(t, conn, func(u live.Update) bool { return slices.Equal(u.Placed, []live.Placement{{ID: other.ID}}) }).Rows {
			testenv.NotEqual(t, row, left.Rows[0])
		}

		rejected := func(u live.Update) bool {
			return slices.ContainsFunc(u.Rows, func(row live.Fragment) bool {
				return row.ID == action.ID && strings.Contains(row.HTML, "by "+support.email)
			})
		}
		onCard := support.browser.watch(naming)
		nextUpdate(t, onCard, cardSays("You have approved"))
		support.api.post("/v1/actions/"+action.ID+"/votes", ballotJSON(api.Reject, action)).is(200)
		nextUpdate(t, conn, rejected)
		nextUpdate(t, onCard, cardSays("Rejected by"))

		// A page that missed all this is put right by its first update, however many newer rows it names.
		for range live.MaxDeparted {
			naming.Rows = append(naming.Rows, models.NewID(models.ActionIDPrefix, models.InstantOf(time.Now())))
		}
		first := nextUpdate(t, support.browser.watch(naming), anyUpdate)
		testenv.True(t, first.First && rejected(first))
		testenv.Equal(t, first.Placed, []live.Placement{{ID: other.ID}})
	})
}

func TestTheCardOfABlockedActionFollowsItsBlocker(t *testing.T) {
	eachSite(t, func(t *testing.T, s *site) {
		support := s.addPerson("support", models.RoleReviewer, "support")
		// The same call takes the same target, and each keeps it, as the tool's answer leaves its outcome unknown.
		var line [3]*api.Action
		for i := range line {
			line[i] = s.propose("pay", `{"amount": 5, "to": "crash"}`)
			support.api.post("/v1/actions/"+line[i].ID+"/votes", ballotJSON(api.Approve, line[i])).is(200)
		}
		conn := support.browser.watch(live.Screen{Queue: new(""), Card: line[2].ID})
		for _, blocker := range line[:2] {
			// The last in line learns of its second blocker with no event.
			nextUpdate(t, conn, func(u live.Update) bool {
				return u.Card != nil && regexp.MustCompile(`id="blocker"[^/]*(/span>[^/]*)*/actions/`+blocker.ID).MatchString(u.Card.HTML)
			})
			s.now(blocker, api.StatusUnknown)
			testenv.Must(t, s.db.Write(t.Context(), func(tx *models.Tx) error {
				return tx.Exec("UPDATE actions SET in_flight_until = 0 WHERE id = ?", blocker.ID).Error
			}))
			support.api.post("/v1/actions/"+blocker.ID+"/resolve", `{"outcome": "failed", "comment": "Nothing was paid."}`).is(200)
		}
		nextUpdate(t, conn, cardSays(`data-status="unknown"`))
	})
}

func TestDisablingAPersonEndsTheirSocketSessionAndToken(t *testing.T) {
	eachSite(t, func(t *testing.T, s *site) {
		support := s.addPerson("support", models.RoleReviewer, "support")
		conn := support.browser.watch(live.Screen{})
		nextUpdate(t, conn, anyUpdate)
		_, err := s.Directory.Disable(t.Context(), auth.Operator(), support.email)
		for err == nil {
			_, _, err = conn.ReadMessage()
		}
		if !websocket.IsCloseError(err, live.CloseSignedOut) {
			t.Fatalf("the socket ended with %v", err)
		}
		support.browser.get("/").redirects("/signin")
		support.api.get("/v1/actions").refused(401, api.ProblemUnauthenticated)
	})
}
