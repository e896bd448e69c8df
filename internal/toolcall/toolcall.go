// Package toolcall reads and writes tool calls, results and definitions in the shapes of model vendors.
package toolcall

import (
	"cmp"
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/canon"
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
	FunctionCall *identified `json:"functionCall"`
	ToolUse      *identified `json:"toolUse"`
}

// identified is a call as Gemini and Bedrock have it, with its id inside.
type identified struct {
	ID        string `json:"id"`
	ToolUseID string `json:"toolUseId"`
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
	inner := e.Function
	switch {
	case err != nil:
		return Call{}, malformed("must be one call, as a JSON object")
	case e.Function != nil && cmp.Or(e.Type, "function") == "function":
		call = Call{api.FormatOpenAI, e.ID, e.Function.Name, e.Function.Arguments}
	case e.Type == "function_call":
		call = Call{api.FormatOpenAIResponses, e.CallID, e.Name, e.Arguments}
	case e.Type == "tool_use":
		call = Call{api.FormatAnthropic, e.ID, e.Name, e.Input}
	case e.Type == "" && e.FunctionCall != nil:
		inner = &e.FunctionCall.named
		call = Call{api.FormatGemini, e.FunctionCall.ID, inner.Name, inner.Args}
	case e.Type == "" && e.ToolUse != nil:
		inner = &e.ToolUse.named
		call = Call{api.FormatBedrock, e.ToolUse.ToolUseID, inner.Name, inner.Input}
	default:
		return Call{}, malformed(`must have the type "function" with a function (OpenAI chat), "function_call" (OpenAI Responses) ` +
			`or "tool_use" (Anthropic), or else a functionCall (Gemini) or a toolUse (Bedrock)`)
	}
	switch {
	case call.Name == "":
		return Call{}, malformed("names no tool")
	case !given(call.Arguments) && (e.hasArguments() || inner.hasArguments()):
		// To ignore them would run the tool with none.
		return Call{}, malformed("has its arguments in a field that the %s format does not have", call.Format)
	}
	return call, nil
}

func malformed(format string, args ...any) error {
	return api.Problemf(api.ProblemInvalidRequest, "tool_call "+format+".", args...)
}

// Refusal returns the message that answers the call, if err says that its arguments cannot be read. Otherwise it returns nil.
func (c Call) Refusal(err error) jsontext.Value {
	if !errors.Is(err, api.ProblemInvalidArguments) && !errors.Is(err, api.ProblemTooDeep) {
		return nil
	}
	return Result(api.Action{
		Status: api.StatusDenied, Done: true, Tool: c.Name, CallFormat: c.Format, CallID: c.ID,
		Message: err.Error() + " Nothing was executed. Correct the arguments and try again.",
	})
}

// Result returns the message that answers the action's raw call, or nil if it had none or is not done.
func Result(a api.Action) jsontext.Value {
	if !a.Done {
		return nil
	}
	switch a.CallFormat {
	case api.FormatOpenAI:
		return canon.Marshal(map[string]string{"role": "tool", "tool_call_id": a.CallID, "content": Text(a)})
	case api.FormatOpenAIResponses:
		return canon.Marshal(map[string]string{"type": "function_call_output", "call_id": a.CallID, "output": Text(a)})
	case api.FormatAnthropic:
		return canon.Marshal(struct {
			Type      string `json:"type"`
			ToolUseID string `json:"tool_use_id"`
			Content   string `json:"content"`
			IsError   bool   `json:"is_error"`
		}{"tool_result", a.CallID, Text(a), a.Status != api.StatusSucceeded})
	case api.FormatGemini:
		key := "error"
		if a.Status == api.StatusSucceeded {
			key = "output"
		}
		response := map[string]any{"name": geminiName(a.Tool), "response": map[string]string{key: Text(a)}}
		if a.CallID != "" {
			response["id"] = a.CallID
		}
		return canon.Marshal(map[string]any{"functionResponse": response})
	case api.FormatBedrock:
		// It has no status, since only some of Bedrock's models take one.
		result := map[string]any{"toolUseId": a.CallID, "content": []map[string]string{{"text": Text(a)}}}
		return canon.Marshal(map[string]any{"toolResult": result})
	}
	return nil
}

// Text is what a model is told of an action. A plain success is the tool's answer alone, as if there were
// no gateway. Anything else starts with the action's message, since not every format has an error flag.
func Text(a api.Action) string {
	var parts []string
	for _, value := range []jsontext.Value{a.Output, a.StructuredOutput} {
		output := string(value)
		if text, err := jsontext.AppendUnquote(nil, value); err == nil || output == "null" {
			output = string(text)
		}
		if output != "" {
			parts = append(parts, output)
		}
	}
	if NeedsMessage(a) || len(parts) == 0 {
		parts = slices.Insert(parts, 0, a.Message)
	}
	if a.OutputTruncated {
		parts = append(parts, CutShort)
	}
	return strings.Join(parts, "\n\n")
}

// NeedsMessage reports whether a model must be told more of an action than the tool's answer.
func NeedsMessage(a api.Action) bool {
	return a.Code != api.Code(api.StatusSucceeded) || a.Replayed || len(a.EditedBy) > 0
}

// CutShort follows an output of which a part was dropped.
const CutShort = "[The output was cut short.]"

// maxName is the longest tool name that every vendor takes.
const maxName = 64

var (
	unfitForName = regexp.MustCompile(`[^A-Za-z0-9_-]`)
	fitForGemini = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_.-]{0,63}$`)
)

var formats = []api.Format{api.FormatOpenAI, api.FormatOpenAIResponses, api.FormatAnthropic, api.FormatGemini, api.FormatBedrock}

// function is a definition as OpenAI has it, and with InputSchema in place of Parameters as Anthropic does.
type function struct {
	Type        string         `json:"type,omitzero"`
	Name        string         `json:"name"`
	Description string         `json:"description"`
	Parameters  jsontext.Value `json:"parameters,omitzero"`
	InputSchema jsontext.Value `json:"input_schema,omitzero"`
	Strict      *bool          `json:"strict,omitzero"`
}

// Definitions describes tools in a vendor's shape. Its error is an *api.Problem.
func Definitions(format api.Format, tools []api.Tool) ([]jsontext.Value, error) {
	if !slices.Contains(formats, format) {
		return nil, api.Problemf(api.ProblemInvalidParameter, "format must be one of %s.", formats)
	}
	definitions := make([]jsontext.Value, len(tools))
	for i, tool := range tools {
		f := function{Name: alias(tool.Name), Description: tool.Description, Parameters: flatten(ObjectSchema(tool.Schema))}
		switch format {
		case api.FormatOpenAI:
			definitions[i] = canon.Marshal(map[string]jsontext.Value{"type": canon.Marshal("function"), "function": canon.Marshal(f)})
			continue
		case api.FormatOpenAIResponses:
			// Strict mode would make every optional argument required.
			f.Type, f.Strict = "function", new(false)
		case api.FormatAnthropic:
			f.InputSchema, f.Parameters = f.Parameters, nil
		case api.FormatGemini:
			// Its other field for a schema, `parameters`, takes only a part of JSON Schema.
			definitions[i] = canon.Marshal(map[string]any{
				"name": geminiName(tool.Name), "description": cmp.Or(f.Description, tool.Name), "parametersJsonSchema": f.Parameters,
			})
			continue
		case api.FormatBedrock:
			definitions[i] = canon.Marshal(map[string]any{"toolSpec": map[string]any{
				"name": f.Name, "description": cmp.Or(f.Description, tool.Name), "inputSchema": map[string]any{"json": f.Parameters},
			}})
			continue
		}
		definitions[i] = canon.Marshal(f)
	}
	return definitions, nil
}

// ObjectSchema spells out what vendors and MCP demand of a tool's schema, and Twokey takes for granted.
func ObjectSchema(schema jsontext.Value) jsontext.Value {
	keywords := membersOf(schema)
	properties := membersOf(keywords["properties"])
	for name, property := range properties {
		switch property.Kind() {
		case jsontext.KindTrue:
			properties[name] = jsontext.Value("{}")
		case jsontext.KindFalse:
			properties[name] = jsontext.Value(`{"not":{}}`)
		default:
		}
	}
	keywords["type"], keywords["properties"] = canon.Marshal("object"), canon.Marshal(properties)
	return canon.Marshal(keywords)
}

// alias is the name itself if vendors take it. Otherwise it ends in a digest, so that no two tools share one.
func alias(name string) string {
	if !unfitForName.MatchString(name) && len(name) <= maxName {
		return name
	}
	return respelled("", name)
}

// geminiName is alias for Gemini, which takes a dot, but wants a letter or an underscore first.
func geminiName(name string) string {
	if fitForGemini.MatchString(name) {
		return name
	}
	return respelled("_", name)
}

func respelled(prefix, name string) string {
	fit := prefix + unfitForName.ReplaceAllString(name, "_")
	digest := canon.Digest("tool alias", name)
	suffix := "_" + digest[len(digest)-8:]
	return fit[:min(len(fit), maxName-len(suffix))] + suffix
}

// ToolOf returns the tool that a model means by a name from Definitions, or else the name.
func ToolOf(name string, tools []string) string {
	if slices.Contains(tools, name) {
		return name
	}
	if i := slices.IndexFunc(tools, func(tool string) bool { return alias(tool) == name || geminiName(tool) == name }); i >= 0 {
		return tools[i]
	}
	return name
}
