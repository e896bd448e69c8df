package bench

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/gorilla/websocket"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/canon"
)

const (
	openSockets   = 1000
	tabsAPerson   = 4
	socketBacklog = 200
	stalledTabs   = 10
	// socketPhase outlasts the time for which the server waits on a stalled socket.
	socketPhase = 20 * time.Second
	// socketRest is the time from one action's rejection to the next submission.
	socketRest   = 100 * time.Millisecond
	socketTarget = 250 * time.Millisecond
)

func sockets(ctx context.Context, setup Setup) error {
	people := max(setup.scaled(openSockets)/tabsAPerson, stalledTabs)
	fmt.Fprintf(setup.Out, "%d reviewers with %d tabs each, every tab on one of %d pending cards. Each new action goes to all, and is then rejected.\n",
		people, tabsAPerson, socketBacklog)
	return officePlan.onEach(ctx, setup, func(r *rig) error {
		sessions, err := r.crowd(ctx, people)
		if err != nil {
			return err
		}
		cards, err := r.backlog(ctx, socketBacklog)
		if err != nil {
			return err
		}
		probe := rowProbe{rig: r, tabs: people * tabsAPerson}
		probe.arrivals = make(chan rowArrival, 10*probe.tabs)
		ctx, closeTabs := context.WithCancel(ctx)
		defer closeTabs()
		tabs := make([]*browserTab, probe.tabs)
		// The tabs outlive the group's own context.
		err = inParallel(ctx, len(tabs), 100, func(_ context.Context, i int) (err error) {
			tabs[i], err = r.openTab(ctx, sessions[i%people], cards[i%len(cards)])
			if err == nil {
				go tabs[i].follow(probe.arrivals)
			}
			return err
		})
		if err != nil {
			return err
		}
		if err := probe.measure(ctx, fmt.Sprintf("%d sockets", probe.tabs)); err != nil {
			return err
		}
		peak, err := sumOver(r, peakBytes)
		if err != nil {
			return err
		}
		r.note("peak resident size of the programs", megabytes(peak))

		for _, tab := range tabs[:stalledTabs] {
			tab.conn.Close()
		}
		probe.tabs -= stalledTabs
		stop := r.stallTabs(ctx, sessions[:stalledTabs], cards)
		err = probe.measure(ctx, fmt.Sprintf("%d of them stalled", stalledTabs))
		dropped := stop()
		r.judge("stalled until the server gave them up", fmt.Sprint(dropped), "all, or the figures above prove less", dropped == stalledTabs)
		return err
	})
}

// crowd copies a reviewer and their session, to spare hashing a password for each. Half are in finance.
func (r *rig) crowd(ctx context.Context, people int) (sessions []*http.Cookie, err error) {
	first, err := r.signIn(ctx, "sam@example.com", "--role", "reviewer", "--group", "support")
	for i := 0; i < people && err == nil; i++ {
		id, secret := fmt.Sprintf("'person_%d'", i), rand.Text()
		groups := []string{`'["support"]'`, `'["support","finance"]'`}[i%2]
		err = errors.Join(
			r.copyRows(ctx, "people", columns{"id": id, "email": id + " || '@example.com'", "group_names": groups}, "people AS t WHERE email = 'sam@example.com'"),
			r.copyRows(ctx, "credentials", columns{"hash": "'" + canon.DigestBytes([]byte(secret)) + "'", "person_id": id},
				"credentials AS t WHERE hash = '"+canon.DigestBytes([]byte(first.Value))+"'"),
		)
		sessions = append(sessions, &http.Cookie{Name: first.Name, Value: secret})
	}
	return sessions, err
}

// stallTabs opens a tab for each session that never reads. stop counts those on which the server was blocked.
func (r *rig) stallTabs(ctx context.Context, sessions []*http.Cookie, rows []string) (stop func() int64) {
	ctx, cancel := context.WithCancel(ctx)
	var stalling sync.WaitGroup
	var dropped atomic.Int64
	for _, session := range sessions {
		stalling.Go(func() {
			began := time.Now()
			// One that is dropped at once was refused, and never stalled.
			if tab, err := r.dial(ctx, session); err == nil && tab.stall(ctx, rows) && time.Since(began) > socketPhase/4 {
				dropped.Add(1)
			}
		})
	}
	return func() int64 {
		cancel()
		stalling.Wait()
		return dropped.Load()
	}
}

// rowProbe times one action after another, from before its submission until its row is in each tab.
type rowProbe struct {
	*rig
	tabs     int
	arrivals chan rowArrival
	sent     int
}

func (p *rowProbe) measure(ctx context.Context, phase string) error {
	before, err := sumOver(p.rig, ownCPU)
	if err != nil {
		return err
	}
	var samples []time.Duration
	for began := time.Now(); time.Since(began) < socketPhase; {
		more, err := p.once(ctx)
		if err = errors.Join(err, pauseFor(ctx, socketRest)); err != nil {
			return err
		}
		samples = append(samples, more...)
	}
	p.note(fmt.Sprintf("submit to row, %s, median of %d", phase, len(samples)), millis(percentile(samples, 50)))
	p.judgeTime(fmt.Sprintf("submit to row, %s, 99th percentile", phase), percentile(samples, 99), socketTarget)
	after, err := sumOver(p.rig, ownCPU)
	p.note("the programs' CPU time for each action", millis((after-before)/time.Duration(len(samples)/p.tabs)))
	return err
}

func (p *rowProbe) once(ctx context.Context) (samples []time.Duration, err error) {
	p.sent++
	began, timeout := time.Now(), time.After(time.Minute)
	// A large refund has the nearest deadline, and so lands on the first page.
	action, err := p.propose(ctx, p.key(p.sent), officeRefund(firstTemplateOrder+p.sent, 2000, "USD"), api.StatusPending)
	for err == nil && len(samples) < p.tabs {
		select {
		case arrival := <-p.arrivals:
			if arrival.id == action.ID {
				samples = append(samples, arrival.at.Sub(began))
			}
		case <-timeout:
			err = fmt.Errorf("a row came to only %d of %d tabs", len(samples), p.tabs)
		}
	}
	if err == nil {
		_, err = p.client(p.tokens[0]).Vote(ctx, action.ID, api.Ballot{Vote: api.Reject, ReviewDigest: action.ReviewDigest, Comment: "Only a probe."})
	}
	return samples, err
}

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

var errNoRoom = errors.New("the server has no room for another socket")

// dial opens a socket, which is closed when ctx ends.
func (r *rig) dial(ctx context.Context, session *http.Cookie) (*browserTab, error) {
	header := http.Header{"Origin": {r.url}, "Cookie": {session.Name + "=" + session.Value}}
	conn, handshake, err := websocket.DefaultDialer.DialContext(ctx, "ws"+strings.TrimPrefix(r.url, "http")+"/live", header)
	if handshake != nil && handshake.StatusCode == http.StatusTooManyRequests {
		err = errNoRoom
	}
	if err != nil {
		return nil, fmt.Errorf("open a socket: %w", err)
	}
	context.AfterFunc(ctx, func() { conn.Close() })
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
	return tab, errors.Join(err, tab.conn.SetReadDeadline(time.Time{}))
}

func (tab *browserTab) report(shown tabScreen) error {
	return tab.conn.WriteMessage(websocket.TextMessage, canon.Marshal(shown))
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
		tab.listed = slices.Insert(tab.listed, row.At, row.ID)
		if arrivals != nil {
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
func (tab *browserTab) follow(arrivals chan<- rowArrival) {
	for tab.read(arrivals) == nil {
		continue
	}
}

// stall never reads, and keeps asking for large pages, until ctx ends or the server gives the socket up.
func (tab *browserTab) stall(ctx context.Context, rows []string) (dropped bool) {
	for page := 0; pauseFor(ctx, 50*time.Millisecond) == nil; page++ {
		if tab.report(tabScreen{Queue: fmt.Sprintf("page=%04000d", page%2), Rows: rows}) != nil {
			return ctx.Err() == nil
		}
	}
	return false
}
