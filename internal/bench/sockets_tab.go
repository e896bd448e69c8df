package bench

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/gorilla/websocket"
)

// browserTab speaks on the socket as the inbox page does.
type browserTab struct {
	conn  *websocket.Conn
	shown struct {
		Queue       string   `json:"queue"`
		Rows        []string `json:"rows"`
		Card        string   `json:"card"`
		CardVersion string   `json:"cardVersion"`
	}
}

type tabRow struct {
	ID   string `json:"id"`
	HTML string `json:"html"`
}

type tabUpdate struct {
	Listed []tabRow `json:"listed"`
	Card   *tabRow  `json:"card"`
}

// rowArrival is a row that has newly come to a tab.
type rowArrival struct {
	id string
	at time.Time
}

func (o *office) dial(ctx context.Context, session *http.Cookie) (*browserTab, error) {
	header := http.Header{"Origin": {o.url}, "Cookie": {session.Name + "=" + session.Value}}
	conn, handshake, err := websocket.DefaultDialer.DialContext(ctx, "ws"+strings.TrimPrefix(o.url, "http")+"/live", header)
	if err != nil {
		return nil, fmt.Errorf("open a socket: %w", err)
	}
	return &browserTab{conn: conn}, handshake.Body.Close()
}

// openTab returns once the tab has its rows, and the card if one is named.
func (o *office) openTab(ctx context.Context, session *http.Cookie, card string) (*browserTab, error) {
	tab, err := o.dial(ctx, session)
	if err != nil {
		return nil, err
	}
	tab.shown.Card = card
	err = errors.Join(tab.report(), tab.conn.SetReadDeadline(time.Now().Add(time.Minute)))
	for err == nil && (len(tab.shown.Rows) == 0 || (card != "" && tab.shown.CardVersion == "")) {
		err = tab.read(nil)
	}
	if err != nil {
		return nil, errors.Join(err, tab.conn.Close())
	}
	return tab, tab.conn.SetReadDeadline(time.Time{})
}

func (tab *browserTab) report() error {
	message, err := json.Marshal(tab.shown)
	if err != nil {
		return err
	}
	return tab.conn.WriteMessage(websocket.TextMessage, message)
}

// read applies one update. A row that has left stays on screen until a few more have.
func (tab *browserTab) read(arrivals chan<- rowArrival) error {
	var u tabUpdate
	_, message, err := tab.conn.ReadMessage()
	at := time.Now()
	if err != nil {
		return err
	}
	if err := json.Unmarshal(message, &u); err != nil {
		return err
	}
	changed := u.Card != nil
	if changed {
		_, version, _ := strings.Cut(u.Card.HTML, `data-version="`)
		tab.shown.CardVersion, _, _ = strings.Cut(version, `"`)
	}
	for _, row := range u.Listed {
		if row.HTML == "" || slices.Contains(tab.shown.Rows, row.ID) {
			continue
		}
		if changed, tab.shown.Rows = true, append(tab.shown.Rows, row.ID); arrivals != nil && strings.Contains(row.HTML, row.ID) {
			arrivals <- rowArrival{row.ID, at}
		}
	}
	if !changed {
		return nil
	}
	if len(tab.shown.Rows) > len(u.Listed)+5 {
		gone := slices.IndexFunc(tab.shown.Rows, func(id string) bool {
			return !slices.ContainsFunc(u.Listed, func(row tabRow) bool { return row.ID == id })
		})
		tab.shown.Rows = slices.Delete(tab.shown.Rows, gone, gone+1)
	}
	return tab.report()
}

// follow reads until the tab is closed. A tab that fails meanwhile shows by the rows that never come to it.
func (tab *browserTab) follow(arrivals chan<- rowArrival) (closeTab func()) {
	go func() {
		for tab.read(arrivals) == nil {
			continue
		}
	}()
	return func() { _ = tab.conn.Close() }
}

// stall never reads, and keeps asking for large pages, until ctx ends or the server gives the socket up.
func (tab *browserTab) stall(ctx context.Context, rows []string) (dropped bool) {
	defer tab.conn.Close()
	tab.shown.Rows = rows
	for page := 0; pauseFor(ctx, 50*time.Millisecond) == nil; page++ {
		if tab.shown.Queue = fmt.Sprintf("page=%04000d", page%2); tab.report() != nil {
			return true
		}
	}
	return false
}
