package handlers

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/client"
	"github.com/twokey/twokey/handlers/serve"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
)

func nested(depth int) string {
	return strings.Repeat(`{"a":`, depth) + "1" + strings.Repeat("}", depth)
}

func TestABadSubmissionNamesItsCauseAndStoresNothing(t *testing.T) {
	look := func(arguments string) string { return `{"tool": "look", "arguments": ` + arguments + `}` }
	cases := []struct {
		body   string
		status int
		code   api.ProblemCode
		cause  string
	}{
		{``, 400, api.ProblemInvalidJSON, "empty"},
		{`{"tool": "look"`, 400, api.ProblemInvalidJSON, "cut off"},
		{`{"tool": "look"} {}`, 400, api.ProblemInvalidJSON, "more text"},
		{`[]`, 422, api.ProblemInvalidRequest, "must be a JSON object"},
		{`{}`, 422, api.ProblemInvalidRequest, "tool is required"},
		{`{"tool": 7}`, 422, api.ProblemInvalidRequest, "tool must be a string"},
		{`{"tool": "look", "args": {}}`, 422, api.ProblemInvalidRequest, `"args"`},
		{`{"tool": "look", "Tool": "pay"}`, 422, api.ProblemInvalidRequest, `"Tool"`},
		{`{"tool": "look", "reason": "a\u0000b"}`, 422, api.ProblemInvalidRequest, "reason"},
		{`{"tool": "lo\u0000ok"}`, 422, api.ProblemInvalidRequest, "tool"},
		{`{"tool": "look", "run": "` + strings.Repeat("r", 256) + `"}`, 422, api.ProblemInvalidRequest, "run is longer"},
		{look(`[1]`), 422, api.ProblemInvalidArguments, "must be a JSON object"},
		{look(`"[1]"`), 422, api.ProblemInvalidArguments, "must be a JSON object"},
		{look(`"{\"amount\": 1"`), 422, api.ProblemInvalidArguments, "cut off"},
		{look(`"{\"amount\": NaN}"`), 422, api.ProblemInvalidArguments, "invalid character"},
		{look(`"{\"a\": 1, \"a\": 2}"`), 422, api.ProblemInvalidArguments, "duplicate"},
		{look(`{"amount": NaN}`), 400, api.ProblemInvalidJSON, "invalid character"},
		{look(`{"a": 1, "a": 2}`), 400, api.ProblemInvalidJSON, "duplicate"},
		{look(`{"a": "\ud800"}`), 400, api.ProblemInvalidJSON, "surrogate"},
		{look("{\"a\": \"\xff\"}"), 400, api.ProblemInvalidJSON, "UTF-8"},
		{look(`{"a": 1e400}`), 400, api.ProblemInvalidJSON, "out of range"},
		{look(nested(65)), 422, api.ProblemTooDeep, "64"},
		{look(nested(20000)), 422, api.ProblemTooDeep, "64"},
		{look(fmt.Sprintf("%q", nested(65))), 422, api.ProblemTooDeep, "64"},
		{look(`{"a": "` + strings.Repeat("x", serve.MaxBody) + `"}`), 413, api.ProblemTooLarge, "1 MiB"},
	}
	eachSite(t, func(t *testing.T, s *site) {
		for _, c := range cases {
			t.Logf("%.70s", c.body)
			s.bearer(s.key).post("/v1/actions", c.body).refused(c.status, c.code, c.cause)
		}
		s.bearer(s.key).post("/v1/actions?wait=soon", look("{}")).refused(400, api.ProblemInvalidParameter, "wait")
		s.bearer(s.key).with("Idempotency-Key", "\xff").post("/v1/actions", look("{}")).refused(422, api.ProblemInvalidRequest, "Idempotency-Key")
		s.bearer(s.key).get("/v1/actions").is(200, `{"items":[],"next_cursor":null}`)
		s.toolGot()
	})
}

func TestArgumentsReachTheToolInCanonicalForm(t *testing.T) {
	cases := [][2]string{
		{`null`, `{}`},
		{`""`, `{}`},
		{`"{\"b\": 1.50, \"a\": \"\u00e9\"}"`, `{"a":"é","b":1.5}`},
		{`{"id": 9007199254740993}`, `{"id":9007199254740993}`},
		{`{"id": 9007199254740992}`, `{"id":9007199254740992}`},
		{`{"text": "a\u0000<b>"}`, `{"text":"a\u0000<b>"}`},
		{nested(64), nested(64)},
	}
	eachSite(t, func(t *testing.T, s *site) {
		var sent []string
		digests := map[string]string{}
		for _, c := range cases {
			action := s.propose("look", c[0])
			testenv.Equal(t, action.Status, api.StatusSucceeded)
			testenv.Equal(t, []string{string(action.Arguments), string(action.Output)}, []string{c[1], c[1]})
			sent, digests[action.ActionDigest] = append(sent, c[1]), c[1]
		}
		s.toolGot(sent...)
		testenv.Equal(t, len(digests), len(cases)-1) // Only null and "" are the same call.
	})
}

func TestAWellFormedCallThatPolicyRefusesIsADeniedAction(t *testing.T) {
	eachSite(t, func(t *testing.T, s *site) {
		for _, tool := range []string{"hidden", "no such tool"} {
			action := s.propose(tool, `{}`)
			testenv.Equal(t, []string{string(action.Status), string(action.Code)}, []string{"denied", "tool_not_allowed"})
			testenv.Contains(t, action.Message, "Nothing was executed")
		}
		s.toolGot()
	})
}

func TestOneIdempotencyKeyMakesOneAction(t *testing.T) {
	eachSite(t, func(t *testing.T, s *site) {
		keyed := s.bearer(s.key).with("Idempotency-Key", "k1")
		responses := make([]response, 12)
		var senders sync.WaitGroup
		for i := range responses {
			senders.Go(func() {
				responses[i] = keyed.post("/v1/actions?wait=60", `{"tool": "look", "arguments": {"a": 1, "b": 2}}`)
			})
		}
		senders.Wait()
		statuses, ids := map[int]int{}, map[string]bool{}
		for _, r := range responses {
			statuses[r.status]++
			ids[decode[api.Action](r).ID] = true
		}
		testenv.Equal(t, statuses, map[int]int{201: 1, 200: 11})
		testenv.Equal(t, len(ids), 1)

		keyed.post("/v1/actions", `{"arguments": "{\"b\": 2.0, \"a\": 1}", "tool": "look"}`).is(200, `"status":"succeeded"`)
		keyed.post("/v1/actions", `{"tool": "look", "arguments": {"a": 1, "b": 3}}`).refused(409, api.ProblemIdempotencyConflict)
		s.toolGot(`{"a":1,"b":2}`)

		// Keys are each agent's own.
		s.bearer(s.addAgent("other")).with("Idempotency-Key", "k1").post("/v1/actions", `{"tool": "hidden"}`).is(201)
	})
}

func TestAWaitThatRunsOutLeavesTheActionPending(t *testing.T) {
	eachSite(t, func(_ *testing.T, s *site) {
		support := s.addPerson("support", models.RoleReviewer, "support")
		action := s.propose("pay", `{"amount": 5}`)
		s.bearer(s.key).get("/v1/actions/"+action.ID+"?wait=0.05").is(200, `"status":"pending"`, `"done":false`, `"output":null`)

		poll := make(chan response)
		go func() { poll <- s.bearer(s.key).get("/v1/actions/" + action.ID + "?wait=9999") }()
		support.api.post("/v1/actions/"+action.ID+"/votes", ballotJSON(api.Approve, action)).is(200)
		(<-poll).is(200, `"status":"succeeded"`, `"output":{"amount":5}`)
	})
}

func TestVotesOverREST(t *testing.T) {
	eachSite(t, func(t *testing.T, s *site) {
		support, finance := s.addPerson("support", models.RoleReviewer, "support"), s.addPerson("finance", models.RoleReviewer, "finance")
		action, other := s.propose("pay", `{"amount": 1250.5}`), s.propose("pay", `{"amount": 1250.5}`)
		testenv.Equal(t, action.Amount, &api.Amount{Minor: 125050, Currency: "USD"})
		testenv.Equal(t, action.ReviewURL, s.BaseURL+"/actions/"+action.ID)
		votes, approve := "/v1/actions/"+action.ID+"/votes", ballotJSON(api.Approve, action)

		s.bearer(s.key).post(votes, approve).refused(403, api.ProblemForbidden, "never vote")
		support.api.post(votes, ballotJSON(api.Approve, other)).refused(409, api.ProblemDigestMismatch)
		support.api.post(votes, ballotJSON("yes", action)).refused(422, api.ProblemInvalidRequest, "approve")
		support.api.post(votes, strings.Replace(approve, "{", `{"comment": "\u0000", `, 1)).refused(422, api.ProblemInvalidRequest, "comment")
		for range 2 {
			support.api.post(votes, approve).is(200, `"approvals":{"needed":2,"given":1}`,
				"Waiting for 1 more approval, from finance. Not executed yet; do not submit it again.")
		}
		s.toolGot()

		finance.api.post(votes, approve).is(200)
		s.now(action, api.StatusSucceeded)
		finance.api.post(votes, approve).is(200, `"status":"succeeded"`)
		finance.api.post(votes, ballotJSON(api.Reject, action)).refused(409, api.ProblemNotPending, "succeeded")
		s.bearer(s.key).post("/v1/actions/"+action.ID+"/cancel", "").refused(409, api.ProblemNotCancellable)
		s.toolGot(`{"amount":1250.5}`)
	})
}

func TestTheClientCancelsResolvesAndPages(t *testing.T) {
	eachSite(t, func(t *testing.T, s *site) {
		ctx := t.Context()
		support, auditor := s.addPerson("support", models.RoleReviewer, "support").client, s.addPerson("auditor", models.RoleAuditor).client
		cancelled, err := s.agent.Cancel(ctx, s.propose("pay", `{"amount": 1}`).ID)
		testenv.Must(t, err)
		_, err = support.Vote(ctx, cancelled.ID, api.Ballot{Vote: api.Approve, ReviewDigest: cancelled.ReviewDigest})
		testenv.Equal(t, api.ProblemCodeOf(err), api.ProblemNotPending)
		testenv.Contains(t, err.Error(), "cancelled, by bot")

		doubtful := s.propose("pay", `{"amount": 2, "to": "crash"}`)
		_, err = support.Vote(ctx, doubtful.ID, api.Ballot{Vote: api.Approve, ReviewDigest: doubtful.ReviewDigest})
		testenv.Must(t, err)
		doubtful, err = s.agent.Wait(ctx, doubtful.ID)
		testenv.Must(t, err)
		testenv.Equal(t, doubtful.Status, api.StatusUnknown)
		resolved, err := support.Resolve(ctx, doubtful.ID, api.Resolution{Outcome: api.StatusFailed, Comment: "Not in the ledger"})
		testenv.Must(t, err)
		testenv.Equal(t, resolved.Code, api.CodeResolved)

		first, err := s.agent.List(ctx, client.ListOptions{Limit: 1})
		testenv.Must(t, err)
		second, err := s.agent.List(ctx, client.ListOptions{Limit: 1, Cursor: *first.NextCursor})
		testenv.Must(t, err)
		testenv.Equal(t, []string{first.Items[0].ID, second.Items[0].ID}, []string{doubtful.ID, cancelled.ID})
		testenv.Equal(t, second.NextCursor, nil)

		events, err := auditor.Events(ctx, cancelled.ID, "")
		testenv.Must(t, err)
		var types []string
		for _, event := range events.Items {
			types = append(types, event.Type)
		}
		testenv.Equal(t, types, []string{"action.submitted", "action.pending", "action.cancelled", "vote.refused"})

		tools, err := s.agent.Tools(ctx)
		testenv.Must(t, err)
		testenv.Equal(t, []string{tools[0].Name, tools[1].Name, fmt.Sprint(len(tools))}, []string{"look", "pay", "2"})
	})
}

func TestEditingAndWithdrawingOverREST(t *testing.T) {
	eachSite(t, func(t *testing.T, s *site) {
		ctx, support := t.Context(), s.addPerson("support", models.RoleReviewer, "support")
		action := s.propose("pay", `{"amount": 50, "to": "a"}`)
		_, err := support.client.Edit(ctx, action.ID, api.Edit{Arguments: []byte(`{"currency": "EUR"}`), ReviewDigest: action.ReviewDigest})
		testenv.Equal(t, api.ProblemCodeOf(err), api.ProblemNotEditable)

		edited := decode[api.Action](support.api.post("/v1/actions/"+action.ID+"/edit?wait=60&until=pending",
			`{"arguments": {"amount": 40}, "review_digest": "`+action.ReviewDigest+`"}`).
			is(200, `"code":"edited"`, `"arguments":{"amount":40,"to":"a"}`, `"original_arguments":{"amount":50,"to":"a"}`))
		support.api.post("/v1/actions/"+action.ID+"/votes", ballotJSON(api.Approve, &edited)).is(200, `"approvals":{"needed":2,"given":1}`)
		withdrawn, err := support.client.Withdraw(ctx, action.ID)
		testenv.Must(t, err)
		testenv.Equal(t, withdrawn.Approvals, api.Approvals{Needed: 1})
		s.toolGot()
	})
}

func TestOddParametersGetAProblemAndNeverA500(t *testing.T) {
	eachSite(t, func(_ *testing.T, s *site) {
		agent, auditor := s.bearer(s.key), s.addPerson("auditor", models.RoleAuditor).api
		for _, query := range []string{"status=nope", "status=%00", "cursor=%00", "cursor=1", "limit=0", "limit=x"} {
			agent.get("/v1/actions?"+query).refused(400, api.ProblemInvalidParameter)
		}
		agent.get("/v1/actions/%00%ff").refused(404, api.ProblemNotFound)
		agent.post("/v1/actions/%00/cancel", "").refused(404, api.ProblemNotFound)
		agent.get("/v1/nothing").refused(404, api.ProblemNotFound)
		agent.send(http.MethodDelete, "/v1/actions", "").refused(405, api.ProblemMethodNotAllowed)
		auditor.get("/v1/audit/events?cursor=x").refused(400, api.ProblemInvalidParameter)
		auditor.get("/v1/audit/events?action=%00%ff").is(200, `"items":[]`)
		s.bearer("twk_agent_\x00\xff").get("/v1/tools").refused(401, api.ProblemUnauthenticated)
	})
}

func TestReadinessTellsTheTruthAboutTheDatabase(t *testing.T) {
	t.Parallel()
	lost := dbtest.SQLite(t)
	s := newSite(t, dbtest.SQLite(t), func(c *Config) { c.Health.Database = lost.Ping })
	s.stranger().get("/readyz").is(200, `"database":"ok"`)
	testenv.Must(t, lost.Close())
	s.stranger().get("/readyz").is(503, `"database":"unavailable"`)
	s.stranger().get("/healthz").is(200)
}
