package e2e

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/internal/throwaway"
)

// exampleAgent is a program of examples/agents, and the shape in which its model speaks.
type exampleAgent struct {
	command []string
	// node22 is true if its library needs that.
	node22 bool
	// needs is a package from npm, if it uses any.
	needs string
	// call is the model's reply with a call, given its id and arguments, and farewell its last reply.
	call, farewell string
	// stringArguments is true if arguments travel as a string, which a model can get wrong.
	stringArguments bool
	// tool is part of a tool's definition, and result matches the whole answer to a call, given its id and text.
	tool, result string
}

var exampleAgents = map[string]exampleAgent{
	"openai": {
		command: []string{"node", "../examples/agents/openai.mjs"}, stringArguments: true,
		call: `{"choices": [{"finish_reason": "tool_calls", "message": {"role": "assistant", "content": null,
			"tool_calls": [{"id": %q, "type": "function", "function": {"name": "refund_order", "arguments": %q}}]}}]}`,
		farewell: `{"choices": [{"finish_reason": "stop", "message": {"role": "assistant", "content": "All done."}}]}`,
		tool:     `"name":"refund_order","parameters":{`, result: `"role":"assistant",.*{"content":"%[2]s","role":"tool","tool_call_id":"%[1]s"}\]`,
	},
	"anthropic": {
		command:  []string{"node", "../examples/agents/anthropic.mjs"},
		call:     `{"role": "assistant", "stop_reason": "tool_use", "content": [{"type": "tool_use", "id": %q, "name": "refund_order", "input": %s}]}`,
		farewell: `{"role": "assistant", "stop_reason": "end_turn", "content": [{"type": "text", "text": "All done."}]}`,
		tool:     `"input_schema":{`,
		result:   `"role":"assistant"},{"content":\[{"content":"%[2]s","is_error":\w+,"tool_use_id":"%[1]s","type":"tool_result"}\],"role":"user"}\]`,
	},
	"python": {
		command: []string{"python3", "-B", "-S", "../examples/agents/agent.py"}, stringArguments: true,
		call:     `{"output": [{"type": "function_call", "id": "fc_1", "call_id": %q, "name": "refund_order", "arguments": %q}]}`,
		farewell: `{"output": [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "All done."}]}]}`,
		tool:     `"strict":false`, result: `"type":"function_call"},{"call_id":"%[1]s","output":"%[2]s","type":"function_call_output"}\]`,
	},
	"langgraph": {
		command: []string{"node", "--preserve-symlinks", "testdata/agents/scripted_langgraph.mjs"}, needs: "@langchain/langgraph",
		call:     `{"content": "", "tool_calls": [{"type": "tool_call", "id": %q, "name": "refund_order", "args": %s}]}`,
		farewell: `{"content": "All done."}`,
		tool:     `"required":["order_id","amount"]`, result: `"type":"ai"},{"content":"%[2]s","tool_call_id":"%[1]s","type":"tool"}\]`,
	},
	"openai-agents": {
		command: []string{"node", "--preserve-symlinks", "--preserve-symlinks-main", "testdata/agents/examples/openai-agents.mjs"},
		needs:   "@openai/agents", node22: true,
		call:     `{"output": [{"type": "function_call", "id": "fc_%[1]s", "call_id": %[1]q, "name": "refund_order", "arguments": %[2]q}]}`,
		farewell: `{"output": [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "All done."}]}]}`,
		tool:     `"required":["order_id","amount"]`, result: `{"call_id":"%[1]s","output":"%[2]s",[^{]*"type":"function_call_output"}\]`,
	},
	"vercel-ai": {
		command: []string{"node", "--preserve-symlinks", "testdata/agents/scripted_vercel_ai.mjs"}, needs: "ai", node22: true,
		call:     `{"type": "tool-call", "toolCallId": %q, "toolName": "refund_order", "input": %q}`,
		farewell: `{"type": "text", "text": "All done."}`,
		tool:     `"required":["order_id","amount"]`, result: `{"output":{"type":"text","value":"%[2]s"},"toolCallId":"%[1]s",[^{]*"role":"tool"}\]`,
	},
}

// program returns what runs the example, or skips the test.
func (e exampleAgent) program(t *testing.T) string {
	t.Helper()
	needProgram(t, e.command[0])
	if e.needs != "" {
		needPackage(t, e.needs)
	}
	if e.node22 {
		return testenv.Node22(t)
	}
	return e.command[0]
}

func needPackage(t *testing.T, name string) {
	t.Helper()
	if _, err := os.Stat("node_modules/" + name); err != nil {
		testenv.Missing(t, name)
	}
}

const pythonSource = "PYTHONPATH=../sdk/python"

// agentEnv inherits next to nothing, so no vendor's address, proxy or tracing service can be.
func (r *rig) agentEnv(more ...string) []string {
	return append(more, "PATH="+os.Getenv("PATH"), "HOME="+os.Getenv("HOME"), "TWOKEY_URL="+r.server.URL, "TWOKEY_KEY="+r.agentKey)
}

// scriptedModel answers with each reply in turn. prompts returns what it was sent, with sorted keys and no spaces.
func scriptedModel(t *testing.T, replies []string) (address string, prompts func() []string) {
	var mu sync.Mutex
	var received []string
	model := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		prompt, err := io.ReadAll(request.Body)
		if err == nil {
			err = (*jsontext.Value)(&prompt).Canonicalize()
		}
		if err != nil || len(received) == len(replies) {
			http.Error(w, "this is not in the script", http.StatusBadRequest)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, replies[len(received)])
		received = append(received, string(prompt))
	}))
	t.Cleanup(model.Close)
	return model.URL, func() []string {
		mu.Lock()
		defer mu.Unlock()
		return received
	}
}

func TestEachExampleAgentHearsOfAnApprovalAndARejection(t *testing.T) {
	t.Parallel()
	for name, example := range exampleAgents {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			program := example.program(t)
			r := embedded(t).start()
			reviewer := r.tokenReviewer("support")
			arguments := []string{string(refund("", r.newOrder(), 500).Arguments), string(refund("", r.newOrder(), 600).Arguments), `{"amount": 5}`}
			heard := []string{`.*refund_id.*`, `.*No receipt.*Nothing was executed.*`, `[^{]*order_id[^{]*Nothing was executed.*`}
			if example.stringArguments {
				arguments, heard = append(arguments, `{"amount": `), append(heard, `arguments: .*Nothing was executed.*`)
			}
			var replies []string
			for i, text := range arguments {
				replies = append(replies, fmt.Sprintf(example.call, fmt.Sprint("call_", i), text))
			}
			model, prompts := scriptedModel(t, append(replies, example.farewell))

			ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
			defer cancel()
			command := exec.CommandContext(ctx, program, append(example.command[1:], "Refund both desks")...)
			command.Env = r.agentEnv(pythonSource, "MODEL=scripted", "MODEL_KEY=none", "MODEL_URL="+model)
			links := regexp.MustCompile(`Waiting for review: \S+/actions/(\w+)\n`)
			agent, err := throwaway.Start(ctx, command, func(p *throwaway.Process) bool { return links.MatchString(p.Output()) })
			testenv.Must(t, err)
			r.paid()
			for i, vote := range []api.Vote{api.Approve, api.Reject} {
				testenv.Eventually(t, "the agent prints the link", func() bool { return len(links.FindAllString(agent.Output(), -1)) > i })
				id := links.FindAllStringSubmatch(agent.Output(), -1)[i][1]
				action := r.await(id, func(a *api.Action) bool { return a.Status == api.StatusPending })
				testenv.Equal(t, action.CallID, fmt.Sprint("call_", i))
				testenv.Contains(t, action.RunID, "run_")
				_, err := reviewer.Vote(ctx, id, api.Ballot{Vote: vote, ReviewDigest: action.ReviewDigest, Comment: "No receipt"})
				testenv.Must(t, err)
			}
			testenv.Must(t, agent.Wait())

			r.paid(50000)
			testenv.Equal(t, len(r.everyAction()), 3)
			testenv.Contains(t, agent.Output(), "All done.")
			testenv.Contains(t, prompts()[0], "Refund both desks", example.tool)
			testenv.Lacks(t, strings.Join(prompts(), ""), r.agentKey)
			for i, text := range heard {
				printedBy(t, prompts()[i+1], "("+fmt.Sprintf(example.result, fmt.Sprint("call_", i), text)+")")
			}
		})
	}
}

// Left to themselves, the frameworks hand a tool's error to the model, which would try again.
func TestAFrameworksExampleStopsAtAnUnknownOutcome(t *testing.T) {
	t.Parallel()
	r := embedded(t).start()
	r.intercept.Store(new(interceptor(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		w.WriteHeader(http.StatusInternalServerError)
	})))
	for _, name := range []string{"langgraph", "openai-agents", "vercel-ai"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			example := exampleAgents[name]
			call := fmt.Sprintf(example.call, "call_0", string(refund("", r.newOrder(), 20).Arguments))
			model, prompts := scriptedModel(t, []string{strings.Replace(call, "refund_order", "refund_once", 1), example.farewell})
			ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
			defer cancel()
			command := exec.CommandContext(ctx, example.program(t), append(example.command[1:], "Refund the desk")...)
			command.Env = r.agentEnv("MODEL=scripted", "MODEL_KEY=none", "MODEL_URL="+model)
			output, err := command.CombinedOutput()
			testenv.NotEqual(t, err, nil)
			testenv.Contains(t, string(output), "is unknown")
			testenv.Equal(t, len(prompts()), 1)
		})
	}
}
