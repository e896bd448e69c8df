package e2e

import (
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/internal/throwaway"
)

var metricsURL = regexp.MustCompile(`http://[\d.:]+/metrics`)

// scrape returns a process's metrics, once they hold the line.
func scrape(t *testing.T, process *throwaway.Process, line string) (page string) {
	t.Helper()
	testenv.Eventually(t, "the metrics show "+line, func() bool {
		if address := metricsURL.FindString(process.Output()); address != "" {
			_, page = newFormUser(t).visit(address, nil)
		}
		return strings.Contains(page, "\n"+line+"\n")
	})
	return page
}

func TestMetricsAndLogsFollowARefund(t *testing.T) {
	t.Parallel()
	r := distributed(t)
	r.Env = append(r.Env, "TWOKEY_METRICS_LISTEN=127.0.0.1:0", "TWOKEY_LOG_FORMAT=json")
	r.server = r.startServer()
	worker := r.startWorker()
	r.addAgent()
	order := r.newOrder()
	action := r.propose(refund("refund_order", order, 250))
	r.propose(refund("made_up_tool", order, 1))
	r.vote(r.clientOf(r.addReviewer("support", "support")), action, api.Approve)

	rules, err := os.ReadFile("../deploy/alerts.yml")
	testenv.Must(t, err)
	manual, err := os.ReadFile("../docs/monitoring.md")
	testenv.Must(t, err)
	names := regexp.MustCompile(`twokey_\w+`)
	for _, process := range []*throwaway.Process{r.server.Process, worker} {
		page := scrape(t, process, `twokey_actions{status="succeeded",tool="refund_order"} 1`)
		testenv.Contains(t, page, `twokey_actions{status="denied",tool="(other)"} 1`, "twokey_workers 1\n", "twokey_queue_up 1\n")
		testenv.Lacks(t, page, "made_up_tool")
		for _, name := range names.FindAllString(string(rules)+string(manual), -1) {
			testenv.Contains(t, page, "# TYPE "+name+" gauge")
		}
		testenv.Contains(t, string(manual), names.FindAllString(page, -1)...)
	}
	r.probe("/metrics", http.StatusNotFound)

	testenv.Must(t, worker.Stop())
	var statuses []api.Status
	for line := range strings.Lines(worker.Output()) {
		var entry struct {
			Action string     `json:"action"`
			Status api.Status `json:"status"`
		}
		testenv.Must(t, json.Unmarshal([]byte(line), &entry))
		if entry.Action == action.ID {
			statuses = append(statuses, entry.Status)
		}
	}
	testenv.Equal(t, statuses, []api.Status{api.StatusPending, api.StatusRunning, api.StatusSucceeded})
	testenv.Contains(t, r.server.Output(), `"action":"`+action.ID+`","from":"pending","status":"approved"`)
	testenv.Lacks(t, r.Output(), order, "made_up_tool")
}

// heldWriter passes nothing on while its lock is taken.
type heldWriter struct {
	io.Writer
	hold *sync.RWMutex
}

func (w heldWriter) Write(data []byte) (int, error) {
	w.hold.RLock()
	defer w.hold.RUnlock()
	return w.Writer.Write(data)
}

// relayDatabase puts a relay before the rig's PostgreSQL, which hangs for as long as the lock is taken.
func (r *rig) relayDatabase() *sync.RWMutex {
	database, err := url.Parse(testenv.PostgresURL(r.t))
	testenv.Must(r.t, err)
	listener, err := new(net.ListenConfig).Listen(r.t.Context(), "tcp", "127.0.0.1:0")
	testenv.Must(r.t, err)
	r.t.Cleanup(func() { _ = listener.Close() })
	hold, behind := new(sync.RWMutex), database.Host
	pass := func(to, from net.Conn) {
		_, _ = io.Copy(heldWriter{to, hold}, from)
		_ = to.Close()
	}
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			if far, err := new(net.Dialer).DialContext(r.t.Context(), "tcp", behind); err == nil {
				go pass(near, far)
				go pass(far, near)
			}
		}
	}()
	database.Host = listener.Addr().String()
	r.Env = append(r.Env, "TWOKEY_DATABASE_URL="+database.String())
	return hold
}

func TestADatabaseThatHangsIsReported(t *testing.T) {
	t.Parallel()
	r := distributed(t)
	hold := r.relayDatabase()
	r.server = r.startServer("--metrics-listen", "127.0.0.1:0")
	r.probe("/readyz", http.StatusOK, `"database":"ok","queue":"ok"`)

	func() {
		hold.Lock()
		defer hold.Unlock()
		r.probe("/readyz", http.StatusServiceUnavailable, `"database":"unavailable","queue":"ok"`)
		testenv.Lacks(t, scrape(t, r.server.Process, "twokey_database_up 0"), "twokey_workers", "twokey_unknown_outcomes")
		testenv.Contains(t, r.doctor(false), "FAULT database PostgreSQL cannot be used", "ok redis", "skipped workers")
	}()
	scrape(t, r.server.Process, "twokey_database_up 1")
	r.probe("/readyz", http.StatusOK)
}

func TestTheConsoleSaysWhenNoWorkerIsRunning(t *testing.T) {
	t.Parallel()
	browser, r := openChromium(t), distributed(t)
	r.server = r.startServer()
	admin := browser.signIn(r.server.URL, r.addPerson("admin", "--role", "admin", "--role", "reviewer"))
	admin.sees("#no-worker", "No worker is running.")
	admin.open(r.server.URL + "/history")
	admin.sees("#no-worker", "twokey doctor")

	r.Env = append(r.Env, "SHOP_TOKEN=")
	worker := r.startWorker()
	admin.until(element("#no-worker") + ".hidden")
	admin.open(r.server.URL + "/admin")
	admin.sees("#gaps", "lacks SHOP_TOKEN, which")
	testenv.Must(t, worker.Stop())
	admin.sees("#no-worker", "No worker is running.")
}
