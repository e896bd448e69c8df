// Package replay sends recorded tool calls through a real deployment, with scripted reviewers.
package replay

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/client"
	"github.com/twokey/twokey/demo/shop"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/throwaway"
)

// Recording is a shop and the calls that agents made against it.
type Recording struct {
	Shop  shop.Data
	Calls []Call
}

// Call is one recorded tool call.
type Call struct {
	Task      string         `json:"task_id"`
	ID        string         `json:"action_id"`
	Tool      string         `json:"name"`
	Arguments jsontext.Value `json:"arguments"`
}

// asOpenAI returns the call as a chat completion holds it.
func (c Call) asOpenAI() jsontext.Value {
	return canon.Marshal(struct {
		ID       string            `json:"id"`
		Type     string            `json:"type"`
		Function map[string]string `json:"function"`
	}{c.ID, "function", map[string]string{"name": c.Tool, "arguments": string(c.Arguments)}})
}

// subject returns the order or customer that the call names, if any.
func (c Call) subject() string {
	var names struct {
		Order    string `json:"order_id"`
		Customer string `json:"user_id"`
	}
	_ = json.Unmarshal(c.Arguments, &names) // Twokey judges the arguments.
	return cmp.Or(names.Order, names.Customer)
}

// Load reads db.json and actions.jsonl from a folder.
func Load(folder string) (recording Recording, err error) {
	dataFile, callsFile := filepath.Join(folder, "db.json"), filepath.Join(folder, "actions.jsonl")
	data, dataErr := os.ReadFile(dataFile)
	calls, callsErr := os.ReadFile(callsFile)
	if err := cmp.Or(dataErr, callsErr); err != nil {
		return recording, fmt.Errorf("the folder must hold db.json and actions.jsonl: %w", err)
	}
	if err := json.Unmarshal(data, &recording.Shop); err != nil {
		return recording, fmt.Errorf("%s: %w", dataFile, err)
	}
	for decoder := jsontext.NewDecoder(bytes.NewReader(calls)); ; {
		var call Call
		switch err := json.UnmarshalDecode(decoder, &call); {
		case err == nil:
			recording.Calls = append(recording.Calls, call)
		case !errors.Is(err, io.EOF):
			return recording, fmt.Errorf("%s: call %d: %w", callsFile, len(recording.Calls)+1, err)
		case len(recording.Calls) == 0:
			return recording, errors.New("actions.jsonl holds no call")
		default:
			return recording, nil
		}
	}
}

// Setup says what to replay on.
type Setup struct {
	// Bin holds the built programs, and Policy is the policy file, whose profile `retail` is used.
	Bin, Policy string
	// Distributed starts PostgreSQL, Redis and two workers as well.
	Distributed bool
	// DuringReview, if set, can change the shop while a task's writes wait for their reviewers.
	DuringReview func(task string, store *shop.Shop)
}

// Run sets a deployment up with the operator's own commands, replays through its REST API, and verifies its audit log.
func Run(ctx context.Context, setup Setup, recording Recording) (_ *Report, err error) {
	stage, err := throwaway.NewStage(ctx, setup.Bin, setup.Distributed)
	if err != nil {
		return nil, err
	}
	token := rand.Text()
	store := shop.New(token, recording.Shop)
	shopServer := httptest.NewServer(store.Handler())
	defer shopServer.Close()
	defer func() { err = errors.Join(err, stage.Close()) }()

	stage.Env = append(stage.Env, "SHOP_URL="+shopServer.URL, "SHOP_TOKEN="+token)
	server, err := setup.start(ctx, stage)
	if err != nil {
		return nil, err
	}
	tokens, reviewersErr := stage.AddReviewers(ctx)
	key, agentErr := stage.AddAgent(ctx, "retail-bot", "retail")
	if err := errors.Join(reviewersErr, agentErr); err != nil {
		return nil, err
	}
	players := cast{
		agent: client.New(server.URL, key), reviewers: []*client.Client{client.New(server.URL, tokens[0]), client.New(server.URL, tokens[1])},
		shop: store, duringReview: setup.DuringReview,
	}
	report, err := players.play(ctx, recording)
	if err == nil {
		err = stage.Deployment.Close()
	}
	if err != nil {
		return nil, err
	}
	report.Verification, err = stage.Twokey(ctx, "", "audit", "verify")
	return report, err
}

func (s Setup) start(ctx context.Context, stage *throwaway.Stage) (*throwaway.Server, error) {
	policy, err := filepath.Abs(s.Policy)
	if err != nil {
		return nil, err
	}
	stage.Env = append(stage.Env, "TWOKEY_CONFIG="+policy)
	if problems, err := stage.Twokey(ctx, "", "policy", "check"); err != nil {
		return nil, errors.Join(err, errors.New(problems))
	}
	if s.Distributed {
		for range 2 {
			if _, err := stage.StartWorker(ctx); err != nil {
				return nil, err
			}
		}
	}
	return stage.StartServer(ctx)
}

// cast is who takes part in a replay.
type cast struct {
	agent        *client.Client
	reviewers    []*client.Client
	shop         *shop.Shop
	duringReview func(task string, store *shop.Shop)
}

// play sends every call. Each task starts from a fresh shop.
func (c cast) play(ctx context.Context, recording Recording) (*Report, error) {
	tools, err := c.agent.Tools(ctx)
	if err != nil {
		return nil, err
	}
	report, tasks := &Report{}, map[string][]*Result{}
	for _, call := range recording.Calls {
		result := &Result{Call: call, Mutates: slices.ContainsFunc(tools, func(tool api.Tool) bool {
			return tool.Name == call.Tool && slices.Contains(tool.Effects, "mutate")
		})}
		report.Results, tasks[call.Task] = append(report.Results, result), append(tasks[call.Task], result)
	}
	for _, result := range report.Results {
		if task := tasks[result.Call.Task]; result == task[0] {
			c.shop.Restock(recording.Shop)
			if err := c.playTask(ctx, task); err != nil {
				return nil, err
			}
		}
	}
	report.Writes, report.Ledger = c.shop.Writes(), c.shop.Ledger()
	return report, nil
}

// playTask proposes all of a task's calls before any is approved, so that each write changes
// the shop under the reviews of those after it. Only a call that redoes a waiting one is held
// back until that is decided, since no agent would have both open.
func (c cast) playTask(ctx context.Context, task []*Result) error {
	var waiting []*Result
	for _, result := range task {
		call := result.Call
		if slices.ContainsFunc(waiting, func(r *Result) bool { return r.Call.Tool == call.Tool && r.Call.subject() == call.subject() }) {
			if err := c.review(ctx, waiting); err != nil {
				return err
			}
			waiting = nil
		}
		// Tasks repeat each other's payments on a fresh shop, and a key of the caller's own says that each is meant.
		action, err := c.agent.Submit(ctx, api.Submission{ToolCall: call.asOpenAI(), Run: "task-" + call.Task}, rand.Text())
		if err == nil {
			result.Action, err = c.agent.WaitParked(ctx, action.ID)
		}
		if err != nil {
			return fmt.Errorf("call %s: %w", call.ID, err)
		}
		if !result.Action.Done {
			waiting = append(waiting, result)
		}
	}
	return c.review(ctx, waiting)
}

// review approves the actions in order, each as it was first shown, and again whenever it comes back.
func (c cast) review(ctx context.Context, waiting []*Result) (err error) {
	if c.duringReview != nil && len(waiting) > 0 {
		c.duringReview(waiting[0].Call.Task, c.shop)
	}
	for _, result := range waiting {
		for ; !result.Action.Done; result.Reviews++ {
			if result.Action, err = c.approve(ctx, result.Action); err != nil {
				return fmt.Errorf("call %s: %w", result.Call.ID, err)
			}
		}
	}
	return nil
}

// approve returns the action once it is done, or back for review.
func (c cast) approve(ctx context.Context, action *api.Action) (_ *api.Action, err error) {
	ballot := api.Ballot{Vote: api.Approve, ReviewDigest: action.ReviewDigest}
	for _, reviewer := range c.reviewers {
		if action, err = reviewer.Vote(ctx, action.ID, ballot); err != nil {
			return nil, err
		}
		if action.Status != api.StatusPending {
			return c.agent.WaitParked(ctx, action.ID)
		}
	}
	return nil, fmt.Errorf("every reviewer approved, and it still says: %s", action.Message)
}
