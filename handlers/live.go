package handlers

import (
	"context"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/go-json-experiment/json"
	"github.com/gorilla/websocket"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals"
)

const (
	// closeSignedOut tells the page to stop reconnecting and go to sign-in.
	closeSignedOut = 4401
	maxScreenBytes = 64 << 10
	writeTimeout   = 10 * time.Second
	// heartbeat is how often each side hears from the other. Three missed ones end the socket.
	heartbeat = 10 * time.Second
	// minPushInterval merges a burst of changes into one update.
	minPushInterval = 100 * time.Millisecond
)

// live streams a page's state. Every message is the whole truth about what the
// page shows, so nothing needs replaying after a reconnect or a lost wake-up.
func (s *Server) live(c *gin.Context) {
	// The session comes first, so that a page whose socket will not open can ask with a plain GET whether it has ended.
	f := &feed{Server: s, session: s.sessionOf(c)}
	if _, err := s.Directory.Session(c.Request.Context(), f.session); err != nil {
		s.fail(c, err)
		return
	}
	// CrossOriginProtection lets every GET through, and so every upgrade.
	if !s.sameOrigin(c.Request) {
		s.fail(c, api.Problemf(api.ProblemForbidden, "This socket was opened by another site, so it was refused."))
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
	defer context.AfterFunc(s.stopping, cancel)()
	screens := make(chan screen)
	go func() {
		defer cancel()
		readScreens(ctx, conn, screens)
	}()

	code := websocket.CloseTryAgainLater
	if api.ProblemCodeOf(f.stream(ctx, conn, screens)) == api.ProblemUnauthenticated {
		code = closeSignedOut
	}
	_ = conn.WriteControl(websocket.CloseMessage, websocket.FormatCloseMessage(code, ""), time.Now().Add(time.Second))
}

func (s *Server) sameOrigin(r *http.Request) bool {
	origin, err := url.Parse(r.Header.Get("Origin"))
	return err == nil && (origin.String() == s.BaseURL || (origin.Host != "" && strings.EqualFold(origin.Host, r.Host)))
}

func readScreens(ctx context.Context, conn *websocket.Conn, screens chan<- screen) {
	conn.SetReadLimit(maxScreenBytes)
	stayOpen := func(string) error { return conn.SetReadDeadline(time.Now().Add(3 * heartbeat)) }
	conn.SetPongHandler(stayOpen)
	for stayOpen("") == nil {
		var next screen
		if _, message, err := conn.ReadMessage(); err != nil || json.Unmarshal(message, &next) != nil {
			return
		}
		select {
		case screens <- next:
		case <-ctx.Done():
			return
		}
	}
}

func (f *feed) stream(ctx context.Context, conn *websocket.Conn, screens <-chan screen) error {
	changed, stop := f.Actions.Watch()
	defer stop()
	recheck, beat := time.NewTicker(approvals.Recheck), time.NewTicker(heartbeat)
	defer recheck.Stop()
	defer beat.Stop()

	for {
		var message []byte
		var err error
		select {
		case next := <-screens:
			f.screen, f.sent = &next, nil
			message, err = f.update(ctx)
		case <-changed:
			message, err = f.update(ctx)
		case <-recheck.C:
			message, err = f.updateIfBehind(ctx)
		case <-beat.C:
			// A page cannot see pings, so it gets an empty message too.
			message, err = []byte("{}"), conn.WriteControl(websocket.PingMessage, nil, time.Now().Add(writeTimeout))
		case <-ctx.Done():
			return nil
		}
		if err == nil && message != nil {
			if err = conn.SetWriteDeadline(time.Now().Add(writeTimeout)); err == nil {
				err = conn.WriteMessage(websocket.TextMessage, message)
			}
		}
		if err != nil {
			return err
		}
		time.Sleep(minPushInterval)
	}
}
