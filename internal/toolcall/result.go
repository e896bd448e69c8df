package toolcall

import (
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/canon"
)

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
	}
	return nil
}

// Text is what a model is told of an action. A plain success is the tool's answer alone, as if there were
// no gateway. Anything else starts with the action's message, since not every format has an error flag.
func Text(a api.Action) string {
	output := string(a.Output)
	if text, err := jsontext.AppendUnquote(nil, a.Output); err == nil || output == "null" {
		output = string(text)
	}
	var parts []string
	if a.Code != api.Code(api.StatusSucceeded) || a.Replayed || len(a.EditedBy) > 0 || output == "" {
		parts = append(parts, a.Message)
	}
	if output != "" {
		parts = append(parts, output)
	}
	if a.OutputTruncated {
		parts = append(parts, "[The output was cut short.]")
	}
	return strings.Join(parts, "\n\n")
}
