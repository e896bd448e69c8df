package upstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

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

	// Output is a text or, if Rich, the JSON of an mcpresult.Result that is more than one.
	Output          []byte
	Rich, Truncated bool
}

// exchange is what the wire saw of one call or listing. The SDK's own account will not do: it rounds large
// numbers, fails on whatever it does not expect, and gives its own errors JSON-RPC codes.
type exchange struct {
	// standIn returns what the SDK is shown in the place of a result.
	standIn func(result []byte) []byte
	// begun is set once the client has tried to send the call.
	begun atomic.Bool

	sync.Mutex
	sent bool
	// unsentBy is why an HTTP request was not sent.
	unsentBy   error
	status     int
	retryAfter time.Duration
	response   *jsonrpc.Response
	tooLarge   bool
}

type exchangeKey struct{}

// exchangeOf returns one that no one reads for a message that is neither a call nor a listing.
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

// receive keeps the response, and returns the message that the SDK is to read.
func (x *exchange) receive(response *jsonrpc.Response) []byte {
	x.note(func() { x.response = response })
	shown := *response
	if shown.Error == nil {
		shown.Result = x.standIn(response.Result)
	}
	message, _ := jsonrpc.EncodeMessage(&shown) // It was read from JSON.
	return message
}

// sieve is a stream that next makes, a part at a time, from what a server sends.
type sieve struct {
	io.Closer
	next   func() ([]byte, error)
	unread []byte
	err    error
}

func (s *sieve) Read(p []byte) (int, error) {
	for len(s.unread) == 0 {
		if s.err != nil {
			return 0, s.err
		}
		s.unread, s.err = s.next()
	}
	n := copy(p, s.unread)
	s.unread = s.unread[n:]
	return n, nil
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
	x := &exchange{standIn: func([]byte) []byte { return []byte(`{"content":[]}`) }}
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
	case x.tooLarge:
		return Answer{}, fmt.Errorf("%w: %w", ErrUnreadable, errTooLarge)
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
