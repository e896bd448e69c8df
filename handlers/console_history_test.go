package handlers

import (
	"io"
	"net/http"
	"testing"

	"github.com/twokey/twokey/internal/export"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
)

func TestReportsExplainMistakesAndBreakOffAFailedDownload(t *testing.T) {
	t.Parallel()
	s := newSite(t, dbtest.SQLite(t), nil)
	browser := s.addPerson("auditor", models.RoleAuditor).browser
	browser.get("/history").is(200, "No actions yet")
	browser.get("/insights").is(200, "Nothing happened in these 30 days")
	browser.get("/history?tool=pay").is(200, "No action matches")
	browser.get("/history?tool=pay&min=12,50").is(400, `value="pay"`, `value="12,50"`, "is not an amount")
	for _, query := range []string{"min=x", "format=xls"} {
		refusal := browser.get("/history/export?" + query).is(400)
		testenv.Equal(t, refusal.header.Get("Content-Disposition"), "")
		testenv.Contains(t, refusal.header.Get("Content-Type"), "text/html")
	}

	erased := s.propose("hidden", "{}")
	dbtest.Exec(t, s.db, "UPDATE actions SET erased_at = 1, summary = '', arguments = '' WHERE id = ?", erased.ID)
	browser.get("/history").is(200, ">erased<", "/actions/"+erased.ID+"/evidence")
	browser.get("/history/export?format=jsonl").is(200, `"arguments":null`, `"erased":true`)

	// The oldest row cannot be read, and comes after the first batch has been sent.
	old := make([]models.Action, 250)
	for i := range old {
		old[i] = models.Action{ID: models.NewID(models.ActionIDPrefix, models.Instant(i)), Status: "denied", Arguments: []byte("{}")}
	}
	testenv.Must(t, s.db.Write(t.Context(), func(tx *models.Tx) error { return tx.CreateInBatches(old, 10).Error }))
	dbtest.Exec(t, s.db, "UPDATE actions SET terms = 'broken' WHERE id = ?", old[0].ID)
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, s.BaseURL+"/history/export", nil)
	testenv.Must(t, err)
	request.Header = browser.header
	download, err := http.DefaultClient.Do(request)
	testenv.Must(t, err)
	defer download.Body.Close()
	file, err := io.ReadAll(download.Body)
	testenv.ErrorIs(t, err, io.ErrUnexpectedEOF)
	testenv.Contains(t, string(file), erased.ID, export.Incomplete)
}
