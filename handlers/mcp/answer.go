package mcp

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/handlers/serve"
	"github.com/twokey/twokey/internal/toolcall"
	"github.com/twokey/twokey/models"
)

var answerTool = &mcp.Tool{
	Name:        api.AnswerTool,
	Description: "Answer a reviewer's question about an action that is pending. Use it only when a result says that a reviewer asks something.",
	InputSchema: toolcall.ObjectSchema(jsontext.Value(`{"required": ["action_id", "text"], "properties": {
		"action_id": {"type": "string", "description": "The action's id, which starts with act_."},
		"answers": {"type": "string", "description": "The question's id, which starts with note_."},
		"text": {"type": "string", "description": "The answer, in a few plain sentences. If you do not know, say so."}}}`)),
	Annotations: &mcp.ToolAnnotations{DestructiveHint: new(false), IdempotentHint: true},
}

// answer takes no idempotency key: a client may send the same one with every call.
func (r *mcpRequest) answer(ctx context.Context, params *mcp.CallToolParamsRaw) *mcp.CallToolResult {
	var arguments struct {
		ID      string `json:"action_id"`
		Answers string `json:"answers"`
		Text    string `json:"text"`
	}
	if json.Unmarshal(params.Arguments, &arguments) != nil || arguments.ID == "" {
		return failure("action_id and text are required, as strings.")
	}
	next := fmt.Sprintf("Call %s with {\"action_id\": %q} for the action's result.", api.WaitTool, arguments.ID)
	_, err := r.Actions.AddNote(ctx, r.caller, arguments.ID, api.NewNote{Text: arguments.Text, Answers: arguments.Answers}, "")
	if err == nil {
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: "The reviewers have your answer. " + next}}}
	}
	problem := r.Classify(ctx, serve.MCPPath, err)
	if problem.Status >= http.StatusInternalServerError {
		next = "Make exactly the same call again; the answer will not be given twice."
	} else if problem.Code == api.ProblemNotFound {
		next = giveTheID
	}
	return failure(problem.Detail + " " + next)
}

// patienceFor returns how long a call waits for an action, and whether a question ends that. Only the wait tool stops for one.
// If one is open already, it waits for as long as that has been: a new question comes back at once, and a model
// that does not answer is soon back to whole waits.
func (r *mcpRequest) patienceFor(tool string, action *models.Action) (length time.Duration, untilQuestion bool) {
	open := action.OpenQuestions()
	if tool != api.WaitTool || len(open) == 0 {
		return r.MCPWait, tool == api.WaitTool
	}
	return min(r.MCPWait, time.Since(open[len(open)-1].At)), false
}
