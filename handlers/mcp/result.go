package mcp

import (
	"context"
	"slices"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/describe"
	"github.com/twokey/twokey/internal/mcpresult"
	"github.com/twokey/twokey/internal/toolcall"
	"github.com/twokey/twokey/models"
)

// firstWithAnyStructure is the first version of MCP whose structured content need not be an object.
const firstWithAnyStructure = "2026-07-28"

// resultOf returns what a client is told of an action, and the action as the API shows it.
func (r *mcpRequest) resultOf(
	ctx context.Context, request *mcp.CallToolRequest, action *models.Action, joined bool,
) (*mcp.CallToolResult, api.Action) {
	rich, shown := action.Rich() && action.Status.Done(), *action
	if rich {
		shown.Output = nil // No one would read it as text.
	}
	described := r.Describe(ctx, r.caller, &shown, joined)
	result := &mcp.CallToolResult{
		IsError: described.Done && described.Status != api.StatusSucceeded,
		Meta: mcp.Meta{"twokey/action": map[string]string{
			"id": described.ID, "status": string(described.Status), "code": string(described.Code), "review_url": described.ReviewURL,
		}},
	}
	if described.Done && action.Source != "" {
		result.Meta["twokey/untrusted"] = action.Source
	}
	if !rich {
		result.Content = []mcp.Content{&mcp.TextContent{Text: toolcall.Text(described)}}
		return result, described
	}

	sent := describe.Labelled(fitted(mcpresult.Parse(action.Output), request.ProtocolVersion()), action.Source)
	if toolcall.NeedsMessage(described) {
		sent.Content = slices.Insert(sent.Content, 0, mcpresult.TextPiece(described.Message))
	}
	if described.OutputTruncated {
		sent.Content = append(sent.Content, mcpresult.TextPiece(toolcall.CutShort))
	}
	for _, piece := range sent.Content {
		result.Content = append(result.Content, verbatim{piece: piece})
	}
	if len(sent.Structured) > 0 {
		result.StructuredContent = sent.Structured
	}
	return result, described
}

// fitted gives structured content as text where a client would otherwise get nothing, or could not take it.
func fitted(result mcpresult.Result, protocol string) mcpresult.Result {
	unfit := len(result.Structured) > 0 && result.Structured.Kind() != jsontext.KindBeginObject && protocol < firstWithAnyStructure
	if unfit || len(result.Content) == 0 {
		result.Content = append(result.Content, mcpresult.TextPiece(string(result.Structured)))
	}
	if unfit {
		result.Structured = nil
	}
	return result
}

// verbatim is a piece of content that the SDK writes as it is. Its own types would drop members and round numbers.
type verbatim struct {
	mcp.Content
	piece mcpresult.Piece
}

func (v verbatim) MarshalJSON() ([]byte, error) { return v.piece.JSON(), nil }

// outputSchema returns what a tool promises of its structured content, or nil.
func (r *mcpRequest) outputSchema(tool string) any {
	if recent := r.Store.RecentPolicy(); recent != nil && recent.OutputSchema(tool) != nil {
		return recent.OutputSchema(tool)
	}
	return nil
}
