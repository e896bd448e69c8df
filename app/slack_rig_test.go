package app

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/admin"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/client"
	"github.com/twokey/twokey/internal/slacktest"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

const slackPolicy = `
version: 1
tools:
  pay:
    effects: [mutate]
    editable: [amount]
    amount: args.amount
    currency: USD
    summary: Pay {{ args.?to.orValue("someone") }}
    facts: [{label: Payee, value: '{{ args.?to.orValue("someone") }}'}]
    http: {method: POST, url: "${TOOL}/pay"}
  refund:
    effects: [mutate]
    targets: [{name: order, url: "${TOOL}/order"}]
    http: {method: POST, url: "${TOOL}/refund"}
  charge:
    effects: [mutate]
    sensitive: [card]
    summary: Charge the card
    http: {method: POST, url: "${TOOL}/charge"}
profiles:
  support: {tools: [pay, refund, charge]}
rules:
  - {name: all, decision: ask, approvers: [{group: support}], slack: true}
  - {name: large, tools: [pay], when: amount > 100, decision: ask, approvers: [{group: support}, {group: finance}], slack: true}
  - {name: huge, tools: [pay], when: amount > 1000, decision: ask}
`

// slackRig is a whole server in this process, with a tool and a stand-in for Slack.
type slackRig struct {
	*Server
	t     *testing.T
	slack *slacktest.Slack
	agent *client.Client
	stop  func()

	toolURL string
	// calls counts the tool's writes, and orderVersion is what its one order says.
	calls, orderVersion atomic.Int32
}

// newSlackRig takes the URL of a PostgreSQL database, or "" for the embedded one.
func newSlackRig(t *testing.T, databaseURL string) *slackRig {
	t.Helper()
	r := &slackRig{t: t, slack: slacktest.Start(t)}
	tool := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if request.Method == http.MethodPost {
			r.calls.Add(1)
		}
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"version": %d}`, r.orderVersion.Load())
	}))
	t.Cleanup(tool.Close)
	r.toolURL = tool.URL
	folder := t.TempDir()
	settings := Settings{
		Config: filepath.Join(folder, "twokey.yaml"), DataDir: folder, Listen: "127.0.0.1:0", Secret: testenv.Secret, DatabaseURL: databaseURL,
		Slack: SlackSettings{AppToken: slacktest.AppToken, BotToken: slacktest.BotToken, Channel: slacktest.Channel, URL: r.slack.URL},
	}
	testenv.Must(t, os.WriteFile(settings.Config, []byte(slackPolicy), 0o600))
	r.Server, r.stop = r.start(settings)
	key, err := r.Directory.AddAgent(t.Context(), auth.Operator(), auth.NewAgent{Name: "bot", Profile: "support"})
	testenv.Must(t, err)
	r.agent = client.New(r.BaseURL, key)
	return r
}

// tokenlessLog fails the test if a token is logged.
type tokenlessLog struct{ t *testing.T }

func (l tokenlessLog) Write(line []byte) (int, error) {
	if strings.Contains(string(line), slacktest.AppToken) || strings.Contains(string(line), slacktest.BotToken) {
		l.t.Error("a token was logged")
	}
	return l.t.Output().Write(line)
}

func (r *slackRig) start(settings Settings) (server *Server, stop func()) {
	r.t.Helper()
	settings.Listen = "127.0.0.1:0"
	server, err := NewServer(r.t.Context(), settings, slog.New(slog.NewTextHandler(tokenlessLog{r.t}, &slog.HandlerOptions{Level: slog.LevelWarn})))
	testenv.Must(r.t, err)
	server.Secrets = func(string) (string, bool) { return r.toolURL, true }
	ctx, cancel := context.WithCancel(context.WithoutCancel(r.t.Context()))
	ended := make(chan error, 1)
	go func() { ended <- server.Run(ctx, nil) }()
	stop = sync.OnceFunc(func() {
		cancel()
		testenv.Must(r.t, errors.Join(<-ended, server.Close()))
	})
	r.t.Cleanup(stop)
	return server, stop
}

// member is a person with a session and a Slack account.
type member struct {
	slacktest.User
	rig            *slackRig
	email, session string
}

const slackPassword = "correct horse battery"

func (r *slackRig) person(name string, groups ...string) member {
	r.t.Helper()
	m := member{User: r.slack.User(slacktest.Workspace, "U"+strings.ToUpper(name)), rig: r, email: name + "@example.com"}
	invitation, err := r.Directory.AddPerson(r.t.Context(), auth.Operator(), auth.NewPerson{Email: m.email, Roles: []models.Role{models.RoleReviewer}, Groups: groups})
	testenv.Must(r.t, err)
	m.session, err = r.Directory.AcceptInvitation(r.t.Context(), invitation, auth.NewPassword{Text: slackPassword}, "test")
	testenv.Must(r.t, err)
	return m
}

func (m member) caller() auth.Caller {
	m.rig.t.Helper()
	caller, err := m.rig.Directory.Session(m.rig.t.Context(), m.session)
	testenv.Must(m.rig.t, err)
	return caller
}

// browse gets a page, or posts a form, and returns the page at which that ends.
func (m member) browse(path string, form url.Values) string {
	t := m.rig.t
	t.Helper()
	method := http.MethodPost
	if form == nil {
		method = http.MethodGet
	}
	request, err := http.NewRequestWithContext(t.Context(), method, m.rig.BaseURL+path, strings.NewReader(form.Encode()))
	testenv.Must(t, err)
	request.Header = http.Header{"Content-Type": {"application/x-www-form-urlencoded"}, "Cookie": {"twokey_session=" + m.session}}
	browser := http.Client{CheckRedirect: func(next *http.Request, _ []*http.Request) error {
		for _, cookie := range next.Response.Cookies() {
			next.AddCookie(cookie)
		}
		return nil
	}}
	response, err := browser.Do(request)
	testenv.Must(t, err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	testenv.Must(t, err)
	return string(page)
}

func (r *slackRig) match(pattern, text string) string {
	r.t.Helper()
	found := regexp.MustCompile(pattern).FindStringSubmatch(text)
	if found == nil {
		r.t.Fatalf("%s is not in %s", pattern, text)
	}
	return found[1]
}

// begin returns what to type after /twokey.
func (m member) begin() string {
	return m.rig.match(`/twokey (link \w+)`, m.browse("/account/slack", url.Values{}))
}

func (m member) finish(slacksAnswer string) string {
	return m.browse("/account/slack/finish", url.Values{"slack_code": {m.rig.match(`began: (\w+)`, slacksAnswer)}})
}

func (m member) link() member {
	m.rig.t.Helper()
	testenv.Contains(m.rig.t, m.finish(m.Command(m.begin())), "Linked your Slack account.")
	return m
}

func (r *slackRig) propose(tool, arguments string) *api.Action {
	r.t.Helper()
	action, err := r.agent.Submit(r.t.Context(), api.Submission{Tool: tool, Arguments: jsontext.Value(arguments), Reason: "It was asked for."}, "")
	testenv.Must(r.t, err)
	return r.becomes(action, api.StatusPending)
}

func (r *slackRig) becomes(action *api.Action, status api.Status) (now *api.Action) {
	r.t.Helper()
	testenv.Eventually(r.t, "the action is "+string(status), func() bool {
		var err error
		now, err = r.agent.Get(r.t.Context(), action.ID)
		testenv.Must(r.t, err)
		return now.Status == status
	})
	return now
}

func (r *slackRig) messagesOf(action *api.Action) []slacktest.Message {
	return slices.DeleteFunc(r.slack.Messages(), func(m slacktest.Message) bool { return !strings.Contains(m.Blocks.Markup(), action.ID) })
}

// shows waits until the action's message has a text.
func (r *slackRig) shows(action *api.Action, text string) (blocks slacktest.Blocks) {
	r.t.Helper()
	testenv.Eventually(r.t, "the message says "+text, func() bool {
		if found := r.messagesOf(action); len(found) > 0 {
			blocks = found[0].Blocks
		}
		return strings.Contains(blocks.String(), text)
	})
	return blocks
}

func (r *slackRig) approveButton(action *api.Action) string {
	r.t.Helper()
	return r.shows(action, "Approve…").Button("approve")
}

func (r *slackRig) publish(source string) {
	r.t.Helper()
	loaded, err := policy.Load([]byte(source))
	testenv.Must(r.t, err)
	_, err = r.Admin.Reload(r.t.Context(), admin.Reading{File: loaded, Signal: true})
	testenv.Must(r.t, err)
}

// events counts those whose bodies hold every part.
func (r *slackRig) events(parts ...string) (count int) {
	r.t.Helper()
	var events []models.Event
	testenv.Must(r.t, r.DB.Read(r.t.Context()).Find(&events).Error)
	for _, event := range events {
		if !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(string(event.Body), part) }) {
			count++
		}
	}
	return count
}
