// Package slacktest stands in for Slack on loopback: the part of its Web API that Twokey calls, and Socket Mode.
// It is written from Slack's documentation, and has not been compared with the real thing.
package slacktest

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/gorilla/websocket"

	"github.com/twokey/twokey/internal/testenv"
)

// What the stand-in knows.
const (
	AppToken  = "xapp-stand-in"
	BotToken  = "xoxb-stand-in"
	Workspace = "THOME"
	Channel   = "CREVIEW"
)

type object = map[string]any

// Message is a message in the channel, as it now is.
type Message struct {
	Stamp, Thread, Text string
	Blocks              Blocks
}

// Slack is one workspace with one app.
type Slack struct {
	// URL is that of the Web API.
	URL string
	t   testing.TB

	mu       sync.Mutex
	messages []Message
	sockets  []*websocket.Conn
	sent     int
	// acks holds payloads by envelope id. views holds what was opened by trigger id, nil until then, and what was updated by view id.
	acks  map[string]jsontext.Value
	views map[string]*View
	// faults holds the errors with which a method's next calls are answered.
	faults map[string][]string
	down   bool
}

// Start returns a stand-in that stops with the test.
func Start(t testing.TB) *Slack {
	t.Helper()
	s := &Slack{t: t, acks: map[string]jsontext.Value{}, views: map[string]*View{}, faults: map[string][]string{}}
	routes := http.NewServeMux()
	routes.HandleFunc("POST /api/{method}", s.serveMethod)
	routes.HandleFunc("GET /socket", s.serveSocket)
	server := httptest.NewServer(routes)
	s.URL = server.URL + "/api"
	t.Cleanup(func() {
		s.Drop()
		server.Close()
	})
	return s
}

func locked[T any](s *Slack, read func() T) T {
	s.mu.Lock()
	defer s.mu.Unlock()
	return read()
}

func (s *Slack) serveMethod(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	method, token := r.PathValue("method"), BotToken
	if method == "apps.connections.open" {
		token = AppToken
	}
	answer, fault := object{}, ""
	switch {
	case s.down:
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	case r.Header.Get("Authorization") != "Bearer "+token && r.PostFormValue("token") != token:
		fault = "invalid_auth"
	case len(s.faults[method]) > 0:
		fault, s.faults[method] = s.faults[method][0], s.faults[method][1:]
	default:
		fault = s.call(method, r, answer)
	}
	w.Header().Set("Content-Type", "application/json")
	if fault == "ratelimited" {
		w.Header().Set("Retry-After", "1")
		w.WriteHeader(http.StatusTooManyRequests)
	}
	answer["ok"], answer["error"] = fault == "", fault
	_ = json.MarshalWrite(w, answer) // The caller may have stopped.
}

func (s *Slack) call(method string, r *http.Request, answer object) (fault string) {
	switch method {
	case "auth.test":
		answer["team"], answer["team_id"] = "Example", Workspace
	case "apps.connections.open":
		answer["url"] = "ws://" + r.Host + "/socket"
	case "chat.postMessage", "chat.update":
		return s.chat(method == "chat.update", r, answer)
	case "views.open", "views.update":
		return s.view(r)
	default:
		return "unknown_method"
	}
	return ""
}

func (s *Slack) chat(update bool, r *http.Request, answer object) (fault string) {
	message := Message{Stamp: r.PostFormValue("ts"), Thread: r.PostFormValue("thread_ts"), Text: r.PostFormValue("text")}
	if blocks := r.PostFormValue("blocks"); blocks != "" && (json.Unmarshal([]byte(blocks), &message.Blocks) != nil || !message.Blocks.validMessage()) {
		s.t.Errorf("Slack would refuse these blocks: %.2000s", blocks)
		return "invalid_blocks"
	}
	i := slices.IndexFunc(s.messages, func(m Message) bool { return m.Stamp == message.Stamp })
	switch {
	case r.PostFormValue("channel") != Channel:
		return "channel_not_found"
	case len(message.Text) > 4000:
		return "msg_too_long"
	case update && i < 0:
		return "message_not_found"
	case update:
		s.messages[i] = message
	default:
		message.Stamp = fmt.Sprintf("1700000000.%06d", len(s.messages))
		s.messages = append(s.messages, message)
	}
	answer["channel"], answer["ts"] = Channel, message.Stamp
	return ""
}

func (s *Slack) view(r *http.Request) (fault string) {
	var call struct {
		Trigger string `json:"trigger_id"`
		ID      string `json:"view_id"`
		View    View   `json:"view"`
	}
	if json.UnmarshalRead(r.Body, &call) != nil || !call.View.valid() {
		s.t.Errorf("Slack would refuse this view: %.2000s", call.View)
		return "invalid_arguments"
	}
	if opened, known := s.views[call.Trigger]; call.ID == "" && (!known || opened != nil) {
		return "exchanged_trigger_id"
	}
	s.views[call.Trigger+call.ID] = &call.View
	return ""
}

func (s *Slack) serveSocket(w http.ResponseWriter, r *http.Request) {
	socket, err := (&websocket.Upgrader{CheckOrigin: func(*http.Request) bool { return true }}).Upgrade(w, r, nil)
	if err != nil {
		return
	}
	defer socket.Close()
	_ = socket.WriteJSON(object{"type": "hello"}) // The read below fails too.
	s.mu.Lock()
	s.sockets = append(s.sockets, socket)
	s.mu.Unlock()
	for err == nil {
		var text []byte
		var ack struct {
			Envelope string         `json:"envelope_id"`
			Payload  jsontext.Value `json:"payload"`
		}
		_, text, err = socket.ReadMessage()
		s.mu.Lock()
		if err != nil {
			s.sockets = slices.DeleteFunc(s.sockets, func(other *websocket.Conn) bool { return other == socket })
		} else if json.Unmarshal(text, &ack) == nil {
			s.acks[ack.Envelope] = ack.Payload
		}
		s.mu.Unlock()
	}
}

// Drop cuts every socket.
func (s *Slack) Drop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, socket := range s.sockets {
		_ = socket.Close()
	}
	s.sockets = nil
}

// SetDown makes the Web API answer 503, or work again.
func (s *Slack) SetDown(down bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.down = down
}

// Fail answers a method's next calls with these errors. "ratelimited" comes as a 429.
func (s *Slack) Fail(method string, faults ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults[method] = faults
}

// AwaitSockets waits until so many are open.
func (s *Slack) AwaitSockets(count int) {
	s.t.Helper()
	testenv.Eventually(s.t, "the app is connected", func() bool { return locked(s, func() int { return len(s.sockets) }) == count })
}

// Messages returns those of the channel and its threads, oldest first.
func (s *Slack) Messages() []Message {
	return locked(s, func() []Message { return slices.Clone(s.messages) })
}

// deliver sends an envelope to the next socket in turn, and returns the payload of its acknowledgement.
func (s *Slack) deliver(kind string, payload object) (ack jsontext.Value) {
	s.t.Helper()
	id := rand.Text()
	testenv.Eventually(s.t, "a socket takes the envelope", func() bool {
		return locked(s, func() bool {
			if s.sent++; len(s.sockets) == 0 {
				return false
			}
			socket := s.sockets[s.sent%len(s.sockets)]
			// The library gives up on a socket that has not been pinged for half a minute.
			return socket.WriteMessage(websocket.PingMessage, nil) == nil && socket.WriteJSON(object{"type": kind, "envelope_id": id, "payload": payload}) == nil
		})
	})
	testenv.Eventually(s.t, "the app acknowledges", func() bool {
		return locked(s, func() (found bool) {
			ack, found = s.acks[id]
			return found
		})
	})
	return ack
}

func (s *Slack) awaitView(key string) (view View) {
	s.t.Helper()
	testenv.Eventually(s.t, "the app shows a view", func() bool { return locked(s, func() bool { return s.views[key] != nil }) })
	return locked(s, func() View { return *s.views[key] })
}

// User is someone who uses Slack.
type User struct {
	slack         *Slack
	id, workspace string
}

// User returns a member of a workspace. One of another than Workspace is in the channel because it is shared.
func (s *Slack) User(workspace, id string) User { return User{s, id, workspace} }

// Command sends /twokey, and returns the answer.
func (u User) Command(text string) string {
	u.slack.t.Helper()
	var reply struct {
		Type   string `json:"response_type"`
		Blocks Blocks `json:"blocks"`
	}
	ack := u.slack.deliver("slash_commands", object{"command": "/twokey", "text": text, "team_id": u.workspace, "user_id": u.id, "user_name": strings.ToLower(u.id)})
	testenv.Must(u.slack.t, json.Unmarshal(ack, &reply))
	testenv.True(u.slack.t, reply.Type == "ephemeral" && reply.Blocks.validMessage())
	return reply.Blocks.String()
}

func (u User) interact(kind string, payload object) jsontext.Value {
	u.slack.t.Helper()
	payload["type"], payload["team"], payload["user"] = kind, object{"id": Workspace}, object{"id": u.id, "team_id": u.workspace}
	return u.slack.deliver("interactive", payload)
}

// Click presses a button with this value, and returns the view that opens.
func (u User) Click(value string) View {
	u.slack.t.Helper()
	trigger := rand.Text()
	u.slack.mu.Lock()
	u.slack.views[trigger] = nil
	u.slack.mu.Unlock()
	u.interact("block_actions", object{"trigger_id": trigger, "actions": []object{{"type": "button", "block_id": "decide", "action_id": "button", "value": value}}})
	return u.slack.awaitView(trigger)
}

// Submit sends a view with its input filled in, and returns the text of the view that ends up in its place, or of the input's error.
func (u User) Submit(view View, typed string) string {
	u.slack.t.Helper()
	id, values := rand.Text(), object{}
	for _, block := range view.Blocks {
		if block.Type == "input" {
			values[block.BlockID] = object{block.Element.ActionID: object{"type": block.Element.Type, "value": typed}}
		}
	}
	var response struct {
		Errors map[string]string `json:"errors"`
		View   View              `json:"view"`
	}
	ack := u.interact("view_submission", object{"view": object{"id": id, "private_metadata": view.Metadata, "state": object{"values": values}}})
	testenv.Must(u.slack.t, json.Unmarshal(ack, &response))
	for _, text := range response.Errors {
		return text
	}
	testenv.True(u.slack.t, response.View.valid())
	if response.View.Title.Text == "One moment" {
		return u.slack.awaitView(id).String()
	}
	return response.View.String()
}

// Interim reports whether any submission was acknowledged before its result was known.
func (s *Slack) Interim() bool {
	return locked(s, func() bool {
		for _, ack := range s.acks {
			if strings.Contains(string(ack), "One moment") {
				return true
			}
		}
		return false
	})
}
