package e2e

import (
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/client"
	"github.com/twokey/twokey/demo/shop"
	"github.com/twokey/twokey/internal/testenv"
)

func printedBy(t *testing.T, output, pattern string) string {
	t.Helper()
	match := regexp.MustCompile(pattern).FindStringSubmatch(output)
	if match == nil {
		t.Fatalf("nothing matches %q in:\n%s", pattern, output)
	}
	return match[1]
}

func needProgram(t *testing.T, name string) {
	t.Helper()
	if _, err := exec.LookPath(name); err != nil {
		testenv.Missing(t, name)
	}
}

func TestTheDemosCurlLineSubmitsARefundThatItsAccountsCanApprove(t *testing.T) {
	t.Parallel()
	needProgram(t, "curl")
	r := embedded(t)
	r.server = r.startServer("--demo")
	greeting := r.server.Output()
	testenv.Contains(t, greeting, "support@example.com", "finance@example.com", "auditor@example.com", "admin@example.com")

	line := printedBy(t, greeting, `(?m)^\s*(curl .*)$`)
	curl := exec.CommandContext(t.Context(), "sh", "-c", line)
	curl.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir()}
	reply, err := curl.Output()
	testenv.Must(t, err)
	action := &api.Action{}
	testenv.Must(t, json.Unmarshal(reply, action))
	r.agent = client.New(r.server.URL, printedBy(t, line, `Bearer ([^']+)`))
	// On a busy machine, the line's own wait can run out first.
	action = r.await(action.ID, func(a *api.Action) bool { return a.Status != api.StatusSubmitted })
	testenv.Equal(t, action.Approvals, api.Approvals{Needed: 2})

	person := newFormUser(t)
	credentials := url.Values{"email": {"support@example.com"}, "password": {printedBy(t, greeting, `the password (\S+)`)}}
	person.submit(r.server.URL+"/signin", credentials).approve(action)
	person.submit(r.server.URL+"/demo/switch", url.Values{"email": {"finance@example.com"}}).approve(action)
	testenv.Equal(t, r.finished(action.ID).Status, api.StatusSucceeded)
}

func TestTheDemoOpensWithAHistoryThatItsShopAgreesWith(t *testing.T) {
	t.Parallel()
	r := embedded(t)
	server := r.startServer("--demo")
	auditor := newFormUser(t).submit(server.URL+"/demo/switch", url.Values{"email": {"auditor@example.com"}})
	page := func(path string) string {
		_, body := auditor.visit(server.URL+path, nil)
		return body
	}
	testenv.Contains(t, page("/history"), "Succeeded", "Rejected", "Denied", "Failed", "Cancelled")
	testenv.Contains(t, page("/insights"), "support@example.com", "finance@example.com")
	testenv.Contains(t, page("/?tab=attention"), "#1023", "#1024")

	// The shop has paid what succeeded, and the cancellation whose answer was lost. Later orders are still being filed.
	var paid, ledger []string
	for line := range strings.Lines(page("/history/export?format=jsonl&agent=support-bot")) {
		var action struct {
			Status    api.Status `json:"status"`
			Amount    api.Amount `json:"amount"`
			Arguments struct {
				Order string `json:"order_id"`
			} `json:"arguments"`
		}
		testenv.Must(t, json.Unmarshal([]byte(line), &action))
		if action.Arguments.Order < "#1042" && (action.Status == api.StatusSucceeded || action.Status == api.StatusUnknown) {
			paid = append(paid, action.Arguments.Order+" "+shop.Cents(action.Amount.Minor).String())
		}
	}
	for _, cells := range regexp.MustCompile(`(#10[0-3]\d)</td><td class="number money">([^<]+)`).FindAllStringSubmatch(page("/demo/shop"), -1) {
		ledger = append(ledger, cells[1]+" "+cells[2])
	}
	testenv.Equal(t, len(paid), 15)
	testenv.Equal(t, paid, ledger)

	r.twokey("audit", "verify", "--data-dir", printedBy(t, server.Output(), `policy are in (\S+)`))
	testenv.Lacks(t, server.Output(), "changed status")
}

func TestTheDemoLeavesNothingBehindAndTouchesNoRealData(t *testing.T) {
	t.Parallel()
	r := embedded(t)
	data, temporary := t.TempDir(), t.TempDir()
	r.Env = append(r.Env, "TWOKEY_DATA_DIR="+data, "TMPDIR="+temporary)
	demo := r.startServer("--demo")
	testenv.Contains(t, demo.Output(), temporary)
	testenv.Must(t, demo.Stop())
	testenv.Equal(t, namesIn(t, data), nil)
	testenv.Equal(t, namesIn(t, temporary), nil)
	testenv.Equal(t, namesIn(t, r.Dir), []string{"twokey.yaml"})
}

func TestTheDemoRefusesToListenBeyondLoopback(t *testing.T) {
	t.Parallel()
	// The port is taken, so that not even a demo that had lost its guard could open it to the network.
	taken, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	testenv.Must(t, err)
	defer func() { testenv.Must(t, taken.Close()) }()
	port := strings.TrimPrefix(taken.Addr().String(), "127.0.0.1")
	r := embedded(t)
	for _, host := range []string{"", "0.0.0.0", "[::]"} {
		r.runProgram("server", "--demo", "--listen", host+port).refuses(t, "loopback only")
	}
}

func TestTheDemosPagesDoNotExistWithoutItsFlag(t *testing.T) {
	t.Parallel()
	r := embedded(t)
	r.server = r.startServer()
	for path, form := range map[string]url.Values{"/demo/shop": nil, "/demo/switch": {"email": {"admin@example.com"}}} {
		status, _ := newFormUser(t).visit(r.server.URL+path, form)
		testenv.Equal(t, status, http.StatusNotFound)
	}
	status, page := newFormUser(t).visit(r.server.URL+"/signin", nil)
	testenv.Equal(t, status, http.StatusOK)
	testenv.Lacks(t, page, "/demo/")
}

func TestInTheDemoOnePersonWatchesAnApprovalBeingVoided(t *testing.T) {
	t.Parallel()
	p, server := openChromium(t).newTab(), embedded(t).startServer("--demo")
	actAs := func(name string) {
		p.click(`[name=email][value="` + name + `@example.com"]`)
		p.sees(".account", name)
	}
	p.open(server.URL)
	actAs("support")
	p.sees("#rows > :first-child", "order #1044")
	p.click("#rows > :first-child")
	p.click("#approve")
	p.sees("#why-not", "finance is next")
	review := evaluate[string](p, "location.href")

	p.click(`a[href="/demo/shop"]`)
	p.click(`[name=order][value="#1044"] ~ [value=refund]`)
	p.sees(`tr:has([value="#1044"])`, "$10.00\t")
	p.open(review)
	actAs("finance")
	p.click("#approve")
	p.sees("#card-notices", "Changed since it was approved")
	p.sees("#card-notices", "order.refunded\t0\t10")
}

func TestTheDemosCodingAgentWaitsWithADiffAndACommand(t *testing.T) {
	t.Parallel()
	testenv.Bubblewrap(t)
	axe, p, server := axeSource(t), openChromium(t).newTab(), embedded(t).startServer("--demo")
	choose := func(summary string) {
		p.open(server.URL + "/?q=" + url.QueryEscape(summary))
		p.sees("#rows", summary)
		p.click("#rows > :first-child")
		p.sees(".chosen #card-title", summary)
	}
	p.open(server.URL)
	p.click(`[name=email][value="support@example.com"]`)
	p.sees("#rows", "Run wc")

	choose("Run wc")
	p.sees(".argv", "CHANGELOG.md")
	p.audit(axe)
	choose("Modify /work/src/auth.py")
	p.sees(".patch-line.removed", "expected, _ =")
	p.sees(".patch-line.added", "MAX_AGE")
	p.audit(axe)
	p.click("#open-approve")
	p.click("[name=grant][value=tool]")
	p.click("#approve-sheet .primary")
	p.sees("#card-header", "Succeeded")
	p.sees("#card-facts", "Modify /work/CHANGELOG.md")
	p.click("#run-link")
	p.sees("#grants", "used 1 time")
	p.sees("#budget", "48,200 of 200,000")
	p.audit(axe)
}

func TestTheDemoStartsWithoutASandbox(t *testing.T) {
	t.Parallel()
	r := embedded(t)
	r.Env = append(r.Env, "PATH="+t.TempDir())
	p, server := openChromium(t).newTab(), r.startServer("--demo")
	testenv.Eventually(t, "the demo says why", func() bool { return strings.Contains(server.Output(), "the demo has no command to review") })
	p.open(server.URL)
	p.click(`[name=email][value="support@example.com"]`)
	p.sees("#rows", "Modify /work/src/auth.py")
}
