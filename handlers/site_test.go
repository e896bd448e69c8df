package handlers

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals"
	"github.com/twokey/twokey/approvals/admin"
	"github.com/twokey/twokey/approvals/dispatch"
	"github.com/twokey/twokey/approvals/fleet"
	"github.com/twokey/twokey/approvals/reports"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/client"
	"github.com/twokey/twokey/executor"
	"github.com/twokey/twokey/forms"
	"github.com/twokey/twokey/handlers/serve"
	"github.com/twokey/twokey/internal/keyring"
	"github.com/twokey/twokey/internal/queue"
	"github.com/twokey/twokey/internal/stripetest"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
	"github.com/twokey/twokey/policy"
)

const password = "correct horse battery"

const testPolicy = `
version: 1
review: {allow_tokens: true}
tools:
  look:
    description: Look at something.
    effects: [read]
    http: {method: POST, url: "${TOOL}/look"}
  pay:
    effects: [mutate]
    editable: [amount, to]
    sensitive: [card]
    reject_reasons: [Out of warranty.]
    amount: args.amount
    currency: args.?currency.orValue("USD")
    summary: Pay {{ args.?to.orValue("someone") }}
    http: {method: POST, url: "${TOOL}/pay"}
  hidden:
    effects: [read]
    http: {method: GET, url: "${TOOL}/hidden"}
profiles:
  support: {tools: [look, pay]}
rules:
  - {name: pay, tools: [pay], decision: ask, approvers: [{group: support}]}
  - {name: large, tools: [pay], when: amount > 1000, decision: ask, approvers: [{group: support}, {group: finance}]}
`

// site is a whole server in this process, in front of a tool that echoes what it is sent.
type site struct {
	*Server
	config Config
	t      testing.TB
	db     *models.DB
	key    string
	agent  *client.Client

	mu       sync.Mutex
	received []string
}

func eachSite(t *testing.T, test func(t *testing.T, s *site)) {
	t.Helper()
	dbtest.Each(t, func(t *testing.T, db *models.DB) { test(t, newSite(t, db, nil)) })
}

func newSite(t testing.TB, db *models.DB, configure func(*Config)) *site {
	t.Helper()
	s := &site{t: t, db: db}
	tool := httptest.NewServer(http.HandlerFunc(s.echo))
	t.Cleanup(tool.Close)
	keys, err := keyring.New(testenv.Secret)
	testenv.Must(t, err)
	log, err := audit.New(db, keys, "test")
	testenv.Must(t, err)
	jobs := queue.NewLocal()

	front := httptest.NewUnstartedServer(nil)
	stored := store.New(db, log, keys, jobs)
	config := Config{
		Config:  serve.Config{Directory: auth.New(db, log), Log: testenv.Logger(t), BaseURL: "http://" + front.Listener.Addr().String()},
		Reports: reports.New(stored), Forms: forms.NewStore(db, testenv.Logger(t)), Health: Health{Database: db.Ping, Queue: jobs.Ping},
		NoWorker: func(context.Context) (bool, error) { return false, nil },
	}
	if configure != nil {
		configure(&config)
	}
	config.Services = serve.NewServices(stored, config.Directory)
	s.config = config
	s.Server, err = New(config)
	testenv.Must(t, err)
	front.Config.Handler = s
	front.Start()
	s.publish(testPolicy)

	tools := executor.New(executor.Config{Workspaces: t.TempDir(), Secret: func(name string) (string, bool) {
		if name == "STRIPE_KEY" {
			return stripetest.Key, true
		}
		return tool.URL, true
	}})
	ctx, stop := context.WithCancel(t.Context())
	var worker sync.WaitGroup
	worker.Go(func() {
		member, timing := fleet.NewMember(stored, tools, s.Log), approvals.DefaultTiming()
		steps := approvals.NewWorker(stored, member, tools, timing, s.Log)
		steps.HandleRequests(s.Requests.Process)
		if err := dispatch.Run(ctx, stored, steps, member, timing, s.Log); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(func() {
		stop()
		s.Release()
		front.Close()
		s.WaitForSockets()
		worker.Wait()
		tools.Close()
	})
	s.key = s.addAgent("bot")
	s.agent = client.New(front.URL, s.key)
	return s
}

func (s *site) echo(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.received = append(s.received, string(body))
	if strings.Contains(string(body), "crash") {
		w.WriteHeader(http.StatusInternalServerError)
	}
	_, _ = w.Write(body)
}

// toolGot checks every body that the tool has received.
func (s *site) toolGot(want ...string) {
	s.t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	testenv.Equal(s.t, s.received, want)
}

func (s *site) publish(source string) {
	s.t.Helper()
	loaded, err := policy.Load([]byte(source))
	testenv.Must(s.t, err)
	_, err = s.Admin.Reload(s.t.Context(), admin.Reading{File: loaded, Signal: true})
	testenv.Must(s.t, err)
}

func (s *site) addAgent(name string) string {
	s.t.Helper()
	key, err := s.Directory.AddAgent(s.t.Context(), auth.Operator(), auth.NewAgent{Name: name, Profile: "support"})
	testenv.Must(s.t, err)
	return key
}

// visitor is whoever sends a request: the headers that they send with each.
type visitor struct {
	site   *site
	header http.Header
}

// person has both of a person's credentials.
type person struct {
	email        string
	browser, api visitor
	client       *client.Client
}

func (s *site) addPerson(name string, role models.Role, groups ...string) person {
	s.t.Helper()
	ctx, email := s.t.Context(), name+"@example.com"
	invitation, err := s.Directory.AddPerson(ctx, auth.Operator(), auth.NewPerson{Email: email, Roles: []models.Role{role}, Groups: groups})
	testenv.Must(s.t, err)
	session, err := s.Directory.AcceptInvitation(ctx, invitation, auth.NewPassword{Text: password}, "test")
	testenv.Must(s.t, err)
	token, err := s.Directory.CreateToken(ctx, auth.Operator(), email)
	testenv.Must(s.t, err)
	cookieName := "twokey_session"
	if s.Secure() {
		cookieName = "__Host-" + cookieName
	}
	return person{
		email: email, browser: s.stranger().with("Cookie", cookieName+"="+session),
		api: s.bearer(token), client: client.New(s.BaseURL, token),
	}
}

func (s *site) stranger() visitor { return visitor{site: s, header: http.Header{}} }

func (s *site) bearer(credential string) visitor {
	return s.stranger().with("Authorization", "Bearer "+credential)
}

func (v visitor) with(name, value string) visitor {
	v.header = v.header.Clone()
	v.header.Set(name, value)
	return v
}

type response struct {
	t      testing.TB
	status int
	header http.Header
	body   string
}

func (v visitor) send(method, path, body string) response {
	v.site.t.Helper()
	request := httptest.NewRequestWithContext(v.site.t.Context(), method, v.site.BaseURL+path, strings.NewReader(body))
	request.Header = v.header.Clone()
	recorder := httptest.NewRecorder()
	v.site.ServeHTTP(recorder, request)
	return response{t: v.site.t, status: recorder.Code, header: recorder.Header(), body: recorder.Body.String()}
}

func (v visitor) get(path string) response { return v.send(http.MethodGet, path, "") }

func (v visitor) post(path, body string) response { return v.send(http.MethodPost, path, body) }

func (v visitor) submit(path string, form url.Values) response {
	return v.with("Content-Type", "application/x-www-form-urlencoded").post(path, form.Encode())
}

// is checks the status, and that the body holds each part.
func (r response) is(status int, parts ...string) response {
	r.t.Helper()
	if r.status != status {
		r.t.Fatalf("got status %d, want %d:\n%.2000s", r.status, status, r.body)
	}
	testenv.Contains(r.t, r.body, parts...)
	return r
}

// refused checks for an RFC 9457 problem whose detail holds each part.
func (r response) refused(status int, code api.ProblemCode, parts ...string) {
	r.t.Helper()
	problem := decode[api.Problem](r.is(status))
	testenv.Equal(r.t, r.header.Get("Content-Type"), "application/problem+json")
	testenv.Equal(r.t, problem.Code, code)
	testenv.Equal(r.t, problem.Status, status)
	testenv.Contains(r.t, problem.Detail, parts...)
}

func (r response) redirects(to string) response {
	r.t.Helper()
	testenv.Equal(r.t, r.is(http.StatusSeeOther).header.Get("Location"), to)
	return r
}

func decode[Body any](r response) (body Body) {
	r.t.Helper()
	testenv.Must(r.t, json.Unmarshal([]byte(r.body), &body))
	return body
}

// propose submits a call, and returns the action once it is parked or done.
func (s *site) propose(tool, arguments string) *api.Action {
	s.t.Helper()
	return s.proposeIn("", tool, arguments)
}

func (s *site) proposeIn(run, tool, arguments string) *api.Action {
	s.t.Helper()
	body := fmt.Sprintf(`{"run": %q, "tool": %q, "arguments": %s}`, run, tool, arguments)
	return new(decode[api.Action](s.bearer(s.key).post("/v1/actions?wait=60&until=pending", body).is(http.StatusCreated)))
}

// now checks an action's status, after waiting for the worker to be through with it.
func (s *site) now(action *api.Action, want api.Status) *api.Action {
	s.t.Helper()
	settled, err := s.agent.WaitParked(s.t.Context(), action.ID)
	testenv.Must(s.t, err)
	testenv.Equal(s.t, settled.Status, want)
	return settled
}

func ballotJSON(vote api.Vote, action *api.Action) string {
	return fmt.Sprintf(`{"vote": %q, "review_digest": %q}`, vote, action.ReviewDigest)
}

func ballotForm(vote api.Vote, action *api.Action) url.Values {
	return url.Values{"vote": {string(vote)}, "review_digest": {action.ReviewDigest}}
}
