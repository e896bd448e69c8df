package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twokey/twokey/api"
)

// Answerer answers a reviewer's question about an action.
type Answerer func(ctx context.Context, action *api.Action, question api.Note) (string, error)

// answerQuestions follows an action until it is done or its agent can start it, and has each question answered once.
// It returns at once if there is no answerer.
func (c *Client) answerQuestions(ctx context.Context, action *api.Action, answerer Answerer) (err error) {
	offered := map[string]bool{}
	for answerer != nil && err == nil && !action.Done && !pastReview(action) {
		i := slices.IndexFunc(action.Questions, func(question api.Note) bool { return !offered[question.ID] })
		switch {
		case i >= 0:
			offered[action.Questions[i].ID] = true
			action, err = c.answer(ctx, action, action.Questions[i], answerer)
		case len(action.Questions) > 0: // One that was left unanswered would end every wait for a question at once.
			action, err = c.poll(ctx, action.ID, "approved")
		default:
			action, err = c.poll(ctx, action.ID, "question")
		}
	}
	return err
}

// pastReview is true of an action that the agent runs itself, once it is approved. Any other can still go back to review unseen.
func pastReview(action *api.Action) bool {
	return action.RunBy == api.RunByAgent && (action.Status == api.StatusApproved || action.Status == api.StatusRunning)
}

// answer returns the action as it then stands.
func (c *Client) answer(ctx context.Context, action *api.Action, question api.Note, answerer Answerer) (*api.Action, error) {
	text, err := answerer(ctx, action, question)
	if err == nil && strings.TrimSpace(text) == "" {
		return action, nil
	}
	patient := *c
	patient.RetryFor = c.WaitRetryFor
	var answered *api.Action
	if err == nil {
		answered, err = patient.AddNote(ctx, action.ID, api.NewNote{Text: text, Answers: question.ID})
	}
	if errors.Is(err, api.ProblemNoOpenQuestion) { // Reviewers have decided meanwhile.
		return patient.Get(ctx, action.ID)
	}
	if err != nil {
		return nil, fmt.Errorf("answer the question %s: %w", question.ID, err)
	}
	return answered, nil
}
