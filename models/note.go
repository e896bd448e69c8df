package models

import "github.com/twokey/twokey/api"

// NoteMark is what an action's row keeps of a note: enough to know a repeat, and to give the agent
// its open questions without another query. The note itself is an event in the audit log.
type NoteMark struct {
	ID   string       `json:"id"`
	Kind api.NoteKind `json:"kind"`
	By   string       `json:"by"`
	At   Instant      `json:"at"`
	// Digest covers the note's masked text, and Key the idempotency key that it came with, if any.
	Digest string `json:"digest"`
	Key    string `json:"key,omitzero"`
	// Answers is the id of an answer's question.
	Answers string `json:"answers,omitzero"`
	// Unanswered is a question's masked text, until it has its answer. No other text is kept here.
	Unanswered string `json:"unanswered,omitzero"`
}

// OpenQuestions returns those that the agent can answer, oldest first. There are none once the review is over.
func (a *Action) OpenQuestions() (open []api.Note) {
	if a.Status != api.StatusPending && a.Status != api.StatusSubmitted {
		return nil
	}
	for _, mark := range a.Notes {
		if mark.Unanswered != "" {
			open = append(open, api.Note{ID: mark.ID, Kind: mark.Kind, By: mark.By, At: mark.At.Time(), Text: mark.Unanswered})
		}
	}
	return open
}
