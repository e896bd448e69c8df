package e2e

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/client"
	"github.com/twokey/twokey/demo/shop"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/testenv"
)

// clientCase is one call, and what must come of it with any client. In its texts, ORDER is a new order's id.
type clientCase struct {
	name string
	call clientCall
	// function is how a local function behaves. By default it returns "sent".
	function string
	key      string
	// impatient turns retries off.
	impatient bool
	// faults holds, for the steps submit, wait, notes, start and result, what the proxy does to the first requests.
	faults faults
	// reviews holds what people do each time that the client says that the action waits for them.
	reviews []review
	// answers gives the client a callback for questions.
	answers bool
	// again makes the call a second time, with the key that the first one's error handed over, if it has one.
	again bool

	// fails is the kind of error, and says is part of its message, or else of what the call returned.
	fails, says string
	// ran is true if the function ran, once. edited is its arguments, if they are not the call's.
	ran    bool
	edited string
	// status is that of the only action, or empty if there is none. stored is part of its output.
	status api.Status
	stored string
	// refunds counts the shop's.
	refunds int
}

type (
	clientCall struct{ method, tool, input string }
	faults     map[string][]fault
	fault      func(s *scene, w http.ResponseWriter, request *http.Request)
	review     func(s *scene, action *api.Action)
)

const (
	smallAmount = `{"order_id": "ORDER", "amount": 19.99}`
	largeAmount = `{"order_id": "ORDER", "amount": 500}`
	awkward     = `{"id": 9007199254740993, "ids": [-18446744073709551617], "rate": 0.1, "tiny": 1e-7, "text": "é\n\"9007199254740993 😀"}`
)

var (
	smallRefund = clientCall{"do", "refund_once", smallAmount}
	largeRefund = clientCall{"do", "refund_once", largeAmount}
	smallPay    = clientCall{"local", "pay", smallAmount}
	largePay    = clientCall{"local", "pay", largeAmount}
	plainNote   = clientCall{"local", "note", `{"text": "ORDER"}`}
)

func rawCall(shape string, args ...any) clientCall {
	return clientCall{method: "raw", input: fmt.Sprintf(shape, args...)}
}

var clientCases = []clientCase{
	{name: "allowed", call: smallRefund, says: "refund_id", status: "succeeded", refunds: 1},
	{name: "approved", call: largeRefund, reviews: []review{approves}, says: "refund_id", status: "succeeded", refunds: 1},
	{name: "rejected", call: largeRefund, reviews: []review{rejects}, fails: "unsuccessful", says: "ended rejected", status: "rejected"},
	{name: "denied", call: clientCall{"do", "nothing", `{}`}, fails: "unsuccessful", says: "ended denied", status: "denied"},
	{name: "refused", call: clientCall{"do", "", `{}`}, fails: "problem", says: "tool is required"},
	{name: "unknown", call: clientCall{"do", "hang_up", smallAmount}, fails: "unknown", status: "unknown"},
	{name: "the agent's to run", call: clientCall{"do", "pay", smallAmount}, fails: "run_by", says: "run by the agent", status: "cancelled"},
	{name: "a key repeats", call: smallRefund, key: "clé ✓ ORDER", again: true, says: "refund_id", status: "succeeded", refunds: 1},

	{name: "asked", call: largeRefund, answers: true, reviews: []review{asksFirst}, faults: faults{"notes": {loses}}, status: "succeeded", refunds: 1},
	{name: "asked, with no callback", call: largeRefund, reviews: []review{asksInVain}, status: "succeeded", refunds: 1},
	{name: "local asked", call: largePay, answers: true, reviews: []review{asksFirst}, ran: true, status: "succeeded"},
	{name: "asked too late", call: largePay, answers: true, reviews: []review{asksAndLeaves}, faults: faults{"notes": {cancelsFirst}}, fails: "unsuccessful", status: "cancelled"},

	{name: "answers lost", call: smallRefund, faults: faults{"submit": {loses, loses}}, status: "succeeded", refunds: 1},
	{name: "answer lost with a blank key", call: smallRefund, key: " ", faults: faults{"submit": {loses}}, status: "succeeded", refunds: 1},
	{name: "gateway errors", call: smallRefund, faults: faults{"submit": {answers(429, ""), answers(502, "<html>")}}, status: "succeeded", refunds: 1},
	{name: "wait cut", call: largeRefund, faults: faults{"wait": {cuts, answers(503, "")}}, reviews: []review{approves}, status: "succeeded", refunds: 1},
	{name: "gives up", call: largeRefund, impatient: true, faults: faults{"submit": {loses}}, fails: "interrupted", status: "pending"},
	{name: "gives up waiting", call: largeRefund, impatient: true, faults: faults{"wait": {cuts}}, fails: "interrupted", says: "act_", status: "pending"},
	{name: "goes on with its key", call: smallRefund, impatient: true, faults: faults{"submit": {loses}}, again: true, status: "succeeded", refunds: 1},
	{name: "a page for an answer", call: smallRefund, faults: faults{"submit": {answers(200, "<html>")}}, fails: "interrupted"},
	{name: "other JSON for an answer", call: smallRefund, faults: faults{"submit": {answers(200, "{}")}}, fails: "interrupted"},
	{name: "redirected", call: smallRefund, faults: faults{"submit": {answers(302, "")}}, fails: "problem", says: "302"},
	{name: "redirected with its body", call: smallRefund, faults: faults{"submit": {answers(307, "")}}, fails: "problem", says: "307"},

	{
		name: "openai", call: rawCall(`{"id": "c1", "type": "function", "function": {"name": "refund_once", "arguments": %q}}`, smallAmount),
		again: true, says: "It was not made again", status: "succeeded", refunds: 1,
	},
	{
		name: "openai-responses with no call id", call: rawCall(`{"type": "function_call", "id": "fc", "name": "refund_once", "arguments": %q}`, smallAmount),
		faults: faults{"submit": {loses}}, says: "function_call_output", status: "succeeded", refunds: 1,
	},
	{
		name: "anthropic", call: rawCall(`{"type": "tool_use", "id": "c1", "name": "refund_once", "input": %s}`, largeAmount),
		reviews: []review{rejects}, says: `"is_error":true`, status: "rejected",
	},
	{
		name: "gemini with no id", call: rawCall(`{"functionCall": {"name": "refund_once", "args": %s}}`, smallAmount),
		faults: faults{"submit": {loses}}, says: `{"functionResponse":{"name":"refund_once","response":{"output":`, status: "succeeded", refunds: 1,
	},
	{
		name: "gemini", call: rawCall(`{"functionCall": {"id": "c1", "name": "refund_once", "args": %s}}`, smallAmount),
		again: true, says: "It was not made again", status: "succeeded", refunds: 1,
	},
	{
		name: "bedrock", call: rawCall(`{"toolUse": {"toolUseId": "c1", "name": "refund_once", "input": %s}}`, smallAmount),
		again: true, says: `"toolUseId":"c1"`, status: "succeeded", refunds: 1,
	},
	{name: "raw and broken", call: rawCall(`{"id": "c1", "function": {"name": "refund_once", "arguments": "{"}}`), says: "Correct the arguments"},
	{name: "raw and unknown", call: rawCall(`{"type": "tool_use", "name": "hang_up", "input": %s}`, smallAmount), fails: "unknown", status: "unknown"},
	{name: "no call", call: rawCall(`{"text": "Hello"}`), fails: "problem", says: "must have the type"},

	{name: "local allowed", call: smallPay, ran: true, says: "sent", status: "succeeded", stored: "sent"},
	{name: "local numbers", call: clientCall{"local", "note", awkward}, ran: true, status: "succeeded"},
	{name: "local edited", call: largePay, reviews: []review{edits}, ran: true, edited: `{"order_id": "ORDER", "amount": 400.1}`, status: "succeeded"},
	{name: "local rejected", call: largePay, reviews: []review{rejects}, fails: "unsuccessful", status: "rejected"},
	{name: "local denied", call: clientCall{"local", "nothing", `{}`}, fails: "unsuccessful", status: "denied"},
	{name: "Twokey's to run", call: clientCall{"local", "refund_once", largeAmount}, fails: "run_by", says: "run by Twokey", status: "pending"},
	{name: "local key repeats", call: smallPay, key: "ORDER", again: true, ran: true, says: "sent", status: "succeeded"},
	{name: "fails", call: plainNote, function: "fails", ran: true, fails: "own", status: "failed", stored: `"The function failed with `},
	{name: "payment fails", call: smallPay, function: "fails", ran: true, fails: "unknown", says: "it broke", status: "running"},
	{name: "payment fails, repeated", call: smallPay, function: "fails", key: "ORDER", again: true, ran: true, fails: "interrupted", status: "running"},
	{name: "irreversible call fails", call: clientCall{"local", "shred", `{"file": "ORDER"}`}, function: "fails", ran: true, fails: "unknown", status: "running"},
	{name: "payment has no effect", call: smallPay, function: "declines", ran: true, fails: "own", status: "failed", stored: "it broke"},
	{name: "output too large", call: plainNote, function: "floods", ran: true, status: "succeeded", stored: "left out. It had 1048578 bytes."},
	{name: "output too deep", call: plainNote, function: "nests", ran: true, status: "succeeded", stored: "left out"},
	{name: "output not JSON", call: plainNote, function: "garbles", ran: true, status: "succeeded", stored: "left out"},
	{name: "output cut in a character", call: plainNote, function: "cuts", ran: true, status: "succeeded", stored: `"cut `},

	{name: "start never arrives", call: smallPay, faults: faults{"start": {cuts}}, ran: true, status: "succeeded"},
	{name: "start's answer lost", call: smallPay, faults: faults{"start": {loses}}, fails: "unsuccessful", status: "failed", stored: "It was not run"},
	{name: "start's answer lost, with a key that others may hold", call: smallPay, key: "ORDER", faults: faults{"start": {loses}}, fails: "interrupted", status: "running"},
	{name: "start's answer lost for good", call: smallPay, impatient: true, faults: faults{"start": {loses}}, again: true, fails: "interrupted", status: "running"},
	{name: "start answered by another", call: smallPay, faults: faults{"start": {answers(200, "{}")}}, fails: "interrupted", status: "approved"},
	{name: "start redirected", call: smallPay, faults: faults{"start": {answers(302, "")}}, fails: "interrupted", status: "approved"},
	{name: "cancelled before its start", call: smallPay, faults: faults{"start": {cancelsFirst}}, fails: "unsuccessful", status: "cancelled"},
	{name: "target in use", call: smallPay, faults: faults{"start": {holdsTarget}}, ran: true, status: "succeeded"},
	{
		name: "target changed", call: largePay, faults: faults{"start": {changesTarget}}, reviews: []review{approves, rejects},
		fails: "unsuccessful", status: "rejected", refunds: 1,
	},
	{name: "result's answer lost", call: smallPay, faults: faults{"result": {cuts, loses}}, ran: true, says: "sent", status: "succeeded"},
	{name: "result never arrives", call: smallPay, impatient: true, faults: faults{"result": {cuts}}, ran: true, fails: "unreported", status: "running"},
}

// scene is one case under way.
type scene struct {
	t *testing.T
	// other is another agent, which also makes the changes that a case needs.
	agent, other     *client.Client
	reviewer, editor *client.Client
	order            string
	forward          http.Handler
}

// cuts drops a request, and loses its answer.
func cuts(*scene, http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }

func loses(s *scene, _ http.ResponseWriter, request *http.Request) {
	s.forward.ServeHTTP(httptest.NewRecorder(), request)
	panic(http.ErrAbortHandler)
}

func answers(status int, body string) fault {
	return func(_ *scene, w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Location", "/elsewhere")
		w.WriteHeader(status)
		fmt.Fprint(w, body)
	}
}

func cancelsFirst(s *scene, w http.ResponseWriter, request *http.Request) {
	s.expect(s.agent.Cancel(request.Context(), path.Base(path.Dir(request.URL.Path))))
	s.forward.ServeHTTP(w, request)
}

func holdsTarget(s *scene, w http.ResponseWriter, request *http.Request) {
	s.expect(s.other.DoLocal(request.Context(), refund("pay", s.order, 1), client.Options{}, func(context.Context, *api.Action) (any, error) {
		s.forward.ServeHTTP(w, request)
		return nil, nil
	}))
	if w.Header().Get("Retry-After") == "" {
		s.t.Error("the start was not put off")
	}
}

func changesTarget(s *scene, w http.ResponseWriter, request *http.Request) {
	s.expect(s.other.Do(request.Context(), refund("refund_once", s.order, 1), client.Options{}))
	s.forward.ServeHTTP(w, request)
}

// expect may be called outside the test's goroutine.
func (s *scene) expect(_ *api.Action, err error) {
	if err != nil {
		s.t.Error(err)
	}
}

func approves(s *scene, action *api.Action) {
	s.expect(s.reviewer.Vote(s.t.Context(), action.ID, api.Ballot{Vote: api.Approve, ReviewDigest: action.ReviewDigest}))
}

func rejects(s *scene, action *api.Action) {
	s.expect(s.reviewer.Vote(s.t.Context(), action.ID, api.Ballot{Vote: api.Reject, ReviewDigest: action.ReviewDigest}))
}

func (s *scene) ask(action *api.Action, text string) {
	s.expect(s.reviewer.AddNote(s.t.Context(), action.ID, api.NewNote{Text: text, ToAgent: true}))
}

func asksAndLeaves(s *scene, action *api.Action) { s.ask(action, "Why?") }

func asksInVain(s *scene, action *api.Action) {
	s.ask(action, "Why?")
	approves(s, action)
}

// asksFirst approves once the agent has passed over one question and answered the next. It does not hold the client up meanwhile.
func asksFirst(s *scene, action *api.Action) {
	s.ask(action, "Pass")
	s.ask(action, "Why?")
	go func() {
		var said []api.Note
		for ctx := s.t.Context(); len(said) < 3; time.Sleep(20 * time.Millisecond) {
			if said, _ = s.reviewer.Notes(ctx, action.ID); ctx.Err() != nil {
				return
			}
		}
		if answer := said[2]; answer.Answers != said[1].ID || answer.Text != "Why?" {
			s.t.Errorf("got the answer %+v", answer)
		}
		_, _ = s.reviewer.Vote(s.t.Context(), action.ID, api.Ballot{Vote: api.Approve, ReviewDigest: action.ReviewDigest}) // The case checks the ending.
	}()
}

func edits(s *scene, action *api.Action) {
	s.expect(s.editor.Edit(s.t.Context(), action.ID, api.Edit{Arguments: []byte(`{"amount": 400.10}`), ReviewDigest: action.ReviewDigest}))
	edited, err := s.agent.WaitParked(s.t.Context(), action.ID)
	testenv.Must(s.t, err)
	approves(s, edited)
}

// proxy stands in front of the server. It also checks that every attempt at a submission has the same key.
func (s *scene) proxy(planned faults) string {
	var mu sync.Mutex
	seen, keys := map[string]int{}, map[string]bool{}
	proxy := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		step := path.Base(request.URL.Path)
		mu.Lock()
		switch {
		case step == "elsewhere":
			s.t.Error("a redirect was followed")
		case step == "actions":
			step = "submit"
			if keys[request.Header.Get("Idempotency-Key")] = true; len(keys) > 1 {
				s.t.Errorf("one submission had the keys %v", keys)
			}
		case request.URL.Query().Has("wait"):
			step = "wait"
		}
		attempt := seen[step]
		seen[step]++
		mu.Unlock()
		if attempt < len(planned[step]) {
			planned[step][attempt](s, w, request)
			return
		}
		s.forward.ServeHTTP(w, request)
	}))
	proxy.Config.SetKeepAlivesEnabled(false) // Or net/http would send a cut request again by itself.
	proxy.Start()
	s.t.Cleanup(func() {
		proxy.Close()
		for step, all := range planned {
			testenv.AtMost(s.t, len(all), seen[step])
		}
	})
	return proxy.URL
}

// withAgentTools starts a server whose policy also has tools that the agent runs, and one whose outcome is always unknown.
func withAgentTools(t *testing.T) *rig {
	t.Helper()
	silent := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	t.Cleanup(silent.Close)
	r := embedded(t)
	r.writePolicy(strings.Replace(textOf(t, "testdata/twokey.yaml"), "\nprofiles:", `
  hang_up: {effects: [mutate], http: {method: POST, url: "`+silent.URL+`"}}
  note: {run_by: agent, effects: [mutate]}
  shred: {run_by: agent, effects: [mutate], irreversible: true}
  mail: {run_by: agent, effects: [mutate]}
  pay:
    run_by: agent
    effects: [mutate]
    amount: args.amount
    currency: USD
    editable: [amount]
    targets: [{name: order, url: "${SHOP_URL}/orders/{{ args.order_id }}", headers: *shop, watch: [refunded]}]

profiles:`, 1) + `
  - {name: small-payment, tools: [pay], when: amount <= 100, decision: allow}
  - {name: harmless, tools: [note, shred, hang_up], decision: allow}
`)
	return r.start()
}

func TestEveryClientMeetsTheSameCases(t *testing.T) {
	t.Parallel()
	r := withAgentTools(t)
	server, err := url.Parse(r.server.URL)
	testenv.Must(t, err)
	shared := scene{other: r.agent, reviewer: r.tokenReviewer("support"), editor: r.tokenReviewer("finance")}
	shared.forward = httputil.NewSingleHostReverseProxy(server)
	for name, command := range clientDrivers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			key := r.twokey("agent", "add", name, "--profile", "support")
			drive := startDriver(t, command, r.agentEnv(pythonSource), key)
			for _, c := range clientCases {
				if name == "python-async" && c.call.method != "local" {
					continue // Only a function can be async.
				}
				t.Run(c.name, func(t *testing.T) {
					s := shared
					s.t, s.agent, s.order = t, client.New(r.server.URL, key), r.newOrder()
					s.check(c, s.play(c, drive))
					refunds := slices.DeleteFunc(r.shop.Ledger(), func(paid shop.Refund) bool { return paid.OrderID != s.order })
					testenv.Equal(t, len(refunds), c.refunds)
				})
			}
		})
	}
}

func (s *scene) fill(text string) string { return strings.ReplaceAll(text, "ORDER", s.order) }

func (s *scene) run() string { return "case-" + strings.TrimPrefix(s.order, "#") }

// play makes the case's call. The answer has the runs of the function in both calls, if there were two.
func (s *scene) play(c clientCase, drive driver) driverAnswer {
	order := driverOrder{
		URL: s.proxy(c.faults), Run: s.run(), Key: s.fill(c.key), Function: c.function, Answers: c.answers,
		Method: c.call.method, Tool: c.call.tool, Input: jsontext.Value(s.fill(c.call.input)),
	}
	if !c.impatient {
		order.RetryFor = int(testenv.Patience.Seconds())
	}
	reviews := c.reviews
	onPending := func(id string) {
		action, err := s.agent.Get(s.t.Context(), id)
		testenv.Must(s.t, err)
		testenv.Equal(s.t, action.Status, api.StatusPending)
		if len(reviews) == 0 && c.impatient {
			return
		}
		testenv.Less(s.t, 0, len(reviews))
		reviews[0](s, action)
		reviews = reviews[1:]
	}
	answer := drive(s.t, order, onPending)
	if first := answer; c.again {
		order.Key = cmp.Or(first.Key, order.Key)
		answer = drive(s.t, order, onPending)
		answer.Ran = append(first.Ran, answer.Ran...)
	}
	testenv.Equal(s.t, len(reviews), 0)
	return answer
}

func (s *scene) check(c clientCase, answer driverAnswer) {
	t := s.t
	if answer.Error != c.fails {
		t.Fatalf("got the error %q and %s, want the error %q", answer.Error, answer.Value, c.fails)
	}
	testenv.Contains(t, string(canon.Marshal(answer.Value)), c.says)
	var ran []jsontext.Value
	if c.ran {
		ran = append(ran, jsontext.Value(s.fill(cmp.Or(c.edited, c.call.input))))
	}
	testenv.Equal(t, string(canon.Marshal(answer.Ran)), string(canon.Marshal(ran)))

	if c.status == "" {
		_, err := s.agent.Run(t.Context(), s.run())
		testenv.ErrorIs(t, err, api.ProblemNotFound) // Any action would have opened it.
		return
	}
	var actions []api.Action
	testenv.Eventually(t, "the policy has been asked", func() bool {
		page, err := s.agent.List(t.Context(), client.ListOptions{Run: s.run()})
		testenv.Must(t, err)
		actions = page.Items
		return len(actions) > 0 && actions[0].Status != api.StatusSubmitted
	})
	testenv.Equal(t, len(actions), 1)
	testenv.Equal(t, actions[0].Status, c.status)
	testenv.Contains(t, string(actions[0].Output), c.stored)
	if c.ran {
		testenv.Equal(t, string(actions[0].Arguments), string(canon.Marshal(ran[0])))
	}
}
