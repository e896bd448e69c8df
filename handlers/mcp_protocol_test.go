package handlers

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/handlers/serve"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
)

// latest sends one message in protocol 2026-07-28. Each member of params is followed by a comma.
func (v visitor) latest(method, tool, params string) response {
	const meta = `"_meta": {"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}}`
	if tool != "" {
		v, params = v.with("Mcp-Name", tool), fmt.Sprintf(`"name": %q, %s`, tool, params)
	}
	return v.with("Mcp-Protocol-Version", "2026-07-28").with("Mcp-Method", method).rpc(1, method, "{"+params+meta+"}")
}

func TestEveryMCPResultIsValidInTheLatestProtocol(t *testing.T) {
	impatient(t, func(t *testing.T, s *site) {
		const complete = `"resultType":"complete"`
		agent := s.bearer(s.key)
		for _, method := range []string{"server/discover", "tools/list", "prompts/list", "resources/list", "resources/templates/list"} {
			agent.latest(method, "", "").is(http.StatusOK, complete, `"ttlMs":0`, `"cacheScope":"`)
		}
		agent.latest("tools/call", "pay", `"arguments": {"amount": 5},`).is(http.StatusOK, complete, `"content":[`, "Review link")
		agent.latest("tools/call", api.WaitTool, `"arguments": {"action_id": "`+s.onlyAction()+`"},`).is(http.StatusOK, complete, "Review link")
		agent.latest("tools/call", api.WaitTool, "").is(http.StatusOK, complete, `"content":[`, `"isError":true`)
		s.toolGot()
		testenv.Lacks(t, agent.rpc(1, "tools/list", "{}").is(http.StatusOK, `"tools":[`).body, "resultType")
	})
}

func (v visitor) batch(messages ...string) response {
	return v.with("Content-Type", "application/json").with("Accept", "application/json, text/event-stream").
		post(serve.MCPPath, "["+strings.Join(messages, ",")+"]")
}

func callOf(id int, params string) string {
	return fmt.Sprintf(`{"jsonrpc": "2.0", "id": %d, "method": "tools/call", "params": %s}`, id, params)
}

// Protocol 2025-03-26 is the one version that has every server take batches.
func TestAnMCPBatchIsAnsweredInFull(t *testing.T) {
	impatient(t, func(_ *testing.T, s *site) {
		agent := s.bearer(s.key)
		agent.rpc(1, "initialize", `{"protocolVersion": "2025-03-26", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}`).
			is(http.StatusOK, `"protocolVersion":"2025-03-26"`)
		agent.batch(
			`{"jsonrpc": "2.0", "method": "notifications/initialized"}`, `{"jsonrpc": "2.0", "id": 2, "method": "tools/list"}`,
			callOf(3, payFive), callOf(4, payFive),
		).is(http.StatusOK, `"id":2`, `"tools":[`, `"id":3`, `"id":4`, "Review link")
		s.onlyAction()
		s.toolGot()
	})
}

func TestAnMCPBatchIsHeldToTheLimitsOfItsMessages(t *testing.T) {
	s := limited(t, serve.Limits{Rate: 3})
	const maxBatch = 20
	agent, many := s.bearer(s.key), make([]string, maxBatch+1)
	for i := range many {
		many[i] = callOf(i+1, payFive)
	}
	agent.batch(many[:maxBatch]...).overLimit(api.ProblemTooManyRequests, "submissions")

	// Each has an agent of its own, so that none meets the rate.
	s.bearer(s.addAgent("none")).batch().refused(http.StatusUnprocessableEntity, api.ProblemInvalidRequest)
	s.bearer(s.addAgent("many")).batch(many...).refused(http.StatusUnprocessableEntity, api.ProblemInvalidRequest)
	s.bearer(s.addAgent("odd")).batch(many[0], "7").refused(http.StatusUnprocessableEntity, api.ProblemInvalidRequest)
	s.bearer(s.addAgent("loose")).batch(many[0], callOf(2, `{"name": "look", "name": "pay"}`)).
		refused(http.StatusBadRequest, api.ProblemInvalidJSON)
	s.bearer(s.addAgent("newer")).with("Mcp-Protocol-Version", "2025-06-18").batch(many[0]).
		is(http.StatusBadRequest, "batching is not supported")

	var stored int64
	testenv.Must(t, s.db.Read(t.Context()).Model(&models.Action{}).Count(&stored).Error)
	testenv.Equal(t, stored, 0)
}
