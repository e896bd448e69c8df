package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/internal/throwaway"
)

// recipe returns a rig with a recipe's policy, the recipe's other blocks, and the backend at SHOP_URL. Nothing runs yet.
func recipe(t *testing.T, heading string, backend http.Handler) (r *rig, more []string) {
	t.Helper()
	_, section, found := strings.Cut(textOf(t, "../docs/recipes.md"), "\n## "+heading+"\n")
	if !found {
		t.Fatalf("there is no recipe %q", heading)
	}
	section, _, _ = strings.Cut(section, "\n## ")
	for _, block := range docFence.FindAllStringSubmatch(section, -1) {
		more = append(more, block[2])
	}
	server := httptest.NewServer(backend)
	t.Cleanup(server.Close)
	r = embedded(t)
	r.Env = append(r.Env, "SHOP_URL="+server.URL)
	r.writePolicy(more[0] + "review: {allow_tokens: true}\n")
	return r, more[1:]
}

func answerJSON(w http.ResponseWriter, status int, format string, values ...any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = fmt.Fprintf(w, format, values...) // The test sees a lost answer.
}

func TestTheRecipeForADailyCap(t *testing.T) {
	t.Parallel()
	var credits atomic.Int32
	backend := http.NewServeMux()
	backend.HandleFunc("GET /customers/{id}", func(w http.ResponseWriter, request *http.Request) {
		answerJSON(w, http.StatusOK, `{"id": %q, "name": "A customer"}`, strings.ToUpper(request.PathValue("id")))
	})
	backend.HandleFunc("POST /credits", func(w http.ResponseWriter, _ *http.Request) {
		answerJSON(w, http.StatusCreated, `{"id": "credit_%d"}`, credits.Add(1))
	})
	r, _ := recipe(t, "A daily cap", backend)
	r.start()
	credit := func(customer string, dollars int) *api.Action {
		return r.propose(api.Submission{Tool: "give_credit", Arguments: fmt.Appendf(nil, `{"customer": %q, "amount": %d}`, customer, dollars)})
	}
	testenv.Equal(t, credit("C7", 50).Status, api.StatusSucceeded)
	testenv.Equal(t, credit("C7", 120).Status, api.StatusPending)
	refused := credit("c7", 31)
	testenv.Equal(t, refused.Status, api.StatusDenied)
	testenv.Contains(t, refused.Message, "30 USD is left", "There is more room from ")
	testenv.Equal(t, credit("c7", 30).Status, api.StatusSucceeded)
	testenv.Equal(t, credit("C8", 31).Status, api.StatusSucceeded)
	testenv.Equal(t, credits.Load(), 3)
}

func TestTheRecipeForATimeWindow(t *testing.T) {
	t.Parallel()
	r, more := recipe(t, "A time window", http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		age := map[string]time.Duration{"/bookings/new": 23 * time.Hour, "/bookings/old": 25 * time.Hour}[request.URL.Path]
		answerJSON(w, http.StatusOK, `{"id": %q, "created_at": %q}`, request.URL.Path, time.Now().Add(-age).Format(time.RFC3339))
	}))
	r.put("twokey.test.yaml", more[0])
	r.runPolicy("test").prints(t, 0, `4 of 4 cases passed .*\n`)
	r.put("twokey.test.yaml", strings.Replace(more[0], "T09:00:00+02:00", "T09:00:00", 1))
	r.runPolicy("test").prints(t, 1, `(?s).*is not a time with a zone; write it as .*`)

	explain := func(times ...string) ending {
		return r.runPolicy(append([]string{
			"explain", "--profile", "support", "--tool", "cancel_booking", `--arguments={"booking": "B1"}`,
			"--target", `booking={"id": "B1", "created_at": "2027-04-11T20:00:00Z"}`,
		}, times...)...)
	}
	explain("--now", "2027-04-12T07:00:00Z").prints(t, 0, `(?s).*Decision: allow.*`)
	explain("--now", "2027-04-13T07:00:00Z").prints(t, 0, `(?s).*Code: requirement_failed.*`)
	explain("--now", "2027-04-13T06:00:00Z", "--submitted-at", "2027-04-12T07:00:00Z").prints(t, 0, `(?s).*Decision: ask.*`)
	explain("--now", "2027-04-12T07:00:00").refuses(t, "--now", "not a time with a zone")

	r.start()
	cancel := func(booking string) *api.Action {
		return r.propose(api.Submission{Tool: "cancel_booking", Arguments: fmt.Appendf(nil, `{"booking": %q}`, booking)})
	}
	testenv.Contains(t, cancel("old").Message, "The booking is more than 24 hours old.")
	// Which of the two it is depends on the hour at which the test runs.
	if inTime := cancel("new"); inTime.Status != api.StatusSucceeded && inTime.Status != api.StatusPending {
		t.Errorf("a cancellation in time is %s: %s", inTime.Status, inTime.Message)
	}
}

func TestTheRecipeForAnAsynchronousJob(t *testing.T) {
	t.Parallel()
	var jobs sync.Map
	backend := http.NewServeMux()
	backend.HandleFunc("POST /exports", func(w http.ResponseWriter, request *http.Request) {
		if _, again := jobs.LoadOrStore(request.Header.Get("Idempotency-Key"), "queued"); again {
			t.Error("a job was started twice")
		}
		answerJSON(w, http.StatusAccepted, `{"state": "queued"}`)
	})
	backend.HandleFunc("GET /exports", func(w http.ResponseWriter, request *http.Request) {
		state, _ := jobs.Load(request.URL.Query().Get("key"))
		answerJSON(w, http.StatusOK, `{"state": %q}`, state)
	})
	r, _ := recipe(t, "An asynchronous job", backend)
	r.start()
	for state, want := range map[string]api.Status{"done": api.StatusSucceeded, "failed": api.StatusFailed} {
		action, err := r.agent.Submit(t.Context(), api.Submission{Tool: "export_orders", Arguments: []byte(`{"month": "2027-04"}`)}, "")
		testenv.Must(t, err)
		action = r.await(action.ID, func(a *api.Action) bool { return a.Code == api.CodeAccepted })
		testenv.Equal(t, action.Status, api.StatusRunning)
		jobs.Range(func(key, _ any) bool {
			jobs.CompareAndSwap(key, "queued", state)
			return true
		})
		action = r.finished(action.ID)
		testenv.Equal(t, action.Status, want)
		testenv.Equal(t, string(action.Output), `{"state":"`+state+`"}`)
	}
}

func TestTheRecipeForAnOAuthBackend(t *testing.T) {
	t.Parallel()
	issuer := startBankIssuer(t)
	b := &bank{issuer: issuer.URL}
	r, _ := recipe(t, "An OAuth backend", http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		request.URL.Path = "/api" + request.URL.Path
		b.handler().ServeHTTP(w, request)
	}))
	r.Env = append(r.Env, "SHOP_TOKEN_URL="+issuer.URL+"/token", "SHOP_SECRET="+bankSecret)
	r.start()
	action := r.vote(r.tokenReviewer("support"), r.propose(refund("refund_order", "7", 12.5)), api.Approve)
	testenv.Equal(t, r.finished(action.ID).Status, api.StatusSucceeded)
	b.mu.Lock()
	defer b.mu.Unlock()
	testenv.Equal(t, b.refunds, []string{`support@example.com {"amount":12.5,"order_id":"7"}`})
}

func TestTheRecipeForAFunctionInsideTheAgent(t *testing.T) {
	t.Parallel()
	for block, command := range [][]string{{"python3", "-B", "-S", "-c"}, {"node", "--input-type=module", "-e"}} {
		t.Run(command[0], func(t *testing.T) {
			t.Parallel()
			needProgram(t, command[0])
			r, programs := recipe(t, "A function inside the agent", http.NotFoundHandler())
			r.start()
			program := exec.CommandContext(t.Context(), command[0], append(command[1:], programs[block])...)
			program.Dir, program.Env = "../examples", r.agentEnv(pythonSource, "PYTHONUNBUFFERED=1")
			link := regexp.MustCompile(`/actions/(\w+)\n`)
			agent, err := throwaway.Start(t.Context(), program, func(p *throwaway.Process) bool { return link.MatchString(p.Output()) })
			testenv.Must(t, err)
			testenv.Lacks(t, agent.Output(), "Sending")
			action := r.current(link.FindStringSubmatch(agent.Output())[1])
			r.vote(r.tokenReviewer("support"), action, api.Approve)
			testenv.Must(t, agent.Wait())
			printedBy(t, agent.Output(), `(Sending a quote of 1250.50? to ann@example.com\nquote-1\n)`)
			testenv.Equal(t, string(r.finished(action.ID).Output), `"quote-1"`)
		})
	}
}
