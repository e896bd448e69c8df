package handlers

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
)

// raw submits a model's tool call, with any other fields of the body.
func (s *site) raw(call string, fields ...string) response {
	s.t.Helper()
	return s.bearer(s.key).post("/v1/actions?wait=60&until=pending", `{`+strings.Join(append(fields, `"tool_call": `+call), ",")+`}`)
}

func chatCall(id, name, arguments string) string {
	return fmt.Sprintf(`{"id": %q, "type": "function", "index": 0, "function": {"name": %q, "arguments": %q}}`, id, name, arguments)
}

func TestARawToolCallGetsItsResultInTheSameShape(t *testing.T) {
	eachSite(t, func(t *testing.T, s *site) {
		const big = `{"id":9007199254740993}`
		for call, want := range map[string]string{
			chatCall("call_1", "look", big): `{"content":"{\"id\":9007199254740993}","role":"tool","tool_call_id":"call_1"}`,
			`{"type": "function_call", "id": "fc_9", "call_id": "call_2", "status": "completed", "name": "look", "arguments": ""}`: `{"call_id":"call_2","output":"{}","type":"function_call_output"}`,
			`{"type": "tool_use", "id": "toolu_3", "name": "look", "input": {"a": 1}, "caller": {"type": "direct"}}`:               `{"content":"{\"a\":1}","is_error":false,"tool_use_id":"toolu_3","type":"tool_result"}`,
			`{"functionCall": {"name": "look", "args": {"g": 1}}, "thoughtSignature": "c2ln"}`:                                     `{"functionResponse":{"name":"look","response":{"output":"{\"g\":1}"}}}`,
			`{"functionCall": {"id": "g_5", "name": "look"}}`:                                                                      `{"functionResponse":{"id":"g_5","name":"look","response":{"output":"{}"}}}`,
			`{"toolUse": {"toolUseId": "tooluse_6", "name": "look", "input": {"b": 1}}}`:                                           `{"toolResult":{"content":[{"text":"{\"b\":1}"}],"toolUseId":"tooluse_6"}}`,
			`{"id": null, "function": {"name": "look", "arguments": {"b": 2}}}`:                                                    `{"content":"{\"b\":2}","role":"tool","tool_call_id":""}`,
		} {
			testenv.Equal(t, string(decode[api.Action](s.raw(call).is(http.StatusCreated)).ToolResult), want)
		}
	})
}

func TestARefusalTellsTheModelThatNothingRanAndWhy(t *testing.T) {
	eachSite(t, func(t *testing.T, s *site) {
		denied := decode[api.Action](s.raw(chatCall("call_1", "hidden", "{}")))
		testenv.Contains(t, string(denied.ToolResult), "no tool named", "Nothing was executed", "Do not try it again")
		denied = decode[api.Action](s.raw(`{"functionCall": {"name": "hidden"}}`))
		testenv.Contains(t, string(denied.ToolResult), `"name":"hidden","response":{"error":"`, "Nothing was executed")

		pending := decode[api.Action](s.raw(`{"type": "tool_use", "id": "toolu_1", "name": "pay", "input": {"amount": 5}}`))
		testenv.Equal(t, pending.ToolResult, nil)
		_, err := s.addPerson("sam", models.RoleReviewer, "support").client.
			Vote(t.Context(), pending.ID, api.Ballot{Vote: api.Reject, ReviewDigest: pending.ReviewDigest, Comment: "Too late"})
		testenv.Must(t, err)
		testenv.Contains(t, string(s.now(&pending, api.StatusRejected).ToolResult), `"is_error":true`, "Too late", "Nothing was executed", "toolu_1")
		s.toolGot()
	})
}

func TestTheResultOfAnEditedCallSaysWhatRan(t *testing.T) {
	eachSite(t, func(t *testing.T, s *site) {
		sam, sue := s.addPerson("sam", models.RoleReviewer, "support"), s.addPerson("sue", models.RoleReviewer, "support")
		action := new(decode[api.Action](s.raw(chatCall("call_1", "pay", `{"amount": 5}`))))
		_, err := sam.client.Edit(t.Context(), action.ID, api.Edit{Arguments: jsontext.Value(`{"amount": 4}`), ReviewDigest: action.ReviewDigest})
		testenv.Must(t, err)
		_, err = sue.client.Vote(t.Context(), action.ID, api.Ballot{Vote: api.Approve, ReviewDigest: s.now(action, api.StatusPending).ReviewDigest})
		testenv.Must(t, err)
		testenv.Contains(t, string(s.now(action, api.StatusSucceeded).ToolResult), "amount is 4, not 5")
		replayed := decode[api.Action](s.raw(chatCall("call_1", "pay", `{"amount": 5}`)).is(http.StatusOK, action.ID))
		testenv.Contains(t, string(replayed.ToolResult), "It was not made again", "amount is 4, not 5")
		s.toolGot(`{"amount":4}`)
	})
}

func TestACallIDAloneNeverMakesARepeat(t *testing.T) {
	eachSite(t, func(t *testing.T, s *site) {
		call := chatCall("call_0", "pay", `{"amount": 5, "to": "a"}`)
		first := decode[api.Action](s.raw(call).is(http.StatusCreated))
		s.raw(chatCall("call_0", "pay", `{"to":"a","amount":5.0}`), `"reason": "Once more"`).is(http.StatusOK, first.ID)

		body := `{"tool_call": ` + call + `}`
		keyed := s.bearer(s.key).with("Idempotency-Key", "k")
		for _, other := range []response{
			s.raw(chatCall("call_0", "pay", `{"amount": 6, "to": "a"}`)),
			s.raw(chatCall("call_1", "pay", `{"amount": 5, "to": "a"}`)),
			s.raw(chatCall("", "pay", `{"amount": 5, "to": "a"}`)),
			s.raw(chatCall("", "pay", `{"amount": 5, "to": "a"}`)),
			s.raw(call, `"run": "another"`),
			s.raw(call, `"on_behalf_of": "ann@example.com"`),
			s.bearer(s.addAgent("other")).post("/v1/actions", body),
			keyed.post("/v1/actions", body),
		} {
			testenv.NotEqual(t, decode[api.Action](other.is(http.StatusCreated)).ID, first.ID)
		}
		keyed.post("/v1/actions", body).is(http.StatusOK)
		keyed.post("/v1/actions", strings.Replace(body, "call_0", "call_9", 1)).refused(http.StatusConflict, api.ProblemIdempotencyConflict)
		s.toolGot()
	})
}

func TestAMalformedToolCallIsRefusedAndNothingIsStored(t *testing.T) {
	eachSite(t, func(t *testing.T, s *site) {
		for call, cause := range map[string]string{
			`[]`:                           "one call",
			`{"type": "custom", "id": ""}`: "must have the type",
			`{"type": "function"}`:         "must have the type",
			`{"type": "tool_use", "id": 7, "name": "look"}`:                          "wrong type of value in id",
			`{"function": {"name": "look", "parameters": {"a": 1}}}`:                 "does not have",
			`{"function": {"name": "look", "arguments": ""}, "arguments": {"a": 1}}`: "does not have",
			`{"functionCall": {"name": "look", "input": {"a": 1}}}`:                  "does not have",
			`{"toolUse": {"name": "look"}, "args": {"a": 1}}`:                        "does not have",
			`{"toolUse": {"toolUseId": "a"}}`:                                        "names no tool",
			`{"type": "tool_use", "input": {}}`:                                      "names no tool",
			`{"type": "tool_use", "name": "look", "arguments": "{\"a\":1}"}`:         "does not have",
			`{"type": "tool_use", "id": "\u0000", "name": "look"}`:                   "NUL",
		} {
			s.raw(call).refused(http.StatusUnprocessableEntity, api.ProblemInvalidRequest, cause)
		}
		s.raw(chatCall("c", "look", `{"a": `)).refused(http.StatusUnprocessableEntity, api.ProblemInvalidArguments)
		s.raw(chatCall("c", "look", `{"a": `)).is(http.StatusUnprocessableEntity, `"tool_result":{"content":"arguments: `, "Nothing was executed", `"tool_call_id":"c"`)
		s.raw(chatCall("c", "look", "{}"), `"tool": "pay"`).refused(http.StatusUnprocessableEntity, api.ProblemInvalidRequest, "either")
		testenv.Equal(t, decode[api.Page[api.Action]](s.bearer(s.key).get("/v1/actions")).Items, nil)
	})
}

func TestToolsAreDefinedInEachVendorsShapeUnderNamesThatTheyTake(t *testing.T) {
	eachSite(t, func(t *testing.T, s *site) {
		s.publish(strings.NewReplacer("  look:", "  shop.look:", "[look, pay]", "[shop.look]").Replace(testPolicy))
		agent := s.bearer(s.key)
		name := decode[api.Page[api.Tool]](agent.get("/v1/tools?format=anthropic")).Items[0].Name
		testenv.True(t, strings.HasPrefix(name, "shop_look_"))
		const schema = `{"properties":{},"type":"object"}`
		named := `"description":"Look at something.","name":"` + name + `"`
		for format, want := range map[string]string{
			"openai":           `{"function":{` + named + `,"parameters":` + schema + `},"type":"function"}`,
			"openai-responses": `{` + named + `,"parameters":` + schema + `,"strict":false,"type":"function"}`,
			"anthropic":        `{"description":"Look at something.","input_schema":` + schema + `,"name":"` + name + `"}`,
			"gemini":           `{"description":"Look at something.","name":"shop.look","parametersJsonSchema":` + schema + `}`,
			"bedrock":          `{"toolSpec":{"description":"Look at something.","inputSchema":{"json":` + schema + `},"name":"` + name + `"}}`,
		} {
			testenv.Equal(t, string(canon.Marshal(decode[api.Page[jsontext.Value]](agent.get("/v1/tools?format="+format)).Items)), "["+want+"]")
		}
		agent.get("/v1/tools?format=xml").refused(http.StatusBadRequest, api.ProblemInvalidParameter, "openai-responses")
		s.raw(chatCall("c", name, "{}")).is(http.StatusCreated, `"tool":"shop.look"`, "succeeded")
	})
}
