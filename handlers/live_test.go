package handlers

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/gorilla/websocket"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals"
	"github.com/twokey/twokey/internal/auth"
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

func (v visitor) watch(shown screen) *websocket.Conn {
	v.site.t.Helper()
	conn, status := v.with("Origin", v.site.BaseURL).dial()
	testenv.Equal(v.site.t, status, http.StatusSwitchingProtocols)
	testenv.Must(v.site.t, conn.WriteMessage(websocket.TextMessage, canon.Marshal(shown)))
	return conn
}

// heard is a message as a page gets it.
type heard struct {
	Counts   map[approvals.Tab]int `json:"counts"`
	NoWorker bool                  `json:"noWorker"`
	Listed   []fragment            `json:"listed"`
	Departed []fragment            `json:"departed"`
	Next     string                `json:"next"`
	Card     *fragment             `json:"card"`
}

// nextUpdate reads until an update is as wanted.
func nextUpdate(t testing.TB, conn *websocket.Conn, wanted func(heard) bool) heard {
	t.Helper()
	for {
		var u heard
		_, message, err := conn.ReadMessage()
		testenv.Must(t, err)
		testenv.Must(t, json.Unmarshal(message, &u))
		if u.Counts != nil && wanted(u) {
			return u
		}
	}
}

func anyUpdate(heard) bool { return true }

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
		conn := support.browser.watch(screen{Queue: new("")})
		testenv.Equal(t, len(nextUpdate(t, conn, anyUpdate).Listed), 0)

		action := s.propose("pay", `{"amount": 5}`)
		arrived := nextUpdate(t, conn, func(u heard) bool { return len(u.Listed) == 1 && u.Counts[approvals.TabNeedsMe] == 1 })
		testenv.Contains(t, arrived.Listed[0].HTML, action.ID, "$5.00")

		// Naming an action's id gets an outsider nothing.
		naming := screen{Queue: new("tab=all"), Rows: []string{action.ID, "\x00"}, Card: action.ID}
		testenv.Equal(t, nextUpdate(t, outsider.browser.watch(naming), anyUpdate), heard{Counts: approvals.Counts{}.ByTab()})

		conn = support.browser.watch(naming)
		support.api.post("/v1/actions/"+action.ID+"/votes", ballotJSON(api.Reject, action)).is(200)
		var row, card string
		nextUpdate(t, conn, func(u heard) bool {
			if len(u.Departed) == 1 {
				row += u.Departed[0].HTML
			}
			if u.Card != nil {
				card = u.Card.HTML
			}
			return row != "" && strings.Contains(card, "Rejected by")
		})
		testenv.Contains(t, row, "settled", "by "+support.email)

		// A row that has not changed is named, and not sent again.
		s.propose("pay", `{"amount": 6}`)
		testenv.Equal(t, nextUpdate(t, conn, func(u heard) bool { return len(u.Listed) == 1 }).Departed, []fragment{{ID: action.ID}})
	})
}

func TestDisablingAPersonEndsTheirSocketSessionAndToken(t *testing.T) {
	eachSite(t, func(t *testing.T, s *site) {
		support := s.addPerson("support", models.RoleReviewer, "support")
		conn := support.browser.watch(screen{})
		nextUpdate(t, conn, anyUpdate)
		_, err := s.Directory.Disable(t.Context(), auth.Operator(), support.email)
		for err == nil {
			_, _, err = conn.ReadMessage()
		}
		if !websocket.IsCloseError(err, closeSignedOut) {
			t.Fatalf("the socket ended with %v", err)
		}
		support.browser.get("/").redirects("/signin")
		support.api.get("/v1/actions").refused(401, api.ProblemUnauthenticated)
	})
}
