package approvals_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/describe"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
)

func TestMalformedSubmissionIsRefusedAndNotStored(t *testing.T) {
	onSQLite(t, func(t *testing.T, w *world) {
		for _, arguments := range []string{
			`{"a": 1`, `"{\"a\": 1"`, `[1]`, `"[1]"`, `7`, `{"a": NaN}`, `nan`, `null,`, `not json`, `"null"`, `" "`,
			`{"a": 1, "a": 2}`, `{"a": "\ud800"}`, `{"a": 1e999}`, `{} {}`,
		} {
			_, _, err := w.Submit(w.ctx, w.bot, proposal("notify", arguments), "")
			if api.ProblemCodeOf(err) != api.ProblemInvalidArguments {
				t.Errorf("arguments %s: got %v", arguments, err)
			}
		}
		_, _, err := w.Submit(w.ctx, w.bot, proposal("notify", nested(canon.MaxDepth+1)), "")
		w.refused(err, api.ProblemTooDeep)
		for field, submission := range map[string]api.Submission{
			"tool":         {},
			"reason":       {Tool: "notify", Reason: "a\x00b"},
			"run":          {Tool: "notify", Run: strings.Repeat("r", 256)},
			"on_behalf_of": {Tool: "notify", OnBehalfOf: "\xff@example.com"},
		} {
			_, _, err := w.Submit(w.ctx, w.bot, submission, "")
			w.refused(err, api.ProblemInvalidRequest, field)
		}
		_, _, err = w.Submit(w.ctx, w.admin, refundOf("a", small), "")
		w.refused(err, api.ProblemForbidden)

		testenv.Equal(t, w.listed(w.admin), nil)
		w.shop.sawNothing()
	})
}

func nested(depth int) string {
	return strings.Repeat(`{"a":`, depth) + "1" + strings.Repeat("}", depth)
}

func TestArgumentsReachTheToolAsCanonicalBytes(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		digests := map[string]string{}
		for i, c := range []struct{ given, sent string }{
			{``, `{}`},
			{`null`, `{}`},
			{`""`, `{}`},
			{`{ "b": 1.0, "a": "<é>" }`, `{"a":"<é>","b":1}`},
			{`"{\"b\":1,\"a\":\"<é>\"}"`, `{"a":"<é>","b":1}`},
			{`{"id": 9007199254740992}`, `{"id":9007199254740992}`},
			{`{"id": 9007199254740993}`, `{"id":9007199254740993}`},
			{`{"a\u0000": "b\u0000"}`, `{"a\u0000":"b\u0000"}`},
			{nested(canon.MaxDepth), nested(canon.MaxDepth)},
		} {
			a := w.is(w.propose(proposal("notify", c.given)), api.StatusSucceeded)
			testenv.Equal(t, w.shop.saw(i+1, i+1)[i].Body, c.sent)
			testenv.Equal(t, string(describe.Describe(a, "").Arguments), c.sent)
			testenv.False(t, w.card(a, w.admin).Tampered)
			if other, seen := digests[a.ActionDigest]; seen {
				testenv.Equal(t, other, c.sent)
			}
			digests[a.ActionDigest] = c.sent
		}
		testenv.Equal(t, len(digests), 6)
	})
}

func TestNULInASummaryOrARefusalIsStored(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.publish(`
  - {name: no, tools: [refund], when: amount == 13, decision: deny, message: "Not {{ args.why }}."}`,
			edit{"Refund order {{ args.order }}", "Refund for {{ args.why }}"})
		denied := w.propose(proposal("refund", `{"order": "a", "amount": 13, "why": "a\u0000b"}`))
		w.is(denied, api.StatusDenied, api.CodePolicyViolation)
		w.shop.sawNothing()

		a := w.propose(proposal("refund", `{"order": "a", "amount": 1, "why": "a\u0000b"}`))
		testenv.Equal(t, w.card(a, w.rex).ReviewDigest, a.ReviewDigest)
		w.is(w.process(w.approve(a, w.rex)), api.StatusSucceeded)
	})
}

func TestOneIdempotencyKeyMakesOneAction(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		actions, created := make([]*models.Action, 8), make([]bool, 8)
		testenv.Must(t, errors.Join(together(len(actions), func(i int) (err error) {
			if actions[i], created[i], err = w.Submit(w.ctx, w.bot, refundOf("a", small), "key"); err != nil {
				return err
			}
			return w.worker.Process(w.ctx, actions[i].ID)
		})...))
		first := w.is(actions[0], api.StatusSucceeded)
		testenv.Equal(t, slices.Compact(ids(actions...)), ids(first))
		testenv.Equal(t, len(slices.DeleteFunc(created, func(isNew bool) bool { return !isNew })), 1)

		respelt, isNew, err := w.Submit(w.ctx, w.bot, proposal("refund", `{"amount": 10.0, "order": "a"}`), "key")
		testenv.Must(t, err)
		testenv.True(t, respelt.ID == first.ID && !isNew)
		_, _, err = w.Submit(w.ctx, w.bot, refundOf("a", small+1), "key")
		w.refused(err, api.ProblemIdempotencyConflict, first.ID)
		w.shop.saw(1, 1)
	})
}

func TestAnotherKeyOrAgentMakesAnotherActionMarkedAsADuplicate(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		var earlier []string
		for _, c := range []struct {
			agent auth.Caller
			key   string
		}{{w.bot, "key"}, {w.bot, "new key"}, {w.otherBot, "key"}} {
			a, created, err := w.Submit(w.ctx, c.agent, refundOf("a", medium), c.key)
			testenv.Must(t, err)
			testenv.True(t, created)
			testenv.Equal(t, ids(w.card(w.process(a), w.rex).Duplicates.Actions...), earlier)
			earlier = slices.Insert(earlier, 0, a.ID)
		}
		testenv.Equal(t, ids(w.card(w.refund("a", medium+1), w.rex).Duplicates.Actions...), nil)
	})
}

func TestToolsAreThoseOfTheAgentsProfile(t *testing.T) {
	onSQLite(t, func(t *testing.T, w *world) {
		tools, err := w.Tools(w.ctx, w.otherBot, "")
		testenv.Must(t, err)
		testenv.Equal(t, len(tools), 2)
		testenv.Equal(t, []string{tools[0].Name, tools[1].Name}, []string{"lookup", "refund"})
		_, err = w.Tools(w.ctx, w.admin, "")
		w.refused(err, api.ProblemForbidden)
	})
}
