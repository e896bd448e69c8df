package live

import (
	"context"
	"slices"

	"github.com/twokey/twokey/internal/queue"
	"github.com/twokey/twokey/web"
)

// maxReaders is how many of a card's readers are kept: those that a page names, its own reader, and one to tell that there are more.
// So however many open one card, few of them cause a message.
const maxReaders = web.MaxNamedReaders + 2

// readers is who has which card open, on every server. It is a hint that no database holds.
type readers struct {
	byCard queue.Readers
	// names is keyed by people's ids.
	names map[string]string
}

// Readers tells a page who else has its card open. Text is empty if no one has.
type Readers struct {
	Card string `json:"card"`
	Text string `json:"text"`
}

// addReader keeps the lowest ids, so that every poll and every server picks the same.
func addReader(to queue.Readers, card, person string) {
	if i, known := slices.BinarySearch(to[card], person); !known && i < maxReaders {
		ids := slices.Insert(to[card], i, person)
		to[card] = ids[:min(len(ids), maxReaders)]
	}
}

// findReaders asks the database only for the name of someone who has just joined a card from another server.
func (s *Server) findReaders(ctx context.Context, r, last *poll, feeds []*feed) (found readers, err error) {
	own := queue.Readers{}
	found = readers{byCard: queue.Readers{}, names: map[string]string{}}
	for _, f := range feeds {
		if card, person := f.card.open.Load(), r.callers[f.session].Person; card != nil && person != nil {
			addReader(own, *card, person.ID)
			addReader(found.byCard, *card, person.ID)
			found.names[person.ID] = person.Label()
		}
	}
	var unnamed []string
	for _, other := range s.Store.Queue.ShareReaders(own) {
		for card := range own {
			for _, id := range other[card] {
				addReader(found.byCard, card, id)
				if _, named := found.names[id]; named {
					continue
				}
				if name, known := last.readers.names[id]; known && !r.changes.TouchDeployment() {
					found.names[id] = name
				} else {
					unnamed = append(unnamed, id)
				}
			}
		}
	}
	if len(unnamed) == 0 {
		return found, nil
	}
	names, err := s.Inbox.NamesOf(ctx, unnamed)
	for _, id := range unnamed {
		found.names[id] = names[id]
	}
	return found, err
}

// besides returns who else has a card open. The card is nil unless the person has one, and may see it.
func (r readers) besides(personID string, card *string) Readers {
	if card == nil {
		return Readers{}
	}
	var names []string
	for _, id := range r.byCard[*card] {
		if id != personID && r.names[id] != "" {
			names = append(names, r.names[id])
		}
	}
	if len(names) == 0 {
		return Readers{}
	}
	return Readers{Card: *card, Text: web.AlsoViewing(names)}
}
