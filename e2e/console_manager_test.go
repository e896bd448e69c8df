package e2e

import (
	"encoding/csv"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/browser"
	"github.com/chromedp/chromedp"
	"github.com/go-json-experiment/json"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/export"
	"github.com/twokey/twokey/internal/testenv"
)

const plantedFormula = `=<img class="planted" src=x>`

// managersDay leaves an allowed, an approved, a rejected and a denied action, and returns the approved one.
func (r *rig) managersDay() *api.Action {
	r.t.Helper()
	reviewer := r.tokenReviewer("support")
	r.propose(refund("refund_order", r.newOrder(), 20))
	submission := refund("refund_order", r.newOrder(), 500.5)
	submission.Reason = plantedFormula
	approved := r.finished(r.vote(reviewer, r.propose(submission), api.Approve).ID)
	r.vote(reviewer, r.propose(refund("refund_order", r.newOrder(), 300)), api.Reject)
	r.propose(api.Submission{Tool: plantedFormula})
	r.paid(2000, 50050)
	return approved
}

// csvRows reads an export into one map for each action.
func csvRows(t *testing.T, file string) (rows []map[string]string) {
	t.Helper()
	lines, err := csv.NewReader(strings.NewReader(strings.TrimPrefix(file, "\uFEFF"))).ReadAll()
	testenv.Must(t, err)
	for _, line := range lines[1:] {
		cells := map[string]string{}
		for i, name := range lines[0] {
			cells[name] = line[i]
		}
		rows = append(rows, cells)
	}
	return rows
}

// download clicks a link, and returns the file that Chromium saves.
func (p *tab) download(selector, pattern string) string {
	p.t.Helper()
	folder := p.t.TempDir()
	_, err := chromedp.Call(p.ctx, browser.SetDownloadBehavior, browser.SetDownloadBehaviorParams{
		Behavior: browser.SetDownloadBehaviorBehaviorAllow, DownloadPath: folder, BrowserContextID: chromedp.FromContext(p.ctx).BrowserContextID,
	})
	testenv.Must(p.t, err)
	p.click(selector)
	var content []byte
	testenv.Eventually(p.t, "the download is saved", func() bool {
		if saved, _ := filepath.Glob(filepath.Join(folder, pattern)); len(saved) > 0 {
			content, _ = os.ReadFile(saved[0])
		}
		return len(content) > 0
	})
	return string(content)
}

func TestAManagerFiltersExportsAndReadsInsights(t *testing.T) {
	t.Parallel()
	chromium, r := openChromium(t), embedded(t).start()
	approved := r.managersDay()
	p := chromium.signIn(r.server.URL, r.addPerson("manager", "--role", "auditor"))

	p.click(`nav a[href^="/history"]`)
	p.sees("#history-count", "4 actions")
	p.sees("#totals .figure", "$520.50")
	p.sees("#totals dl", "$820.50")
	for _, text := range []string{plantedFormula, "Allowed by policy", "Not allowed for its agent", "Rejected by support@example.com"} {
		p.sees("#history", text)
	}
	testenv.False(t, p.has(".planted"))

	p.click("#history-filter summary")
	p.pick("[name=approved_by]", "support@example.com")
	p.fill("[name=min]", "$300.01")
	p.press("\r")
	p.sees("#history-count", "1 action")
	p.sees("#totals .figure", "$500.50")
	testenv.True(t, p.has(`#history a[href="/actions/`+approved.ID+`/evidence"]`))

	rows := csvRows(t, p.download("#export-csv", "twokey-history-*.csv"))
	testenv.Equal(t, len(rows), 1)
	for column, want := range map[string]string{
		"id": approved.ID, "amount": "500.50", "approved_by": "support@example.com",
		"reason": "'" + plantedFormula, "policy_version": approved.PolicyVersion,
	} {
		testenv.Equal(t, rows[0][column], want)
	}

	p.click(`nav a[href^="/insights"]`)
	p.click(`.periods a[href*="24h"]`)
	p.sees(".periods [aria-current=true]", "24 hours")
	p.sees("#key-figures", "2 sent to review")
	p.sees("#volume .chart-legend", "Denied or rejected")
	p.sees("#amounts", "$520.50")
	p.sees("#rules", "small-refund")
	p.sees("#reviewers tbody", "50.0%")
	testenv.True(t, p.has("#volume .chart .series-refused") && p.has("#decisions .chart .chart-median"))
	p.click("#reviewers tbody a")
	p.sees("#history-count", "1 action")
	p.sees("#history", "Approved by support@example.com")
}

// pick chooses the option of a select that has a value. It fails if there is none.
func (p *tab) pick(selector, value string) {
	p.t.Helper()
	testenv.Equal(p.t, evaluate[string](p, fmt.Sprintf(`document.querySelector(%[1]q).value = %[2]q, document.querySelector(%[1]q).value`, selector, value)), value)
}

func TestTodayIsTheReadersDay(t *testing.T) {
	t.Parallel()
	chromium, r := openChromium(t), embedded(t).start()
	r.managersDay()
	p := chromium.signIn(r.server.URL, r.addPerson("manager", "--role", "auditor"))
	p.disableScripts()
	// At any hour, one of these is on another date than UTC.
	for _, zone := range []string{"Pacific/Kiritimati", "Pacific/Pago_Pago"} {
		p.open(r.server.URL + "/history?date=decided&tz=" + zone)
		p.fill("[name=q]", "refund")
		p.click(".periods [value=today]")
		p.until(`location.search.includes("q=refund") && location.search.includes("from=")`)
		p.sees(".periods [aria-current=true]", "Today")
		p.sees("#report-zone", zone)
		p.sees("#history-reading", "Decided from")
		p.sees("#totals .figure", "$520.50")
	}
}

func TestExportCommand(t *testing.T) {
	t.Parallel()
	r := embedded(t)
	r.runProgram("twokey", "export").refuses(t, "there is no deployment here")
	approved := r.start().managersDay()

	rows := csvRows(t, r.twokey("export", "--status", "denied,rejected"))
	testenv.Equal(t, len(rows), 2)
	testenv.Equal(t, []string{rows[0]["tool"], rows[1]["rejected_by"]}, []string{"'" + plantedFormula, "support@example.com"})

	r.runProgram("twokey", "export", "--format", "jsonl", "--output", "day.jsonl", "--from", "2020-01-01", "--to", "2999-01-01",
		"--tool", "refund_order", "--agent", "support-bot", "--reviewer", "support", "--target", "order:#",
		"--tz", "Asia/Kolkata", "--date", "decided", "--approved-by", "Support@example.com", "--review", "decided",
		"--min", "$400", "--max", "600", "--currency", "usd", "--search", "refund").prints(t, 0, "")
	// A refused export leaves the earlier file as it was, and nothing beside it.
	r.runProgram("twokey", "export", "--output", "day.jsonl", "--min", "lots").refuses(t, "is not an amount")
	r.runProgram("twokey", "export", "--from", "yesterday").refuses(t, "is not a day")
	r.runProgram("twokey", "export", "--tz", "Pacific Time").refuses(t, "is not a time zone")
	r.runProgram("twokey", "export", "--rejected-by", "nobody@example.com").refuses(t, "Nobody has the address")
	testenv.Equal(t, strings.Count(r.twokey("audit", "export"), "history.exported"), 2)
	r.twokey("audit", "verify")
	r.runProgram("twokey", "export", "--format", "xls").refuses(t, "csv or jsonl")
	files, err := filepath.Glob(filepath.Join(r.Dir, "day.*"))
	testenv.Must(t, err)
	testenv.Equal(t, files, []string{filepath.Join(r.Dir, "day.jsonl")})

	line, err := os.ReadFile(files[0])
	testenv.Must(t, err)
	var record export.Record
	testenv.Must(t, json.Unmarshal(line, &record))
	testenv.Equal(t, record.Amount, approved.Amount)
	testenv.Equal(t, []string{record.ID, record.Reason, record.Reference}, []string{approved.ID, plantedFormula, approved.Reference})
}
