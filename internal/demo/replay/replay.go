// Package replay sends recorded tool calls through a real deployment, with scripted reviewers.
package replay

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/client"
	"github.com/twokey/twokey/internal/demo/shop"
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

// Load reads db.json and actions.jsonl from a folder.
func Load(folder string) (recording Recording, err error) {
	err = readFile(filepath.Join(folder, "db.json"), func(file io.Reader) (err error) {
		recording.Shop, err = shop.Load(file)
		return err
	})
	if err != nil {
		return recording, err
	}
	err = readFile(filepath.Join(folder, "actions.jsonl"), func(file io.Reader) error {
		for decoder := jsontext.NewDecoder(file); ; {
			var call Call
			if err := json.UnmarshalDecode(decoder, &call); errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				return fmt.Errorf("call %d: %w", len(recording.Calls)+1, err)
			}
			recording.Calls = append(recording.Calls, call)
		}
	})
	return recording, err
}

func readFile(path string, read func(io.Reader) error) error {
	file, err := os.Open(path)
	if err != nil {
		return fmt.Errorf("the folder must hold db.json and actions.jsonl: %w", err)
	}
	if err := errors.Join(read(file), file.Close()); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// cast is who takes part in a replay.
type cast struct {
	agent     *client.Client
	reviewers []*client.Client
	shop      *shop.Shop
}

// play sends each call whose tool the policy defines. Every task starts from a fresh shop.
func (c cast) play(ctx context.Context, recording Recording) (*Report, error) {
	tools, err := c.agent.Tools(ctx)
	if err != nil {
		return nil, err
	}
	report, task := &Report{Recorded: len(recording.Calls)}, ""
	for _, call := range recording.Calls {
		if !slices.ContainsFunc(tools, func(tool api.Tool) bool { return tool.Name == call.Tool }) {
			continue
		}
		if call.Task != task {
			task = call.Task
			c.shop.Restock(recording.Shop)
		}
		action, err := c.send(ctx, call)
		if err != nil {
			return nil, fmt.Errorf("call %s: %w", call.ID, err)
		}
		report.Results = append(report.Results, Result{Call: call, Action: action})
	}
	report.Ledger = c.shop.Ledger()
	return report, nil
}

func (c cast) send(ctx context.Context, call Call) (*api.Action, error) {
	action, err := c.agent.Submit(ctx, api.Submission{Tool: call.Tool, Arguments: call.Arguments, Run: "task-" + call.Task}, call.ID)
	if err == nil {
		action, err = c.agent.WaitParked(ctx, action.ID)
	}
	for _, reviewer := range c.reviewers {
		if err == nil && action.Status == api.StatusPending {
			action, err = reviewer.Vote(ctx, action.ID, api.Ballot{Vote: api.Approve, ReviewDigest: action.ReviewDigest})
		}
	}
	if err == nil {
		action, err = c.agent.WaitParked(ctx, action.ID)
	}
	if err == nil && !action.Done {
		err = fmt.Errorf("every reviewer approved, and it still says: %s", action.Message)
	}
	return action, err
}
