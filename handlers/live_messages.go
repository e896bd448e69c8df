package handlers

import "github.com/twokey/twokey/approvals"

// screen is what a page says that it shows. It sends one on connecting and after it has fetched a card, and answers no update.
type screen struct {
	// Queue is the inbox's query string, or nil on a page without one.
	Queue *string `json:"queue"`
	// Rows names those that the page had before it connected.
	Rows []string `json:"rows"`
	// Card is an action's id, and CardVersion the state in which it is shown.
	Card        string `json:"card"`
	CardVersion string `json:"cardVersion"`
}

func (s *screen) sameCard(other screen) bool {
	return s != nil && s.Card == other.Card && s.CardVersion == other.CardVersion
}

// update is what has changed since the socket's last one. The first starts from
// an empty queue, so nothing needs replaying after a reconnect.
type update struct {
	First bool `json:"first,omitzero"`
	// Counts, NoWorker and Next are in every update.
	Counts   map[approvals.Tab]int `json:"counts"`
	NoWorker bool                  `json:"noWorker,omitzero"`
	Next     string                `json:"next"`
	// Left names the rows that the queue's page no longer lists. Placed holds those that are new on it or have moved, from the top down.
	Left   []string    `json:"left,omitempty"`
	Placed []placement `json:"placed,omitempty"`
	// Rows holds the markup that is new or different, of rows that are listed and of those that have left.
	Rows []fragment `json:"rows,omitempty"`
	Card *fragment  `json:"card,omitzero"`
}

type placement struct {
	ID string `json:"id"`
	At int    `json:"at"`
}

type fragment struct {
	ID   string `json:"id"`
	HTML string `json:"html"`
}
