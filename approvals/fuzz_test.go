package approvals_test

import (
	"slices"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/inbox"
	"github.com/twokey/twokey/approvals/reports"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/keyring"
	"github.com/twokey/twokey/internal/queue"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
)

// Text in a cursor or a filter is refused by name or taken as text. It never breaks a query, or widens what the caller sees.
// It runs on PostgreSQL, which refuses more kinds of text than SQLite does.
func FuzzCursorsAndFilters(f *testing.F) {
	db := dbtest.Postgres(f)
	keys, err := keyring.New(testenv.Secret)
	testenv.Must(f, err)
	log, err := audit.New(db, keys, "test")
	testenv.Must(f, err)
	service := newServices(store.New(db, log, keys, queue.NewLocal()))
	hidden, _, err := service.Submit(f.Context(), auth.Caller{Agent: &models.Agent{Name: "bot", Profile: "support"}}, refundOf("a", small), "")
	testenv.Must(f, err)
	reviewer := auth.Caller{Person: &models.Person{Email: "rex@example.com", Roles: []models.Role{models.RoleReviewer}}}
	auditor := auth.Caller{Person: &models.Person{Email: "ada@example.com", Roles: []models.Role{models.RoleAuditor}}}

	const fields = 12
	for field := range uint8(fields) {
		for _, seed := range []string{"' OR 1=1 --", "%_\\\x00\xff?", "9999-12-31", "1,250.50", "-9223372036854775808-" + hidden.ID} {
			f.Add(field, seed)
		}
	}
	f.Fuzz(func(t *testing.T, field uint8, text string) {
		var in [fields]string
		in[field%fields] = text
		filter := reports.HistoryFilter{
			From: in[1], To: in[2], Tool: in[3], Agent: in[4], Reviewer: in[5], Target: in[6], Min: in[7], Max: in[8], Currency: in[9], Search: in[10],
		}
		history, historyErr := reports.New(service.Store).History(t.Context(), reviewer, reports.HistoryQuery{HistoryFilter: filter, Cursor: in[0]})
		list, listErr := service.List(t.Context(), reviewer, inbox.ListQuery{Cursor: in[0], Run: in[11], Limit: 10})
		_, inboxErr := service.Inbox(t.Context(), reviewer, inbox.Query{Tab: inbox.TabAll, Cursor: in[0], Tool: in[3], Agent: in[4], Search: in[10]})
		_, eventsErr := service.Events(t.Context(), auditor, in[11], in[0], 10)
		for _, err := range []error{historyErr, listErr, inboxErr, eventsErr} {
			if err != nil && !slices.Contains([]api.ProblemCode{api.ProblemInvalidParameter, api.ProblemNotFound}, api.ProblemCodeOf(err)) {
				t.Fatal(err)
			}
		}
		testenv.Equal(t, len(history.Rows.Items)+len(list.Items), 0)
	})
}
