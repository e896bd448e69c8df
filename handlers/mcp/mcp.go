// Package mcp is the MCP server through which agents call their tools.
package mcp

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/gin-gonic/gin"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/handlers/serve"
	"github.com/twokey/twokey/internal/toolcall"
	"github.com/twokey/twokey/policy/calls"
)

const (
	sessionHeader = "Mcp-Session-Id"
	// maxBatch bounds a JSON-RPC batch, which clients may send up to protocol 2025-03-26.
	maxBatch = 20

	mcpInstructions = "These tools go through Twokey, which may have a person approve a call first. If a call answers that its action " +
		"is pending, nothing has happened yet: give the user the review link, and call " + api.WaitTool + " for the result."
)

var waitTool = &mcp.Tool{
	Name:        api.WaitTool,
	Description: "Wait for the result of a call that answered that its action is pending. Call it again for as long as the action is pending.",
	InputSchema: toolcall.ObjectSchema(jsontext.Value(`{"required": ["action_id"], "properties": {
		"action_id": {"type": "string", "description": "The id that the call gave, which starts with act_."}}}`)),
	Annotations: &mcp.ToolAnnotations{ReadOnlyHint: true, IdempotentHint: true},
}

// Server serves the MCP endpoint.
type Server struct {
	*serve.Server
	mcpCalls openCalls
}

// Route adds the endpoint.
func Route(r gin.IRouter, base *serve.Server) {
	s := &Server{Server: base}
	if s.MCPIssuer == nil {
		r.POST(serve.MCPPath, s.Authenticated(s.serveMCP))
		return
	}
	r.POST(serve.MCPPath, s.AuthenticatedBy(s.keyOrToken, s.serveMCP))
	s.routeMetadata(r)
}

// mcpRequest is one HTTP request of an MCP client. Nothing is kept between two, so any server can take the next.
type mcpRequest struct {
	*Server
	caller auth.Caller
	// listening ends when the client hangs up, or cancels a call of this request.
	listening context.Context
	// run and onBehalfOf are from the client's configuration. session is the id that it got when it connected, if any.
	run, onBehalfOf, session string
	idempotencyKey           string
}

// envelope is what must be known of a JSON-RPC message before the SDK takes it.
type envelope struct {
	ID     jsontext.Value `json:"id"`
	Method string         `json:"method"`
	Params struct {
		RequestID jsontext.Value `json:"requestId"`
		Name      string         `json:"name"`
	} `json:"params"`
}

func (e envelope) kind() serve.RequestKind {
	switch {
	case e.Method == "notifications/cancelled":
		return serve.Stops
	case e.Method == "tools/call" && e.Params.Name != api.WaitTool:
		return serve.Changes
	}
	return serve.Reads
}

func (s *Server) serveMCP(c *gin.Context, caller auth.Caller) error {
	if caller.Agent == nil {
		return api.Problemf(api.ProblemForbidden, "The MCP server takes an agent's key.")
	}
	messages, err := peek(c.Request)
	if err != nil {
		return cmp.Or(s.CheckRate(caller, serve.Reads), err)
	}
	for _, message := range messages {
		if err := s.CheckRate(caller, message.kind()); err != nil {
			return err
		}
	}
	r := &mcpRequest{
		Server: s, caller: caller, listening: c.Request.Context(), session: c.GetHeader(sessionHeader),
		run:        cmp.Or(c.GetHeader("Twokey-Run"), c.Query("run")),
		onBehalfOf: cmp.Or(c.GetHeader("Twokey-On-Behalf-Of"), c.Query("on_behalf_of")), idempotencyKey: c.GetHeader("Idempotency-Key"),
	}
	for _, message := range messages {
		switch message.Method {
		case "initialize":
			c.Header(sessionHeader, strings.ToLower(rand.Text()))
		case "tools/call":
			var forget func()
			r.listening, forget = s.mcpCalls.open(r.listening, r.callKey(message.ID))
			defer forget()
		case "notifications/cancelled":
			s.mcpCalls.cancel(r.callKey(message.Params.RequestID))
		}
	}

	server := mcp.NewServer(&mcp.Implementation{Name: "twokey", Title: "Twokey", Version: "1"}, &mcp.ServerOptions{
		Instructions: mcpInstructions, Capabilities: &mcp.ServerCapabilities{Tools: &mcp.ToolCapabilities{}},
	})
	server.AddReceivingMiddleware(r.serveTools)
	// Every request carries a credential, so DNS rebinding gains nothing, and the check for it would refuse a proxy on this host.
	options := &mcp.StreamableHTTPOptions{Stateless: true, DisableLocalhostProtection: true}
	mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, options).ServeHTTP(c.Writer, c.Request)
	return nil
}

// peek holds the body to the same strict JSON as the REST API, and leaves it to be read again.
func peek(request *http.Request) ([]envelope, error) {
	text, err := serve.ReadStrictly(request.Body)
	if err != nil {
		return nil, err
	}
	request.Body = io.NopCloser(bytes.NewReader(text))
	texts := []jsontext.Value{text}
	if text.Kind() == jsontext.KindBeginArray {
		texts = firstElements(text, maxBatch+1)
	}
	isNoObject := func(text jsontext.Value) bool { return text.Kind() != jsontext.KindBeginObject }
	if len(texts) == 0 || len(texts) > maxBatch || slices.ContainsFunc(texts, isNoObject) {
		return nil, api.Problemf(api.ProblemInvalidRequest, "The body must be a JSON object, or a batch of 1 to %d.", maxBatch)
	}
	messages := make([]envelope, len(texts))
	for i, text := range texts {
		_ = json.Unmarshal(text, &messages[i]) // The SDK says what is wrong with a message of another shape.
	}
	return messages, nil
}

// firstElements returns the start of a valid array, and so holds little of one that has a million elements.
func firstElements(array jsontext.Value, most int) (elements []jsontext.Value) {
	decoder := jsontext.NewDecoder(bytes.NewReader(array))
	_, _ = decoder.ReadToken()
	for len(elements) < most {
		element, err := decoder.ReadValue()
		if err != nil {
			break // The array has ended.
		}
		elements = append(elements, element.Clone())
	}
	return elements
}

func (r *mcpRequest) callKey(id jsontext.Value) callKey {
	return callKey{origin: r.caller.Origin(), session: r.session, id: string(id)}
}

// serveTools takes every call, even of a tool that is not listed, so that a refusal is audited and has a reason.
func (r *mcpRequest) serveTools(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, request mcp.Request) (mcp.Result, error) {
		// The SDK's context does not end with the request's.
		ctx, cancel := context.WithTimeout(ctx, r.Limits.Work+r.MCPWait)
		defer cancel()
		switch request := request.(type) {
		case *mcp.CallToolRequest:
			return r.callTool(ctx, request), nil
		case *mcp.ListToolsRequest:
			return r.listTools(ctx)
		}
		return next(ctx, method, request)
	}
}

func (r *mcpRequest) listTools(ctx context.Context) (mcp.Result, error) {
	tools, err := r.Runs.Tools(ctx, r.caller, r.run)
	if err != nil {
		return nil, &jsonrpc.Error{Code: jsonrpc.CodeInternalError, Message: r.Classify(ctx, serve.MCPPath, err).Detail}
	}
	list := &mcp.ListToolsResult{Cacheable: mcp.Cacheable{CacheScope: "private"}}
	for _, tool := range tools {
		if tool.RunBy == api.RunByAgent {
			continue // An MCP client expects the server to run it.
		}
		list.Tools = append(list.Tools, &mcp.Tool{
			Name: tool.Name, Description: tool.Description, InputSchema: toolcall.ObjectSchema(tool.Schema), OutputSchema: r.outputSchema(tool.Name),
			Annotations: &mcp.ToolAnnotations{ReadOnlyHint: calls.ReadOnly(tool.Effects)},
		})
	}
	list.Tools = append(list.Tools, waitTool, answerTool)
	return list, nil
}
