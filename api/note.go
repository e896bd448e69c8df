package api

import "time"

// NoteKind says who a note is for.
type NoteKind string

// The kinds of note.
const (
	// NotePlain is for the people who can see the action. Its agent never gets it.
	NotePlain NoteKind = "note"
	// NoteQuestion is from a reviewer to the agent.
	NoteQuestion NoteKind = "question"
	// NoteAnswer is the agent's word, which no one has verified.
	NoteAnswer NoteKind = "answer"
)

// NewNote is a person's note or question, or an agent's answer.
type NewNote struct {
	Text string `json:"text"`
	// ToAgent makes a person's note a question.
	ToAgent bool `json:"to_agent,omitzero"`
	// Answers is the id of the question that an agent answers. It may be left out while only one is open.
	Answers string `json:"answers,omitzero"`
}

// Note is something that was said about an action. It decides nothing.
type Note struct {
	ID   string   `json:"id"`
	Kind NoteKind `json:"kind"`
	// By is a person's address, or the agent's name.
	By string    `json:"by"`
	At time.Time `json:"at"`
	// Text has the action's sensitive values masked.
	Text string `json:"text"`
	// Answers and Findings are for an answer: the id of its question, and what the input screen matched in it.
	Answers  string    `json:"answers,omitzero"`
	Findings []Finding `json:"findings,omitempty"`
}

// AnswerTool is the tool with which an MCP client answers a reviewer's question.
const AnswerTool = "twokey_answer"
