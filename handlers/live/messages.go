package live

import (
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/approvals/inbox"
)

// Screen is what a page says that it shows. It sends one on connecting and after it has fetched a card, and answers no update.
type Screen struct {
	// Queue is the inbox's query string, or nil on a page without one.
	Queue *string `json:"queue"`
	// Rows names those that the page had before it connected.
	Rows []string `json:"rows"`
	// Card is an action's id, and CardVersion the state in which it is shown.
	Card        string `json:"card"`
	CardVersion string `json:"cardVersion"`
	// Run is the id of the run whose page this is, and Cursor the page of its steps.
	Run    string `json:"run"`
	Cursor string `json:"cursor"`
	// FirstSteps is true if the page lists what a new deployment lacks.
	FirstSteps bool `json:"firstSteps"`
}

// hasContent reports whether the page shows something that is its reader's alone.
func (s *Screen) hasContent() bool {
	return s != nil && (s.Run != "" || (s.Queue != nil && (s.Card != "" || s.FirstSteps)))
}

func (s *Screen) sameCard(other Screen) bool {
	return s != nil && s.Card == other.Card && s.CardVersion == other.CardVersion
}

// Update is what has changed since the socket's last one. The first starts from
// an empty queue, so nothing needs replaying after a reconnect.
type Update struct {
	First bool `json:"first,omitzero"`
	// Counts, NoWorker and Next are in every update.
	Counts   map[inbox.Tab]int `json:"counts"`
	NoWorker bool              `json:"noWorker,omitzero"`
	Next     string            `json:"next"`
	// Left names the rows that the queue's page no longer lists. Placed holds those that are new on it or have moved, from the top down.
	Left   []string    `json:"left,omitempty"`
	Placed []Placement `json:"placed,omitempty"`
	// Rows holds the markup that is new or different, of rows that are listed and of those that have left.
	Rows []Fragment `json:"rows,omitempty"`
	// Hidden names the rows on screen that the reader may no longer see.
	Hidden []string `json:"hidden,omitempty"`
	// Card is the card, or else the parts of the run or the first steps. It has no markup if the reader may no longer see that.
	Card *Fragment `json:"card,omitzero"`
	// Parts holds the account menu and the pause banner, in the first update and whenever they change.
	Parts string `json:"parts,omitzero"`
}

// Placement gives a row its place in the page.
type Placement struct {
	ID string `json:"id"`
	At int    `json:"at"`
}

// Fragment is the markup of one action's row or card.
type Fragment struct {
	ID   string `json:"id"`
	HTML string `json:"html"`
}

// news is an update before it is encoded.
type news struct {
	first bool
	frame frame
	*revision
	departed []Fragment
	card     *Fragment
	parts    string
	hidden   []string
}

// frame is what every update says.
type frame struct {
	counts   inbox.Counts
	noWorker bool
	next     string
}

// newsKey is equal for news that have no card and say the same.
type newsKey struct {
	first    bool
	frame    frame
	revision *revision
	// departed is the rows' markup, which holds their ids.
	departed string
}

// encode does its work once for all sockets that have the same news. A card, parts and hidden rows are one reader's alone.
func (c *renderCache) encode(n news) ([]byte, error) {
	if n.card != nil || n.parts != "" || n.hidden != nil {
		return n.marshal()
	}
	markup := make([]string, len(n.departed))
	for i, row := range n.departed {
		markup[i] = row.HTML
	}
	return c.messages.get(newsKey{n.first, n.frame, n.revision, strings.Join(markup, "")}, n.marshal)
}

func (n news) marshal() ([]byte, error) {
	return json.Marshal(Update{
		First: n.first, Counts: n.frame.counts.ByTab(), NoWorker: n.frame.noWorker, Next: n.frame.next,
		Left: n.left, Placed: n.placed, Rows: slices.Concat(n.rows, n.departed), Card: n.card, Parts: n.parts, Hidden: n.hidden,
	}, jsontext.AllowInvalidUTF8(true))
}
