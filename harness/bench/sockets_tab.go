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
	conn *websocket.Conn
	// listed is the queue's page, in order, and markup holds its rows.
	listed  []string
	markup  map[string]string
	hasCard bool
}

type tabScreen struct {
	Queue string   `json:"queue"`
	Rows  []string `json:"rows"`
	Card  string   `json:"card"`
}

type tabFragment struct {
	ID   string `json:"id"`
	HTML string `json:"html"`
}

type tabUpdate struct {
	Left   []string `json:"left"`
	Placed []struct {
		ID string `json:"id"`
		At int    `json:"at"`
	} `json:"placed"`
	Rows []tabFragment `json:"rows"`
	Card *tabFragment  `json:"card"`
}

// rowArrival is a row that has newly come to a tab.
type rowArrival struct {
	id string
	at time.Time
}

func (r *rig) dial(ctx context.Context, session *http.Cookie) (*browserTab, error) {
	header := http.Header{"Origin": {r.url}, "Cookie": {session.Name + "=" + session.Value}}
	conn, handshake, err := websocket.DefaultDialer.DialContext(ctx, "ws"+strings.TrimPrefix(r.url, "http")+"/live", header)
	if err != nil {
		return nil, fmt.Errorf("open a socket: %w", err)
	}
	return &browserTab{conn: conn, markup: map[string]string{}}, handshake.Body.Close()
}

// openTab returns once the tab has its rows, and the card if one is named.
func (r *rig) openTab(ctx context.Context, session *http.Cookie, card string) (*browserTab, error) {
	tab, err := r.dial(ctx, session)
	if err != nil {
		return nil, err
	}
	err = errors.Join(tab.report(tabScreen{Card: card}), tab.conn.SetReadDeadline(time.Now().Add(time.Minute)))
	for err == nil && (len(tab.listed) == 0 || (card != "" && !tab.hasCard)) {
		err = tab.read(nil)
	}
	if err != nil {
		return nil, errors.Join(err, tab.conn.Close())
	}
	return tab, tab.conn.SetReadDeadline(time.Time{})
}

func (tab *browserTab) report(shown tabScreen) error {
	message, err := json.Marshal(shown)
	if err != nil {
		return err
	}
	return tab.conn.WriteMessage(websocket.TextMessage, message)
}

// read applies one update. A row has arrived once it has both its place and its markup.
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
	tab.hasCard = tab.hasCard || u.Card != nil
	for _, row := range u.Rows {
		tab.markup[row.ID] = row.HTML
	}
	for _, id := range u.Left {
		tab.unlist(id)
		delete(tab.markup, id)
	}
	for _, row := range u.Placed {
		tab.unlist(row.ID)
	}
	for _, row := range u.Placed {
		if row.At > len(tab.listed) || !strings.Contains(tab.markup[row.ID], row.ID) {
			return fmt.Errorf("an update does not fit the page: %s", message)
		}
		if tab.listed = slices.Insert(tab.listed, row.At, row.ID); arrivals != nil {
			arrivals <- rowArrival{row.ID, at}
		}
	}
	return nil
}

func (tab *browserTab) unlist(id string) {
	if i := slices.Index(tab.listed, id); i >= 0 {
		tab.listed = slices.Delete(tab.listed, i, i+1)
	}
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
	for page := 0; pauseFor(ctx, 50*time.Millisecond) == nil; page++ {
		if tab.report(tabScreen{Queue: fmt.Sprintf("page=%04000d", page%2), Rows: rows}) != nil {
			return true
		}
	}
	return false
}
