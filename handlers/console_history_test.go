package handlers

import (
	"io"
	"net/http"
	"net/url"
	"strings"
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
	browser.get("/history?tool=pay&min=1,2,3").is(400, `value="pay" selected`, `value="1,2,3"`, "is not an amount")
	browser.get("/history?from=31.01.2027&approved_by=Who@example.com").is(400, `<input name="from" value="31.01.2027"`, `"who@example.com" selected`)
	browser.get("/history?approved_by=who@example.com").is(400, "Nobody has the address")
	browser.get("/history?min=$500&max=1.250,50").is(200, "Amounts from 500 up to 1250.5 in USD.")
	for _, path := range []string{"/history", "/insights"} {
		browser.get(path+"?tz=Mars/Olympus").is(400, `value="Mars/Olympus"`, "is not a time zone")
	}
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

func TestAReportIsInItsAddressesZoneOrElseTheReaders(t *testing.T) {
	t.Parallel()
	s := newSite(t, dbtest.SQLite(t), nil)
	browser := s.addPerson("auditor", models.RoleAuditor).browser
	browser = browser.with("Cookie", browser.header.Get("Cookie")+"; twokey_zone=Asia/Kathmandu")
	for path, want := range map[string]string{
		"/history": "Asia/Kathmandu", "/history?q=a": "Asia/Kathmandu", "/insights": "Asia/Kathmandu",
		"/history?from=2027-01-01": "UTC", "/history?until=2027-01-01T00:00:00Z": "UTC", "/insights?period=7d": "UTC",
		"/history?tz=America/Lima": "America/Lima", "/insights?period=7d&tz=America/Lima": "America/Lima",
	} {
		browser.get(path).is(200, "are in <strong>"+want+"</strong>", `name="tz" value="`+want+`"`)
		onward := browser.get(path).body
		if strings.HasPrefix(path, "/history") {
			onward = browser.get("/history?shortcut=today&tz=" + want).is(303).header.Get("Location")
		}
		testenv.Contains(t, onward, "tz="+url.QueryEscape(want))
	}
	browser.get("/history?min=1.000&currency=EUR").is(400, "thousands or decimals")
	browser.get("/history?min=1.000&max=5000+EUR").is(400, "thousands or decimals")
}
