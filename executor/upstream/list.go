package upstream

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/policy/calls"
)

// toolPage is one answer to tools/list, with only what Twokey uses. Nothing in one tool can keep the others from being read.
type toolPage struct {
	Tools      []jsontext.Value `json:"tools"`
	NextCursor string           `json:"nextCursor,omitzero"`
}

type listedTool struct {
	Name         jsontext.Value `json:"name"`
	Description  jsontext.Value `json:"description,omitzero"`
	InputSchema  jsontext.Value `json:"inputSchema"`
	OutputSchema jsontext.Value `json:"outputSchema,omitzero"`
	Execution    jsontext.Value `json:"execution,omitzero"`
}

// list returns the server's tools in the order of their names.
func (s *session) list(ctx context.Context) (calls.Catalogue, error) {
	catalogue, size := calls.Catalogue{}, 0
	for cursor := ""; ; {
		page, err := s.listPage(ctx, cursor)
		if err != nil {
			return nil, err
		}
		for _, entry := range page.Tools {
			offer := s.server.offerOf(entry)
			catalogue, size = append(catalogue, offer), size+len(offer.Description)+len(offer.Schema)+len(offer.OutputSchema)
			if len(catalogue) > maxTools || size > maxCatalogue {
				return nil, fmt.Errorf("it lists more than %d tools, or more than %d MiB of them", maxTools, maxCatalogue>>20)
			}
		}
		if cursor = page.NextCursor; cursor == "" {
			slices.SortStableFunc(catalogue, func(a, b calls.Offer) int { return cmp.Compare(a.Name, b.Name) })
			return catalogue, nil
		}
	}
}

func (s *session) listPage(ctx context.Context, cursor string) (page toolPage, err error) {
	x := &exchange{standIn: toolsWithHeaders}
	if _, err := s.client.ListTools(context.WithValue(ctx, exchangeKey{}, x), &mcp.ListToolsParams{Cursor: cursor}); err != nil {
		return page, err
	}
	x.Lock()
	defer x.Unlock()
	if x.response == nil || json.Unmarshal(x.response.Result, &page, lenient) != nil {
		return page, errors.New("its answer to tools/list is not a list of tools")
	}
	return page, nil
}

// toolsWithHeaders is all that the SDK needs of a list: the tools whose arguments it must repeat in HTTP headers.
// It has no time to live, so the SDK never answers the check before a call from its memory.
func toolsWithHeaders(list []byte) []byte {
	var page, needed toolPage
	if mark := []byte("x-mcp-header"); bytes.Contains(list, mark) && json.Unmarshal(list, &page, lenient) == nil {
		for _, entry := range page.Tools {
			var tool listedTool
			if bytes.Contains(entry, mark) && json.Unmarshal(mended(entry), &tool) == nil && tool.Name.Kind() == jsontext.KindString {
				text, _ := json.Marshal(listedTool{Name: tool.Name, InputSchema: tool.InputSchema}) // It was read from JSON.
				needed.Tools = append(needed.Tools, text)
			}
		}
	}
	text, _ := json.Marshal(needed)
	return text
}

// offerOf takes a member of the wrong type as absent. The policy then says what keeps a tool from being used.
func (s Server) offerOf(entry jsontext.Value) calls.Offer {
	var tool listedTool
	var name, description string
	var execution struct {
		TaskSupport string `json:"taskSupport"`
	}
	_ = json.Unmarshal(mended(entry), &tool)
	_, _, _ = json.Unmarshal(tool.Name, &name), json.Unmarshal(tool.Description, &description), json.Unmarshal(tool.Execution, &execution)
	offer := calls.Offer{
		Name: s.clean(name, maxFault), Description: s.clean(description, maxDescription),
		Schema: s.schemaOf(tool.InputSchema), OutputSchema: s.schemaOf(tool.OutputSchema), NeedsTask: execution.TaskSupport == "required",
	}
	if offer.Schema == nil {
		offer.Schema = jsontext.Value("null")
	}
	return offer
}

// schemaOf returns nil for a schema that is absent or cannot be read.
func (s Server) schemaOf(listed jsontext.Value) jsontext.Value {
	schema, _ := canon.Parse(s.Redact(listed, false))
	return schema
}
