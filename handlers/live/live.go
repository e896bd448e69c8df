// Package live keeps the console's open pages up to date over WebSockets.
package live

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/go-json-experiment/json"
	"github.com/gorilla/websocket"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/handlers/console"
)

const (
	// CloseSignedOut tells the page to stop reconnecting and go to sign-in.
	CloseSignedOut = 4401
	maxScreenBytes = 64 << 10
	// maxQueueBytes is small because every row repeats the queue's address.
	maxQueueBytes = 4 << 10
	writeTimeout  = 10 * time.Second
	// heartbeat is how often each side hears from the other. Three missed ones end the socket.
	heartbeat = 10 * time.Second
)

// Server keeps the console's open pages up to date.
type Server struct {
	*console.Server
	sockets sync.WaitGroup
	hub     hub
	// cardTurns lets the sockets read one card at a time, so that a thousand cannot crowd out a vote.
	cardTurns chan struct{}
}

// Route adds the socket's route.
func Route(r gin.IRouter, pages *console.Server) *Server {
	s := &Server{Server: pages, cardTurns: make(chan struct{}, 1)}
	r.GET("/live", s.LimitSockets, s.live)
	return s
}

// Wait returns when the last socket has closed.
func (s *Server) Wait() { s.sockets.Wait() }

// live keeps a page up to date over a WebSocket.
func (s *Server) live(c *gin.Context) {
	// The session comes first, so that a page whose socket will not open can ask with a plain GET whether it has ended.
	f := &feed{Server: s, session: s.SessionOf(c), offered: make(chan struct{}, 1), departed: map[string]string{}}
	if _, err := s.Directory.Session(c.Request.Context(), f.session); err != nil {
		s.Fail(c, err)
		return
	}
	// CrossOriginProtection lets every GET through, and so every upgrade.
	if !s.sameOrigin(c.Request) {
		s.Fail(c, api.Problemf(api.ProblemForbidden, "This socket was opened by another site, so it was refused."))
		return
	}
	s.sockets.Add(1)
	defer s.sockets.Done()
	upgrader := websocket.Upgrader{CheckOrigin: s.sameOrigin}
	conn, err := upgrader.Upgrade(c.Writer, c.Request, nil)
	if err != nil {
		return // The upgrader has answered.
	}
	defer conn.Close()

	ctx, cancel := context.WithCancel(c.Request.Context())
	defer cancel()
	defer context.AfterFunc(s.Stopping, cancel)()
	screens := make(chan Screen)
	go func() {
		defer cancel()
		readScreens(ctx, conn, screens)
	}()

	code := websocket.CloseTryAgainLater
	if api.ProblemCodeOf(f.stream(ctx, conn, screens)) == api.ProblemUnauthenticated {
		code = CloseSignedOut
	}
	_ = conn.WriteControl(websocket.CloseMessage, websocket.FormatCloseMessage(code, ""), time.Now().Add(time.Second))
}

func (s *Server) sameOrigin(r *http.Request) bool {
	origin, err := url.Parse(r.Header.Get("Origin"))
	return err == nil && (origin.String() == s.BaseURL || (origin.Host != "" && strings.EqualFold(origin.Host, r.Host)))
}

func readScreens(ctx context.Context, conn *websocket.Conn, screens chan<- Screen) {
	conn.SetReadLimit(maxScreenBytes)
	stayOpen := func(string) error { return conn.SetReadDeadline(time.Now().Add(3 * heartbeat)) }
	conn.SetPongHandler(stayOpen)
	for stayOpen("") == nil {
		var next Screen
		if _, message, err := conn.ReadMessage(); err != nil || json.Unmarshal(message, &next) != nil {
			return
		}
		if next.Queue != nil && len(*next.Queue) > maxQueueBytes {
			return
		}
		select {
		case screens <- next:
		case <-ctx.Done():
			return
		}
		time.Sleep(minPollInterval) // A page that talks faster than it can be answered only wastes a core.
	}
}

func (f *feed) stream(ctx context.Context, conn *websocket.Conn, screens <-chan Screen) error {
	defer f.hub.join(f)()
	beat := time.NewTicker(heartbeat)
	defer beat.Stop()

	for {
		f.checkCard(ctx)
		var err error
		select {
		case next := <-screens:
			f.show(next)
		case <-f.offered:
			err = f.sendUpdate(conn)
		case reading := <-f.card.reading:
			if err = f.takeCard(reading); err == nil {
				err = f.sendUpdate(conn)
			}
		case <-beat.C:
			// A page cannot see pings, so it gets an empty message too.
			err = errors.Join(conn.WriteControl(websocket.PingMessage, nil, time.Now().Add(writeTimeout)), send(conn, []byte("{}")))
		case <-ctx.Done():
			return nil
		}
		if err != nil {
			return err
		}
	}
}

func (f *feed) sendUpdate(conn *websocket.Conn) error {
	message, err := f.update()
	if err != nil || message == nil {
		return err
	}
	return send(conn, message)
}

func send(conn *websocket.Conn, message []byte) error {
	if err := conn.SetWriteDeadline(time.Now().Add(writeTimeout)); err != nil {
		return err
	}
	return conn.WriteMessage(websocket.TextMessage, message)
}
