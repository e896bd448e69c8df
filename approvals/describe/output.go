package describe

import (
	"html"
	"regexp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/approvals/masking"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/mcpresult"
	"github.com/twokey/twokey/models"
)

// OutputJSON returns a tool's answer as it is if it is sound JSON, and otherwise as a string.
func OutputJSON(output []byte) jsontext.Value {
	switch {
	case len(output) == 0:
		return nil
	case canon.Check(output, canon.MaxDepth) == nil:
		return output
	}
	return canon.Marshal(string(output))
}

// shownOutput is OutputJSON, or a labelled string if the output has an untrusted source.
func shownOutput(source string, output []byte) jsontext.Value {
	if source == "" || len(output) == 0 {
		return OutputJSON(output)
	}
	return canon.Marshal(labelUntrusted(source, string(output)))
}

// LoggedOutput returns an action's output as an event holds it. The payload is still to be masked like any other.
func LoggedOutput(a *models.Action, output []byte, rich bool) audit.Payload {
	var structured []byte
	if rich {
		output, structured = masking.Result(a, output).Split()
	}
	return audit.Payload{Output: OutputJSON(output), StructuredOutput: OutputJSON(structured)}
}

// Labelled marks an upstream's result as untrusted, unless it has no source. Each text is wrapped.
// Nothing else can be, so a last text speaks for images, sound and resources.
func Labelled(result mcpresult.Result, source string) mcpresult.Result {
	if source == "" {
		return result
	}
	if slices.ContainsFunc(result.Content, func(piece mcpresult.Piece) bool { return piece.Text == nil }) {
		note := mcpresult.TextPiece("Every image, sound and resource in this result is from this source.")
		result.Content = append(slices.Clip(result.Content), note)
	}
	return result.Rewrite(func(text string) string { return labelUntrusted(source, text) }, withoutLabels)
}

const labelBrackets = "<＜﹤‹〈⟨《"

// labelLike finds whatever a model could take for the start of our label: in any case, with
// any bracket like <, and with spaces or invisible characters anywhere in it.
var labelLike = regexp.MustCompile(`(?i)[` + labelBrackets + `]([\s\pZ\pC\pM/\\／]*` +
	strings.Join(strings.Split("untrusted", ""), `[\s\pZ\pC\pM]*`) + `)`)

// withoutLabels keeps content from closing the label, or opening another.
func withoutLabels(content string) string {
	if len(content) <= len("untrusted") {
		return content
	}
	for _, bracket := range labelBrackets {
		if strings.ContainsRune(content, bracket) { // Far quicker than the pattern, over an image.
			return labelLike.ReplaceAllString(content, "&lt;$1")
		}
	}
	return content
}

func labelUntrusted(source, content string) string {
	inside := withoutLabels(strings.ToValidUTF8(content, "\uFFFD"))
	return `<untrusted_content source="` + html.EscapeString(source) + "\">\n" + inside + "\n</untrusted_content>"
}
