package handlers

import (
	"strings"
	"unique"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// listing is a page of a queue, rendered. All who see the same rows share one, and so the work of encoding it.
type listing struct {
	rows []fragment
	html map[string]string
	next string
	// content is equal for listings that look the same, whichever desk they come from.
	content unique.Handle[string]
	encoded memo[unique.Handle[string], []byte]
}

// noListing is that of a page without a queue, and what a socket has before its first message.
var noListing = newListing(nil, "")

func newListing(rows []fragment, next string) *listing {
	l := &listing{rows: rows, next: next, html: make(map[string]string, len(rows))}
	parts := []string{next}
	for _, row := range rows {
		l.html[row.ID], parts = row.HTML, append(parts, row.ID, row.HTML)
	}
	l.content = unique.Make(strings.Join(parts, "\x00"))
	return l
}

// after returns the rows as JSON, without the markup that a page has from its last listing.
func (l *listing) after(last *listing) ([]byte, error) {
	if len(l.rows) == 0 {
		return []byte("[]"), nil
	}
	return l.encoded.get(last.content, func() ([]byte, error) {
		return json.Marshal(abridged(l.rows, func(row fragment) bool { return last.html[row.ID] == row.HTML }), jsontext.AllowInvalidUTF8(true))
	})
}

func abridged(rows []fragment, known func(fragment) bool) []fragment {
	short := make([]fragment, len(rows))
	for i, row := range rows {
		if short[i] = row; known(row) {
			short[i].HTML = ""
		}
	}
	return short
}
