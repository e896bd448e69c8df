package upstream

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/twokey/twokey/internal/egress"
	"github.com/twokey/twokey/policy/calls"
)

// connectWait is how long a call waits for an upstream that is starting.
const connectWait = 5 * time.Second

// The errors of a call that certainly did not reach its tool. Their text is fit for an agent.
var (
	ErrNotSent = errors.New("the call was not sent")
	ErrChanged = errors.New("the upstream has changed or withdrawn the tool")
)

// ErrUnreadable is for a call whose answer is not a tool's result.
var ErrUnreadable = errors.New("the upstream's answer is not a tool's result")

// Answer is what an upstream said to a call. With none of Status, Error, Failed and NeedsInput set, it is a success.
type Answer struct {
	// Status is the HTTP status that came in place of a result.
	Status int
	// RetryAfter is the wait that came with the Status or with ErrNotSent, or zero.
	RetryAfter time.Duration
	// Error is the code of a JSON-RPC error, whose message is then the Output.
	Error *int64
	// Failed is true if the tool itself reported an error.
	Failed, NeedsInput bool

	Output    []byte
	Truncated bool
}

// exchange is what the wire saw of one call. The SDK's own account will not do: it rounds large
// numbers, fails on content that it does not know, and gives its own errors JSON-RPC codes.
type exchange struct {
	// begun is set once the client has tried to send the call.
	begun atomic.Bool

	sync.Mutex
	sent bool
	// unsentBy is why an HTTP request was not sent.
	unsentBy   error
	status     int
	retryAfter time.Duration
	response   *jsonrpc.Response
}

type exchangeKey struct{}

// exchangeOf returns one that no one reads for a message that is not a call of a tool.
func exchangeOf(ctx context.Context) (x *exchange, isCall bool) {
	if x, isCall = ctx.Value(exchangeKey{}).(*exchange); !isCall {
		x = &exchange{}
	}
	return x, isCall
}

func (x *exchange) note(change func()) {
	x.Lock()
	defer x.Unlock()
	change()
}

func (l *link) call(ctx context.Context, call calls.MCP) (Answer, error) {
	s, catalogue := l.prepare(ctx)
	if s == nil {
		return l.lastObstacle().notSent(l.name)
	}
	defer s.calls.Done()
	if offer, offered := catalogue.Find(call.Tool); !offered || offer.SchemaDigest() != call.Schema {
		return Answer{}, ErrChanged
	}
	s.working.Add(1)
	defer s.working.Add(-1)
	x := &exchange{}
	_, _ = s.client.CallTool(context.WithValue(ctx, exchangeKey{}, x), &mcp.CallToolParams{Name: call.Tool, Arguments: call.Arguments})

	x.Lock()
	defer x.Unlock()
	switch {
	case !x.sent && x.unsentBy != nil:
		return obstacle{cause: x.unsentBy}.notSent(l.name)
	case !x.sent:
		return Answer{}, fmt.Errorf("%w, since the upstream %s has just gone", ErrNotSent, l.name)
	case x.response != nil:
		answer, err := s.server.answerOf(x.status, x.response)
		answer.RetryAfter = x.retryAfter
		return answer, err
	case x.status != 0:
		return Answer{Status: x.status, RetryAfter: x.retryAfter}, nil
	}
	return Answer{}, cmp.Or(ctx.Err(), io.ErrUnexpectedEOF)
}

// prepare borrows a session that has just listed its tools. Listing is harmless to repeat,
// so a connection that has died unnoticed costs no call. It leaves the call half its time.
func (l *link) prepare(ctx context.Context) (*session, calls.Catalogue) {
	if deadline, bounded := ctx.Deadline(); bounded {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Until(deadline)/2)
		defer cancel()
	}
	patience, cancel := context.WithTimeout(ctx, connectWait)
	defer cancel()
	for s := l.borrow(patience, nil); s != nil; s = l.borrow(patience, s) {
		catalogue, err := l.list(ctx, s)
		if err == nil {
			return s, catalogue
		}
		s.calls.Done()
		if l.lastObstacle().status == http.StatusTooManyRequests {
			break // The connection is sound, and making a new one would only add to the load.
		}
		signal(l.stale)
	}
	return nil, nil
}

func (s Server) answerOf(status int, response *jsonrpc.Response) (Answer, error) {
	answer := Answer{Status: status}
	var output []byte
	if failure, ok := errors.AsType[*jsonrpc.Error](response.Error); ok {
		answer.Error, output = &failure.Code, []byte(failure.Message)
	} else {
		var r result
		if json.Unmarshal(response.Result, &r, lenient) != nil {
			return Answer{}, ErrUnreadable
		}
		if err := r.check(response.Result); err != nil {
			return Answer{}, err
		}
		answer.Failed, answer.NeedsInput, output = r.IsError, r.Type == inputRequired, r.output()
	}
	answer.Output, answer.Truncated = s.start(output, egress.MaxAnswer), len(output) > egress.MaxAnswer
	return answer, nil
}

// lenient keeps a flaw in a tool's output from hiding that the tool has answered.
var lenient = json.JoinOptions(jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))

type result struct {
	Type       string           `json:"resultType"`
	IsError    bool             `json:"isError"`
	Content    []jsontext.Value `json:"content"`
	Structured jsontext.Value   `json:"structuredContent"`
}

// The types of result that are an end of the call. Before protocol 2026-07-28, results had none.
const (
	complete      = "complete"
	inputRequired = "input_required"
)

// check returns ErrUnreadable for a result that does not say how the call ended, such as the promise of a task.
func (r *result) check(text []byte) error {
	switch {
	case r.Type == inputRequired:
	case r.Type != "" && r.Type != complete:
		return fmt.Errorf("%w: its resultType is not one that Twokey knows", ErrUnreadable)
	case len(r.Content) == 0 && !hasResultField(text):
		return fmt.Errorf("%w: it has no content, structuredContent or isError", ErrUnreadable)
	}
	return nil
}

func hasResultField(text []byte) bool {
	var fields map[string]jsontext.Value
	_ = json.Unmarshal(text, &fields, lenient) // It has been read once already.
	if fields["task"] != nil {
		return false // The empty content beside it is no answer.
	}
	return fields["content"] != nil || fields["structuredContent"] != nil || fields["isError"] != nil
}

// output has a line for each piece of content: its text, or else its JSON. With none, it is the structured content.
func (r *result) output() []byte {
	if len(r.Content) == 0 {
		return r.Structured
	}
	lines := make([][]byte, len(r.Content))
	for i, content := range r.Content {
		var piece struct {
			Type string `json:"type"`
			Text string `json:"text"`
		}
		if lines[i] = content; json.Unmarshal(content, &piece, lenient) == nil && piece.Type == "text" {
			lines[i] = []byte(piece.Text)
		}
	}
	return bytes.Join(lines, []byte("\n"))
}
