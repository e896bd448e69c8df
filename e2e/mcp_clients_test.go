package e2e

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/testenv"
)

// mcpClient has a real client call one tool of a rig's MCP server, and returns the text that a model gets.
type mcpClient func(r *rig, tool, arguments string) string

func eachMCPClient(t *testing.T, test func(t *testing.T, call mcpClient)) {
	t.Helper()
	t.Parallel()
	for name, call := range map[string]mcpClient{"@modelcontextprotocol/client": callAsMCPClient, "@openai/agents": callAsOpenAIAgent} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if _, err := os.Stat("node_modules/" + name); err != nil {
				testenv.Missing(t, name)
			}
			test(t, call)
		})
	}
}

// runClient runs a program of testdata/clients against the rig's MCP server, and returns what it printed.
func (r *rig) runClient(program string, args ...string) string {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), testenv.Patience)
	defer cancel()
	args = append([]string{"testdata/clients/" + program, r.server.URL + "/mcp"}, args...)
	command := exec.CommandContext(ctx, testenv.Node22(r.t), args...)
	// Nothing else is inherited, so no vendor's address, proxy or tracing service can be.
	command.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + os.Getenv("HOME"), "AGENT_KEY=" + r.agentKey}
	command.Stderr = r.t.Output()
	output, err := command.Output()
	testenv.Must(r.t, err)
	return string(output)
}

func callAsMCPClient(r *rig, tool, arguments string) string {
	r.t.Helper()
	return r.runClient("mcp_v2.mjs", tool, arguments)
}

func callAsOpenAIAgent(r *rig, tool, arguments string) string {
	r.t.Helper()
	model, prompts := scriptedModel(r.t, []string{
		fmt.Sprintf(`{"output": [{"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": %q, "arguments": %q}]}`, tool, arguments),
		`{"output": [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "All done."}]}]}`,
	})
	testenv.Contains(r.t, r.runClient("openai_agents.mjs", model), "All done.")
	var last struct {
		Input []struct {
			Output any `json:"output"`
		} `json:"input"`
	}
	testenv.Must(r.t, json.Unmarshal([]byte(prompts()[1]), &last))
	return fmt.Sprint(last.Input[len(last.Input)-1].Output)
}

func TestARealMCPClientGetsASmallRefundPaidOnceAndAReadableRefusal(t *testing.T) {
	eachMCPClient(t, func(t *testing.T, call mcpClient) {
		r := embedded(t).start()
		order := r.newOrder()
		testenv.Contains(t, call(r, "refund_once", string(refund("", order, 40).Arguments)), `"refund_id"`)
		testenv.Contains(t, call(r, "refund_once", string(refund("", order, 5000).Arguments)), "That much is not left.", "Nothing was executed")
		r.paid(4000)
		testenv.Equal(t, len(r.everyAction()), 2)
	})
}

func TestARealMCPClientGetsAPendingAnswerWithItsLinkAndThenTheResult(t *testing.T) {
	eachMCPClient(t, func(t *testing.T, call mcpClient) {
		r := embedded(t)
		r.Env = append(r.Env, "TWOKEY_MCP_WAIT=1s")
		r.start()
		answer := call(r, "refund_once", string(refund("", r.newOrder(), 500).Arguments))
		actions := r.everyAction()
		testenv.Equal(t, len(actions), 1)
		pending := r.await(actions[0].ID, func(a *api.Action) bool { return a.Status == api.StatusPending })
		testenv.Contains(t, answer, "Review link: "+r.server.URL+"/actions/"+pending.ID, api.WaitTool)
		r.paid()

		r.vote(r.tokenReviewer("support"), pending, api.Approve)
		r.finished(pending.ID)
		testenv.Contains(t, call(r, api.WaitTool, fmt.Sprintf(`{"action_id": %q}`, pending.ID)), `"refund_id"`)
		r.paid(50000)
	})
}
