package e2e

import (
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/testenv"
)

func axeSource(t *testing.T) string {
	t.Helper()
	source, err := os.ReadFile("node_modules/axe-core/axe.min.js")
	if err != nil {
		testenv.Missing(t, "axe-core")
	}
	return string(source)
}

// audit checks the page as it stands, on a wide screen in light and on a phone in dark.
func (p *tab) audit(axe string) {
	p.t.Helper()
	evaluate[bool](p, "if (!window.axe) {"+axe+"\n}; true")
	for scheme, width := range map[string]int64{"light": 1440, "dark": 375} {
		p.do(chromedp.EmulateViewport(width, 900))
		_, err := chromedp.Call(p.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
			Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
		})
		testenv.Must(p.t, err)
		faults := evaluate[[]string](p, `axe.run({resultTypes: ["violations"], preload: false, rules: {"target-size": {enabled: true}}}).then(({violations}) => [
			...violations.filter(({impact}) => impact === "serious" || impact === "critical")
				.map(({id, nodes}) => id + " at " + nodes[0].target + ": " + nodes[0].failureSummary),
			...(document.documentElement.scrollWidth > innerWidth ? ["the page scrolls sideways"] : []),
		])`)
		for _, fault := range faults {
			p.t.Errorf("%s, %d px, %s: %s", evaluate[string](p, "location.href"), width, scheme, fault)
		}
	}
	p.do(chromedp.EmulateViewport(1440, 900))
}

// identifier matches the parts of a path that differ between pages of one kind.
var identifier = regexp.MustCompile(`(act|per|run)_[0-9a-f]+|sha256.*`)

func TestEveryPageIsAccessible(t *testing.T) {
	t.Parallel()
	axe, p, r := axeSource(t), openChromium(t).newTab(), embedded(t).start()
	for _, url := range []string{
		regexp.MustCompile(`http\S+/setup/\S+`).FindString(r.server.Output()), r.server.URL + "/signin", r.server.URL + "/nothing",
	} {
		p.open(url)
		p.audit(axe)
	}
	p.open(r.twokey("user", "add", "invited@example.com", "--role", "auditor", "--base-url", r.server.URL))
	p.audit(axe)

	// One action of each look: run, changed under review with a duplicate, and unknown.
	email := r.addPerson("everything", "--role", "reviewer", "--role", "auditor", "--role", "admin", "--group", "support")
	reviewer, order := r.clientOf(email), r.newOrder()
	r.finished(r.vote(reviewer, r.propose(refund("refund_order", order, 200)), api.Approve).ID)
	awkward := refund("refund_order", order, 200)
	awkward.Reason, awkward.Run = strings.Repeat("long", 200)+"\u202e", strings.Repeat("run", 80)
	changed := r.propose(awkward)
	testenv.Must(t, r.shop.RefundAtCounter(order, 1000))
	r.vote(reviewer, changed, api.Approve)
	r.await(changed.ID, func(a *api.Action) bool { return a.Revision == 2 })
	r.intercept.Store(new(interceptor(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { w.WriteHeader(http.StatusBadGateway) })))
	unknown := r.propose(refund("refund_once", r.newOrder(), 50))

	p.signIn(changed.ReviewURL, email)
	for _, sheet := range []string{"reject", "edit"} {
		p.click("#open-" + sheet)
		p.sees(fmt.Sprintf("#%s-sheet", sheet), "Back")
		p.audit(axe)
		p.press("\x1b")
	}

	// Follow links to one page of each kind, so that a new page is checked without being listed here.
	seen := map[string]bool{"/actions/ID": true}
	for queue := []string{changed.ReviewURL, unknown.ReviewURL + "?tab=attention"}; len(queue) > 0; queue = queue[1:] {
		p.open(queue[0])
		p.audit(axe)
		for _, path := range evaluate[[]string](p, `[...document.querySelectorAll("a[href^='/']")].map((a) => a.pathname)`) {
			kind := identifier.ReplaceAllString(path, "ID")
			if !seen[kind] && evaluate[bool](p, fmt.Sprintf(`fetch(%q).then((r) => !r.headers.has("Content-Disposition"))`, path)) {
				queue = append(queue, r.server.URL+path)
			}
			seen[kind] = true
		}
	}
	for _, kind := range []string{"/", "/history", "/insights", "/proof", "/admin", "/admin/policy", "/account", "/actions/ID/evidence", "/runs/ID"} {
		testenv.Equal(t, fmt.Sprint(kind, seen[kind]), fmt.Sprint(kind, true))
	}
}
