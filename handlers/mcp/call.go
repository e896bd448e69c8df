package mcp

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/describe"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/handlers/serve"
	"github.com/twokey/twokey/models"
)

const progressInterval = 5 * time.Second

func (r *mcpRequest) callTool(ctx context.Context, request *mcp.CallToolRequest) *mcp.CallToolResult {
	if request.Params.Name == api.AnswerTool {
		return r.answer(ctx, request.Params)
	}
	run := cmp.Or(r.run, meta(request.Params, "run"))
	action, joined, err := r.actionOf(ctx, request.Params, run)
	if err != nil {
		return r.refusal(ctx, request.Params.Name, err)
	}
	release, crowded := r.HoldWaiter(r.caller)
	if crowded == nil {
		defer release()
		action = r.follow(ctx, request, action)
	}
	if err := r.Runs.Expose(ctx, action, run, r.spareRun()); err != nil {
		return failure(fmt.Sprintf("The action %s has ended, but its result cannot be given now. %s Do not submit it again; call %s later.",
			action.ID, r.Classify(ctx, serve.MCPPath, err).Detail, api.WaitTool))
	}
	result, described := r.resultOf(ctx, request, action, joined)
	if !described.Done {
		text := fmt.Sprintf("The action %s is %s. %s\nReview link: %s\nCall %s with {\"action_id\": %q} for its result.",
			described.ID, described.Status, described.Message, described.ReviewURL, api.WaitTool, described.ID)
		if crowded != nil {
			text += "\n" + crowded.Error() + " Pause before you call again."
		}
		result.Content = []mcp.Content{&mcp.TextContent{Text: text}}
	}
	// An unknown outcome may have been settled since it was read, and that result is still to be collected.
	collected := described.Done && described.Status != api.StatusUnknown
	// Clients throw away a result that lacks the structured content which its tool promises, unless it is an error.
	if !result.IsError && result.StructuredContent == nil && r.outputSchema(request.Params.Name) != nil {
		result.IsError, collected = true, false
		if described.Done {
			result.Content = slices.Insert(result.Content, 0, mcp.Content(&mcp.TextContent{Text: unstructured}))
		}
	}
	// If this is not recorded, a repeat gets the same result again, which is the safe side.
	if collected && r.listening.Err() == nil {
		if err := r.Actions.Collect(r.listening, r.caller, described.ID); err != nil && r.listening.Err() == nil {
			r.Log.Warn("cannot record that a result was collected", "action", described.ID, "error", err)
		}
	}
	return result
}

const unstructured = "The call succeeded, so do not make it again. This is marked as an error only because it has no structured content."

// actionOf submits the call, or finds the action that it waits for. joined is true if the call repeats one that had already ended.
func (r *mcpRequest) actionOf(ctx context.Context, params *mcp.CallToolParamsRaw, run string) (action *models.Action, joined bool, err error) {
	if params.Name == api.WaitTool {
		var arguments struct {
			ID string `json:"action_id"`
		}
		if json.Unmarshal(params.Arguments, &arguments) != nil || arguments.ID == "" {
			return nil, false, api.Problemf(api.ProblemInvalidArguments, "action_id is required, as a string.")
		}
		action, err = r.Store.Get(ctx, r.caller, arguments.ID)
		return action, false, err
	}
	if recent := r.Store.RecentPolicy(); recent != nil && recent.RunByAgent(params.Name) {
		return nil, false, api.Problemf(api.ProblemNotRunByAgent, "The agent runs %s itself, after asking through the REST API.", params.Name)
	}
	action, created, err := r.Actions.SubmitOrJoin(ctx, r.caller, api.Submission{
		Tool: params.Name, Arguments: jsontext.Value(params.Arguments), Reason: meta(params, "reason"),
		Run: run, OnBehalfOf: cmp.Or(r.onBehalfOf, meta(params, "on_behalf_of")),
	}, cmp.Or(meta(params, "idempotency_key"), r.idempotencyKey), r.spareRun())
	return action, err == nil && !created && action.Status.Done(), err
}

func meta(params *mcp.CallToolParamsRaw, key string) string {
	text, _ := params.Meta["twokey/"+key].(string)
	return text
}

func (r *mcpRequest) spareRun() string {
	if r.session == "" {
		return ""
	}
	return "mcp-" + r.session
}

// follow returns the action once it is done, or as it was last seen when the wait is over. It reports progress meanwhile.
func (r *mcpRequest) follow(ctx context.Context, request *mcp.CallToolRequest, action *models.Action) *models.Action {
	length, untilQuestion := r.patienceFor(request.Params.Name, action)
	patience, cancel := context.WithTimeout(r.listening, length)
	defer cancel()
	defer context.AfterFunc(r.Stopping, cancel)()
	over := store.Goal{Status: api.Status.Done, Question: untilQuestion}
	for step := 1.0; !over.Reached(action) && !action.AwaitsStart() && patience.Err() == nil; step++ {
		if token := request.Params.GetProgressToken(); token != nil && step > 1 {
			message := describe.Explanation(action) + " " + describe.ReviewURL(action, r.BaseURL)
			// A client that cannot be told will not hear the result either, and `listening` says so.
			_ = request.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{ProgressToken: token, Progress: step - 1, Message: message})
		}
		was := action.Status
		moved := func(status api.Status) bool { return status != was && serve.Parked(status) }
		interval, endInterval := context.WithTimeout(patience, progressInterval)
		later, err := r.Store.WaitAfter(ctx, r.caller, action, store.Goal{Status: moved, Question: untilQuestion}, interval.Done())
		if endInterval(); err != nil {
			break // The action is stored, so the answer must not be an error that invites another.
		}
		action = later
	}
	return action
}

const giveTheID = "Give the id from the answer that said that the action was pending."

// refusal is for a call that did not come to an action.
func (r *mcpRequest) refusal(ctx context.Context, tool string, err error) *mcp.CallToolResult {
	problem, advice := r.Classify(ctx, serve.MCPPath, err), describe.CorrectIt
	switch {
	case problem.Status >= http.StatusInternalServerError:
		advice = "Make exactly the same call again; it will not run twice."
	case problem.Status == http.StatusTooManyRequests:
		advice = "Nothing was executed. Make the same call again later."
	case problem.Code == api.ProblemNotRunByAgent:
		advice = "Nothing was executed. Do not call it over MCP again."
	case tool == api.WaitTool:
		advice = giveTheID
	}
	return failure(problem.Detail + " " + advice)
}

func failure(text string) *mcp.CallToolResult {
	return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: text}}, IsError: true}
}

// callKey names a call as its client does. Two clients without sessions can share one, and
// then a cancellation ends the other's wait too, which is told that its action is pending.
type callKey struct {
	origin      models.Origin
	session, id string
}

// openCalls lets a cancellation, which comes in a request of its own, reach the call that it names.
// A client that has timed out drops the answer, so that must not count as collected.
type openCalls struct {
	mu    sync.Mutex
	calls map[*context.CancelFunc]callKey
}

func (o *openCalls) open(ctx context.Context, key callKey) (_ context.Context, forget func()) {
	ctx, cancel := context.WithCancel(ctx)
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.calls == nil {
		o.calls = map[*context.CancelFunc]callKey{}
	}
	o.calls[&cancel] = key
	return ctx, func() {
		cancel()
		o.mu.Lock()
		defer o.mu.Unlock()
		delete(o.calls, &cancel)
	}
}

func (o *openCalls) cancel(key callKey) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for cancel, open := range o.calls {
		if open == key {
			(*cancel)()
		}
	}
}
