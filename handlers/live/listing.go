package live

import "slices"

// listing is a page of a queue, rendered. Sockets share it, so it never changes.
type listing struct {
	ids  []string
	html map[string]string
	// next is the address of the next page, or empty.
	next string
}

// noListing is that of a page without a queue, and what a socket has before its first update.
var noListing = &listing{}

// revision turns one listing into another. Its parts are those of an update.
type revision struct {
	left   []string
	placed []Placement
	rows   []Fragment
}

func (l *listing) has(id string) bool { return l.html[id] != "" }

func (l *listing) since(last *listing) *revision {
	r := &revision{}
	var stayed []string
	for _, id := range last.ids {
		if l.has(id) {
			stayed = append(stayed, id)
		} else {
			r.left = append(r.left, id)
		}
	}
	for at, id := range l.ids {
		if len(stayed) > 0 && stayed[0] == id {
			stayed = stayed[1:]
		} else {
			stayed = slices.DeleteFunc(stayed, func(other string) bool { return other == id })
			r.placed = append(r.placed, Placement{ID: id, At: at})
		}
		if l.html[id] != last.html[id] {
			r.rows = append(r.rows, Fragment{ID: id, HTML: l.html[id]})
		}
	}
	return r
}
