package toolcall

import (
	"regexp"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/canon"
)

// maxName is the longest tool name that every vendor takes.
const maxName = 64

var unfitForName = regexp.MustCompile(`[^A-Za-z0-9_-]`)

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
	if !slices.Contains([]api.Format{api.FormatOpenAI, api.FormatOpenAIResponses, api.FormatAnthropic}, format) {
		return nil, api.Problemf(api.ProblemInvalidParameter, "format must be %s, %s or %s.", api.FormatOpenAI, api.FormatOpenAIResponses, api.FormatAnthropic)
	}
	definitions := make([]jsontext.Value, len(tools))
	for i, tool := range tools {
		f := function{Name: alias(tool.Name), Description: tool.Description, Parameters: ObjectSchema(tool.Schema)}
		switch format {
		case api.FormatOpenAI:
			definitions[i] = canon.Marshal(map[string]jsontext.Value{"type": canon.Marshal("function"), "function": canon.Marshal(f)})
			continue
		case api.FormatOpenAIResponses:
			// Strict mode would make every optional argument required.
			f.Type, f.Strict = "function", new(false)
		case api.FormatAnthropic:
			f.InputSchema, f.Parameters = f.Parameters, nil
		}
		definitions[i] = canon.Marshal(f)
	}
	return definitions, nil
}

// ObjectSchema spells out what vendors and MCP demand of a tool's schema, and Twokey takes for granted.
func ObjectSchema(schema jsontext.Value) jsontext.Value {
	var keywords map[string]jsontext.Value
	if json.Unmarshal(schema, &keywords) != nil || keywords == nil {
		keywords = map[string]jsontext.Value{} // The schema is true or false.
	}
	if keywords["type"] = canon.Marshal("object"); keywords["properties"] == nil {
		keywords["properties"] = jsontext.Value("{}")
	}
	return canon.Marshal(keywords)
}

// alias is the name itself if vendors take it. Otherwise it ends in a digest, so that no two tools share one.
func alias(name string) string {
	fit := unfitForName.ReplaceAllString(name, "_")
	if fit == name && len(name) <= maxName {
		return name
	}
	digest := canon.Digest("tool alias", name)
	suffix := "_" + digest[len(digest)-8:]
	return fit[:min(len(fit), maxName-len(suffix))] + suffix
}

// ToolOf returns the tool that a model means by a name from Definitions, or else the name.
func ToolOf(name string, tools []string) string {
	if slices.Contains(tools, name) {
		return name
	}
	if i := slices.IndexFunc(tools, func(tool string) bool { return alias(tool) == name }); i >= 0 {
		return tools[i]
	}
	return name
}
