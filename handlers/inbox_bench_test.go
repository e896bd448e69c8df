package handlers

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
)

// BenchmarkInbox renders whole pages, queue and card, for a reviewer with 5,000 requests pending.
func BenchmarkInbox(b *testing.B) {
	const pending = 5000
	for _, database := range []struct {
		name string
		open func(testing.TB) *models.DB
	}{{"sqlite", dbtest.SQLite}, {"postgres", dbtest.Postgres}} {
		b.Run(database.name, func(b *testing.B) {
			s := newSite(b, database.open(b), nil)
			browser := s.addPerson("support", models.RoleReviewer, "support").browser
			var last *api.Action
			for i := range pending {
				last = s.propose("pay", fmt.Sprintf(`{"amount": %d, "to": "customer-%[1]d"}`, i+1))
			}
			if database.name == "postgres" {
				dbtest.Exec(b, s.db, "ANALYZE") // As autovacuum would have by now.
			}
			counts := nextUpdate(b, browser.watch(screen{}), anyUpdate).Counts
			testenv.Equal(b, counts[approvals.TabNeedsMe], pending)

			for _, page := range [][2]string{
				{"first", "/"}, {"search", "/?q=customer-4321"},
				{"last", fmt.Sprintf("/?cursor=%d-%s", last.ExpiresAt.UnixMicro()-100_000, last.ID)},
			} {
				b.Run(page[0], func(b *testing.B) {
					for b.Loop() {
						browser.get(page[1]).is(http.StatusOK, `class="row"`)
					}
				})
			}
		})
	}
}
