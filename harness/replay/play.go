package replay

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/client"
	"github.com/twokey/twokey/demo/shop"
)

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
