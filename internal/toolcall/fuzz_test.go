package toolcall_test

import (
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/internal/toolcall"
)

// A call is refused with a problem, or read from its format's own fields and answered under its own id.
func FuzzParse(f *testing.F) {
	for _, seed := range []string{
		`{"id":"a","type":"function","function":{"name":"n","arguments":"{\"x\":1}"}}`,
		`{"type":"function_call","id":"b","call_id":"a","name":"n","arguments":"{}"}`,
		`{"type":"tool_use","id":"a","name":"n","input":{"x":1}}`, `{"type":"tool_use","name":"n","args":{"x":1}}`, `[null]`,
		`{"functionCall":{"id":"a","name":"n","args":{"x":1}}}`, `{"toolUse":{"toolUseId":"a","name":"n","input":{"x":1}}}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		call, err := toolcall.Parse(text)
		if err != nil {
			testenv.Equal(t, api.ProblemCodeOf(err), api.ProblemInvalidRequest)
			return
		}
		fields := func(object jsontext.Value) (members map[string]jsontext.Value) {
			testenv.Must(t, json.Unmarshal(object, &members))
			return members
		}
		content := func(quoted jsontext.Value) string {
			unquoted, _ := jsontext.AppendUnquote(nil, quoted) // What is absent or null is empty.
			return string(unquoted)
		}
		names := map[api.Format][3]string{
			api.FormatOpenAI:          {"id", "arguments", "tool_call_id"},
			api.FormatOpenAIResponses: {"call_id", "arguments", "call_id"},
			api.FormatAnthropic:       {"id", "input", "tool_use_id"},
			api.FormatGemini:          {"id", "args", "id"},
			api.FormatBedrock:         {"toolUseId", "input", "toolUseId"},
		}[call.Format]
		outer := fields(text)
		inner := outer
		result := fields(toolcall.Result(api.Action{Done: true, CallFormat: call.Format, CallID: call.ID}))
		switch call.Format {
		case api.FormatOpenAI:
			inner = fields(outer["function"])
		case api.FormatGemini:
			inner, result = fields(outer["functionCall"]), fields(result["functionResponse"])
			outer = inner
		case api.FormatBedrock:
			inner, result = fields(outer["toolUse"]), fields(result["toolResult"])
			outer = inner
		}
		testenv.True(t, call.Name != "" && call.Name == content(inner["name"]))
		testenv.Equal(t, string(call.Arguments), string(inner[names[1]]))
		testenv.Equal(t, content(result[names[2]]), content(outer[names[0]]))
	})
}
