// Package toolcall reads and writes tool calls, results and definitions in the shapes of model vendors.
package toolcall

import (
	"cmp"
	"errors"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
)

// Call is what Twokey needs of a model's tool call.
type Call struct {
	Format api.Format
	// ID can be empty, and can repeat.
	ID, Name  string
	Arguments jsontext.Value
}

// emitted holds the fields of every shape. Any others are ignored, since vendors and SDKs add their own.
type emitted struct {
	Type     string `json:"type"`
	ID       string `json:"id"`
	CallID   string `json:"call_id"`
	Function *named `json:"function"`
	named
}

// named is a tool's name, and each field in which some model or library puts the arguments.
type named struct {
	Name       string         `json:"name"`
	Arguments  jsontext.Value `json:"arguments"`
	Input      jsontext.Value `json:"input"`
	Parameters jsontext.Value `json:"parameters"`
	Args       jsontext.Value `json:"args"`
}

func (n *named) hasArguments() bool {
	return n != nil && slices.ContainsFunc([]jsontext.Value{n.Arguments, n.Input, n.Parameters, n.Args}, given)
}

func given(arguments jsontext.Value) bool {
	return !slices.Contains([]string{"", "null", `""`, "{}", `"{}"`}, string(arguments))
}

// Parse reads a call in any format. Its error is an *api.Problem.
func Parse(text jsontext.Value) (Call, error) {
	var e emitted
	err := json.Unmarshal(text, &e)
	if mismatch, ok := errors.AsType[*json.SemanticError](err); ok && mismatch.JSONPointer != "" {
		return Call{}, malformed("has the wrong type of value in %s", mismatch.JSONPointer.LastToken())
	}
	var call Call
	switch {
	case err != nil:
		return Call{}, malformed("must be one call, as a JSON object")
	case e.Function != nil && cmp.Or(e.Type, "function") == "function":
		call = Call{api.FormatOpenAI, e.ID, e.Function.Name, e.Function.Arguments}
	case e.Type == "function_call":
		call = Call{api.FormatOpenAIResponses, e.CallID, e.Name, e.Arguments}
	case e.Type == "tool_use":
		call = Call{api.FormatAnthropic, e.ID, e.Name, e.Input}
	default:
		return Call{}, malformed(`must have the type "function" with a function (OpenAI chat), "function_call" (OpenAI Responses) or "tool_use" (Anthropic)`)
	}
	switch {
	case call.Name == "":
		return Call{}, malformed("names no tool")
	case !given(call.Arguments) && (e.hasArguments() || e.Function.hasArguments()):
		// To ignore them would run the tool with none.
		return Call{}, malformed("has its arguments in a field that the %s format does not have", call.Format)
	}
	return call, nil
}

func malformed(format string, args ...any) error {
	return api.Problemf(api.ProblemInvalidRequest, "tool_call "+format+".", args...)
}
