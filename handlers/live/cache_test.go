package live

import (
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestARevisionTurnsOneListingIntoAnother(t *testing.T) {
	t.Parallel()
	listings := rapid.Custom(func(t *rapid.T) *listing {
		l := &listing{ids: rapid.SliceOfNDistinct(rapid.StringMatching("[a-f]"), 0, 5, rapid.ID).Draw(t, "ids"), html: map[string]string{}}
		for _, id := range l.ids {
			l.html[id] = rapid.StringMatching("[xy]").Draw(t, "html")
		}
		return l
	})
	rapid.Check(t, func(r *rapid.T) {
		from, to := listings.Draw(r, "from"), listings.Draw(r, "to")
		revised := to.since(from)
		ids, html := slices.Clone(from.ids), maps.Clone(from.html)
		for _, id := range revised.left {
			delete(html, id)
		}
		for _, row := range revised.rows {
			html[row.ID] = row.HTML
		}
		ids = slices.DeleteFunc(ids, func(id string) bool {
			return slices.Contains(revised.left, id) || slices.ContainsFunc(revised.placed, func(p Placement) bool { return p.ID == id })
		})
		for _, p := range revised.placed {
			ids = slices.Insert(ids, p.At, p.ID)
		}
		if same := to.since(to); !slices.Equal(ids, to.ids) || !maps.Equal(html, to.html) || len(same.left)+len(same.placed)+len(same.rows) > 0 {
			r.Fatalf("%+v gives %v and %v; no change is %+v", revised, ids, html, same)
		}
	})
}
