package upstream

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/twokey/twokey/internal/egress"
)

// sendError is a request that got no response.
type sendError struct{ error }

// dialHTTP sends nothing yet. The SDK resumes a broken stream with a GET, which repeats no call;
// it would POST one again only to follow a redirect or after OAuth, and it is given neither.
func dialHTTP(server Server) (mcp.Connection, error) {
	transport := &mcp.StreamableClientTransport{
		Endpoint:     "http://upstream.invalid", // The SDK quotes this in errors. Only Send knows the real one.
		MaxEventSize: maxMessage,
		HTTPClient: &http.Client{
			Transport:     sender(server.Send),
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
	}
	return transport.Connect(context.Background())
}

type sender func(*http.Request) (*http.Response, error)

func (send sender) RoundTrip(request *http.Request) (*http.Response, error) {
	x, isCall := exchangeOf(request.Context())
	response, err := send(request)
	x.note(func() {
		if x.sent {
			return // This request resumes or cancels the call.
		}
		if errors.Is(err, egress.ErrNotSent) {
			x.unsentBy = err
			return
		}
		x.sent = true
		if err == nil && response.StatusCode/100 != 2 {
			x.status, x.retryAfter = response.StatusCode, egress.RetryAfter(response.Header)
		}
	})
	if err != nil {
		return nil, sendError{err}
	}
	isStream := strings.HasPrefix(strings.ToLower(response.Header.Get("Content-Type")), "text/event-stream")
	if isCall || !isStream {
		response.Body = http.MaxBytesReader(nil, response.Body, maxMessage)
	}
	if isCall {
		response.Body = x.tap(response.Body, isStream)
	}
	return response, nil
}

// tap finds the response in a body as the SDK reads it, and so before the SDK returns.
func (x *exchange) tap(body io.ReadCloser, isStream bool) io.ReadCloser {
	buffered := bufio.NewReader(body)
	return &sieve{Closer: body, next: func() (part []byte, err error) {
		if isStream {
			part, err = x.nextEvent(buffered)
		} else if part, err = io.ReadAll(buffered); err == nil {
			part, _ = x.sift(part)
			err = io.EOF
		}
		if _, over := errors.AsType[*http.MaxBytesError](err); over {
			x.note(func() { x.tooLarge = true })
			return nil, errTooLarge
		}
		return part, err
	}}
}

// nextEvent returns one event of a stream, without its data if that is no message.
func (x *exchange) nextEvent(stream *bufio.Reader) (event []byte, err error) {
	var data []byte
	for err == nil {
		var line []byte
		line, err = stream.ReadBytes('\n')
		if line = bytes.TrimSpace(line); len(line) == 0 {
			break
		}
		if more, isData := bytes.CutPrefix(line, []byte("data:")); isData {
			data = append(data, more...)
		} else {
			event = append(append(event, line...), '\n')
		}
	}
	if message, isMessage := x.sift(data); isMessage {
		return slices.Concat(event, []byte("data:"), message, []byte("\n\n")), err
	}
	if err != nil {
		return nil, err // With its id, the SDK would resume after an event that it never had.
	}
	return append(event, '\n'), nil
}

// sift returns what the SDK is to read in the place of a text, and whether that is a message.
func (x *exchange) sift(text []byte) (_ []byte, isMessage bool) {
	message, err := jsonrpc.DecodeMessage(text)
	if response, ok := message.(*jsonrpc.Response); ok {
		return x.receive(response), true
	}
	return text, err == nil
}

// obstacle is why an HTTP upstream did not take the last message that it was sent. The SDK's errors do not say.
type obstacle struct {
	// cause is set if there was no connection, and status if the upstream said that it was busy.
	cause   error
	status  int
	retryAt time.Time
}

// notSent is the end of a call that the obstacle kept from an upstream.
func (o obstacle) notSent(upstream string) (Answer, error) {
	trouble := "is not answering"
	switch {
	case o.cause != nil:
		trouble += ": " + o.cause.Error()
	case o.status != 0:
		trouble = fmt.Sprintf("answered %d %s", o.status, http.StatusText(o.status))
	}
	return Answer{RetryAfter: max(time.Until(o.retryAt), 0)}, fmt.Errorf("%w, since the upstream %s %s", ErrNotSent, upstream, trouble)
}

// notingObstacles returns a Send that keeps the link's obstacle up to date.
func (l *link) notingObstacles(send sender) sender {
	return func(request *http.Request) (*http.Response, error) {
		response, err := send(request)
		if request.Method != http.MethodPost || request.Context().Err() != nil {
			return response, err
		}
		var met obstacle
		switch {
		case errors.Is(err, egress.ErrNotSent):
			met.cause = err
		case err != nil:
		case response.StatusCode == http.StatusTooManyRequests, response.StatusCode == http.StatusServiceUnavailable:
			met.status, met.retryAt = response.StatusCode, time.Now().Add(egress.RetryAfter(response.Header))
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		l.obstacle = met
		return response, err
	}
}

func (l *link) lastObstacle() obstacle {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.obstacle
}
