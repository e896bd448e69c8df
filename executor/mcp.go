package executor

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/twokey/twokey/executor/upstream"
	"github.com/twokey/twokey/policy/calls"
)

// Upstreams returns the connections to MCP servers. It has none until it is told which to keep.
func (e *Executor) Upstreams() *upstream.Pool { return e.upstreams }

// resolveUpstream fills in a server's secrets.
func (e *Executor) resolveUpstream(spec calls.Server) (server upstream.Server, err error) {
	secrets := e.newSecrets()
	resolve := secrets.resolver(&err)
	if spec.URL != nil {
		server.Send, err = e.senderTo(spec, secrets) //nolint:bodyclose // Nothing is sent here.
	}
	for _, argument := range spec.Command {
		server.Command = append(server.Command, resolve(argument))
	}
	for _, name := range slices.Sorted(maps.Keys(spec.Env)) {
		server.Env = append(server.Env, name+"="+resolve(spec.Env[name]))
	}
	server.Dir, server.Unlogged = resolve(spec.Dir), spec.Unlogged

	// A log is read by the line, so each line of a key is a secret too.
	for name, value := range maps.Clone(secrets.used) {
		if lines := strings.FieldsFunc(value, func(r rune) bool { return r == '\n' || r == '\r' }); !slices.Equal(lines, []string{value}) {
			for i, line := range lines {
				secrets.used[fmt.Sprintf("%s, line %d", name, i+1)] = line
			}
		}
	}
	var granted *tokens
	if spec.Service != nil {
		granted = &e.services.identityOf(spec.Service).tokens
	}
	server.Redact = func(text []byte, cut bool) []byte { return granted.redact(redact(text, cut, secrets.used), cut) }
	return server, err
}

func (e *Executor) senderTo(spec calls.Server, secrets *secrets) (func(*http.Request) (*http.Response, error), error) {
	model, err := build(context.Background(), calls.Request{Method: http.MethodPost, URL: spec.URL, Headers: spec.Headers, Service: spec.Service}, secrets)
	if err != nil {
		return nil, err
	}
	model.Header.Del("Accept")
	return func(request *http.Request) (*http.Response, error) {
		request = request.Clone(request.Context())
		request.URL, request.Host = model.URL, model.Host
		maps.Copy(request.Header, model.Header)
		response, err := e.open(request, spec.Service)
		if errors.Is(err, errStaleToken) && rewind(request) {
			response, err = e.open(request, spec.Service)
		}
		if err != nil {
			return nil, describedError{err}
		}
		return response, nil
	}, nil
}

// rewind readies a message to be sent again, unless it calls a tool. That needs another last check first.
func rewind(request *http.Request) bool {
	if request.GetBody == nil {
		return false
	}
	var message struct {
		Method string `json:"method"`
	}
	body, err := request.GetBody()
	if err != nil || json.UnmarshalRead(body, &message) != nil || message.Method == "tools/call" {
		return false
	}
	request.Body, err = request.GetBody()
	return err == nil
}

// open sends a request at most once, and leaves its answer to be read as it comes.
func (e *Executor) open(request *http.Request, service *calls.Service) (*http.Response, error) {
	way, err := e.routeOf(request, service)
	if err != nil {
		return nil, err
	}
	response, err := way.client.OpenOnce(request)
	if err != nil {
		return nil, err
	}
	if err := way.heed(response.StatusCode, response.Header); err != nil {
		response.Body.Close()
		return nil, err
	}
	return response, nil
}

// describedError has our own words for its text.
type describedError struct{ cause error }

func (e describedError) Error() string { return describe(e.cause) }
func (e describedError) Unwrap() error { return e.cause }

func (e *Executor) runMCP(ctx context.Context, call calls.MCP) Result {
	answer, err := e.upstreams.Call(ctx, call)
	switch {
	case errors.Is(err, upstream.ErrNotSent):
		return Result{Outcome: NotSent, Cause: err.Error(), RetryAfter: answer.RetryAfter}
	case errors.Is(err, upstream.ErrChanged):
		return Result{Outcome: TargetChanged, Cause: err.Error()}
	case errors.Is(err, upstream.ErrUnreadable):
		return Result{Outcome: Uncertain, Cause: err.Error()}
	case err != nil:
		return Result{Outcome: Uncertain, Cause: describe(err), Lingering: true}
	}
	result := Result{
		Outcome: Failed, Status: answer.Status, RetryAfter: answer.RetryAfter,
		Output: answer.Output, Rich: answer.Rich, Truncated: answer.Truncated,
	}
	byCode := answer.Error != nil && !statusDecides(answer.Status, *answer.Error)
	switch {
	case byCode && *answer.Error == codeBrowserStepRequired:
		result.Outcome = NotSent
		result.Cause = fmt.Sprintf("the upstream takes no call until a person has finished a step in a browser, "+
			"such as signing in (error %d)", codeBrowserStepRequired)
	case byCode:
		result.Outcome, result.Cause = outcomeOfCode(*answer.Error), fmt.Sprintf("the upstream answered with error %d", *answer.Error)
		result.Lingering = result.Outcome == Uncertain
	case answer.Status != 0:
		result.Cause, result.Lingering = "the upstream answered "+statusLine(answer.Status), slices.Contains(gatewayGaveUp, answer.Status)
		if result.Outcome = outcomeOf(answer.Status); result.Outcome == TargetChanged {
			result.Outcome = Refused // The call had no precondition.
		}
	case answer.NeedsInput:
		result.Cause = "the tool asked for more input, which Twokey does not give"
	case answer.Failed:
		result.Cause = "the tool reported an error"
	default:
		result.Outcome, result.Cause = Succeeded, "the tool answered"
	}
	return result
}

// statusDecides reports whether an HTTP status says more of a call than the JSON-RPC error that came with it.
func statusDecides(status int, code int64) bool {
	if status == http.StatusBadRequest {
		return code == mcp.CodeHeaderMismatch // With any other status, that code could be a tool's own.
	}
	return status == http.StatusTooManyRequests || status >= http.StatusInternalServerError
}

// codeBrowserStepRequired is MCP's URLElicitationRequiredError, which says that the request was not processed.
const codeBrowserStepRequired = -32042

func outcomeOfCode(code int64) Outcome {
	switch code {
	case jsonrpc.CodeParseError, jsonrpc.CodeInvalidRequest, jsonrpc.CodeMethodNotFound:
		return Refused
	case jsonrpc.CodeInvalidParams:
		return Failed // A tool can raise this halfway through its work.
	}
	// Any other is as a 5xx is: the server broke, or a proxy gave up on it.
	return Uncertain
}
