package handlers

import (
	"context"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/client"
	"github.com/twokey/twokey/handlers/serve"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
)

// impatient is a site whose MCP calls answer "pending" at once.
func impatient(t *testing.T, test func(t *testing.T, s *site)) {
	t.Helper()
	dbtest.Each(t, func(t *testing.T, db *models.DB) {
		test(t, newSite(t, db, func(config *Config) { config.MCPWait = time.Nanosecond }))
	})
}

type keyedTransport struct{ key string }

func (k keyedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	request.Header.Set("Authorization", "Bearer "+k.key)
	return http.DefaultTransport.RoundTrip(request)
}

// connect opens a session of the official Go client, which speaks the newest version of the protocol.
func (s *site) connect(query string, options *mcp.ClientOptions) *mcp.ClientSession {
	s.t.Helper()
	transport := &mcp.StreamableClientTransport{Endpoint: s.BaseURL + serve.MCPPath + query, HTTPClient: &http.Client{Transport: keyedTransport{s.key}}}
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, options).Connect(s.t.Context(), transport, nil)
	testenv.Must(s.t, err)
	s.t.Cleanup(func() { _ = session.Close() })
	return session
}

// rpc sends one message as an older client does, and returns the stream that answers it.
func (v visitor) rpc(id int, method, params string) response {
	numbered := fmt.Sprintf(`"id": %d,`, id)
	if id == 0 {
		numbered = ""
	}
	return v.with("Content-Type", "application/json").with("Accept", "application/json, text/event-stream").
		post(serve.MCPPath, fmt.Sprintf(`{"jsonrpc": "2.0", %s "method": %q, "params": %s}`, numbered, method, params))
}

const payFive = `{"name": "pay", "arguments": {"amount": 5}}`

var actionID = regexp.MustCompile(`act_[0-9a-f]+`)

// call returns the id of the action that answered a call.
func (v visitor) call(params string, parts ...string) string {
	v.site.t.Helper()
	return actionID.FindString(v.rpc(1, "tools/call", params).is(http.StatusOK, parts...).body)
}

func waitFor(id string) string {
	return `{"name": "twokey_wait", "arguments": {"action_id": "` + id + `"}}`
}

func (s *site) decide(voter *client.Client, id string, vote api.Vote, want api.Status) {
	s.t.Helper()
	action := s.now(&api.Action{ID: id}, api.StatusPending)
	_, err := voter.Vote(s.t.Context(), id, api.Ballot{Vote: vote, ReviewDigest: action.ReviewDigest, Comment: "Checked"})
	testenv.Must(s.t, err)
	s.now(action, want)
}

// onlyAction waits for the agent to have an action, and checks that it has no other.
func (s *site) onlyAction() string {
	s.t.Helper()
	var actions []api.Action
	testenv.Eventually(s.t, "there is an action", func() bool {
		actions = decode[api.Page[api.Action]](s.bearer(s.key).get("/v1/actions")).Items
		return len(actions) > 0
	})
	testenv.Equal(s.t, len(actions), 1)
	return actions[0].ID
}

func TestAnMCPCallWaitsForItsApprovalWithProgress(t *testing.T) {
	eachSite(t, func(t *testing.T, s *site) {
		progress := make(chan string, 100)
		session := s.connect("?run=ticket-7", &mcp.ClientOptions{
			ProgressNotificationHandler: func(_ context.Context, r *mcp.ProgressNotificationClientRequest) { progress <- r.Params.Message },
		})
		list, err := session.ListTools(t.Context(), nil)
		testenv.Must(t, err)
		testenv.Equal(t, []string{list.Tools[0].Name, list.Tools[1].Name, list.Tools[2].Name}, []string{"look", "pay", api.WaitTool})

		params := &mcp.CallToolParams{Name: "pay", Arguments: jsontext.Value(`{"amount":5,"id":9007199254740993}`), Meta: mcp.Meta{"twokey/reason": "Broken"}}
		params.SetProgressToken("p")
		var result *mcp.CallToolResult
		var caller sync.WaitGroup
		caller.Go(func() { result, err = session.CallTool(t.Context(), params) })
		id := s.onlyAction()
		testenv.Contains(t, <-progress, s.BaseURL+"/actions/"+id)
		s.decide(s.addPerson("sam", models.RoleReviewer, "support").client, id, api.Approve, api.StatusSucceeded)
		caller.Wait()

		testenv.Must(t, err)
		testenv.False(t, result.IsError)
		testenv.Equal(t, result.Content[0].(*mcp.TextContent).Text, `{"amount":5,"id":9007199254740993}`)
		s.bearer(s.key).get("/v1/actions/"+id).is(http.StatusOK, `"run":"ticket-7"`, `"reason":"Broken"`)
		s.toolGot(`{"amount":5,"id":9007199254740993}`)
	})
}

func TestARepeatedMCPCallJoinsItsActionUntilTheResultIsCollected(t *testing.T) {
	impatient(t, func(t *testing.T, s *site) {
		agent, sam := s.bearer(s.key), s.addPerson("sam", models.RoleReviewer, "support").client
		var callers sync.WaitGroup
		for range 8 {
			callers.Go(func() { agent.rpc(1, "tools/call", payFive) })
		}
		callers.Wait()
		id := s.onlyAction()
		testenv.Equal(t, agent.call(payFive, "Not executed yet", s.BaseURL+"/actions/"+id, api.WaitTool), id)
		testenv.Equal(t, agent.call(waitFor(id), "Not executed yet"), id)
		s.decide(sam, id, api.Approve, api.StatusSucceeded)

		testenv.Equal(t, agent.call(payFive, "It was not made again", `{\"amount\":5}`), id)
		second := agent.call(payFive, "Not executed yet")
		testenv.NotEqual(t, second, id)
		s.decide(sam, second, api.Reject, api.StatusRejected)
		agent.call(waitFor(second), `"isError":true`, "Rejected by sam@example.com: Checked.", "Nothing was executed")
		testenv.NotEqual(t, agent.call(payFive), second)
		s.bearer(s.addAgent("other")).call(waitFor(id), `"isError":true`, "no such action")
		s.toolGot(`{"amount":5}`)
	})
}

func TestAnUnknownOutcomeIsNeverCollected(t *testing.T) {
	impatient(t, func(t *testing.T, s *site) {
		const crash = `{"name": "pay", "arguments": {"amount": 5, "to": "crash"}}`
		agent := s.bearer(s.key)
		id := agent.call(crash)
		s.decide(s.addPerson("sam", models.RoleReviewer, "support").client, id, api.Approve, api.StatusUnknown)
		for range 2 {
			testenv.Equal(t, agent.call(crash, "may have taken effect"), id)
		}
		s.toolGot(`{"amount":5,"to":"crash"}`)
	})
}

func TestAResultIsNotCollectedByAClientThatGaveUp(t *testing.T) {
	eachSite(t, func(t *testing.T, s *site) {
		agent := s.bearer(s.key)
		var caller sync.WaitGroup
		caller.Go(func() { agent.rpc(7, "tools/call", payFive) })
		id := s.onlyAction()
		agent.rpc(0, "notifications/cancelled", `{"requestId": 7}`).is(http.StatusAccepted)
		s.decide(s.addPerson("sam", models.RoleReviewer, "support").client, id, api.Approve, api.StatusSucceeded)
		caller.Wait()
		testenv.Equal(t, agent.call(payFive, "It was not made again"), id)
		s.toolGot(`{"amount":5}`)
	})
}

func TestAnMCPSessionIsTheRunOfAProfileWithBudgets(t *testing.T) {
	impatient(t, func(t *testing.T, s *site) {
		s.publish(strings.NewReplacer("[look, pay]}", "[look, pay], budget: {steps: 5}}", "[mutate]", "[mutate, network]").Replace(testPolicy))
		connect := func() visitor {
			agent := s.bearer(s.key)
			hello := agent.rpc(1, "initialize", `{"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}`)
			return agent.with("Mcp-Session-Id", hello.is(http.StatusOK).header.Get("Mcp-Session-Id"))
		}
		first := connect()
		id := first.call(payFive)
		testenv.Equal(t, s.now(&api.Action{ID: id}, api.StatusPending).Run, "mcp-"+first.header.Get("Mcp-Session-Id"))
		second := connect()
		testenv.Equal(t, second.call(payFive), id)

		// Reconnecting does not wash off what the model reads.
		s.decide(s.addPerson("sam", models.RoleReviewer, "support").client, id, api.Approve, api.StatusSucceeded)
		second.call(waitFor(id), "untrusted_content")
		const paySix = `{"name": "pay", "arguments": {"amount": 6}}`
		testenv.True(t, s.now(&api.Action{ID: second.call(paySix)}, api.StatusPending).Untrusted)
	})
}

func TestMCPRefusalsAreReadable(t *testing.T) {
	eachSite(t, func(_ *testing.T, s *site) {
		agent := s.bearer(s.key)
		agent.call(`{"name": "hidden"}`, `"isError":true`, "no tool named", "Nothing was executed")
		agent.call(`{"name": "look", "arguments": [1]}`, `"isError":true`, "must be a JSON object", "Nothing was executed")
		agent.call(`{"name": "twokey_wait"}`, `"isError":true`, "action_id is required")
		agent.rpc(1, "tools/call", `{"name": "look", "arguments": {"a": 1, "a": 2}}`).refused(http.StatusBadRequest, api.ProblemInvalidJSON)
		agent.get(serve.MCPPath).is(http.StatusMethodNotAllowed)
		s.onlyAction()
		s.toolGot()
	})
}
