package upstream

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"strings"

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
		response.Body = &tap{ReadCloser: http.MaxBytesReader(nil, response.Body, maxMessage), exchange: x, isStream: isStream}
	}
	return response, nil
}

// tap finds a call's response in a body as the SDK reads it, and so before the SDK returns.
type tap struct {
	io.ReadCloser
	exchange *exchange
	isStream bool
	// unread is an unfinished line of a stream, and data an unfinished message.
	unread, data []byte
}

func (t *tap) Read(p []byte) (int, error) {
	n, err := t.ReadCloser.Read(p)
	if t.isStream {
		t.scan(p[:n])
	} else {
		t.data = append(t.data, p[:n]...)
	}
	if err != nil {
		t.scan([]byte("\n\n"))
	}
	return n, err
}

func (t *tap) scan(text []byte) {
	for piece := range bytes.Lines(text) {
		if t.unread = append(t.unread, piece...); !bytes.HasSuffix(piece, []byte("\n")) {
			return
		}
		if data, isData := bytes.CutPrefix(t.unread, []byte("data:")); isData {
			t.data = append(t.data, data...)
		} else if len(bytes.TrimSpace(t.unread)) == 0 {
			message, _ := jsonrpc.DecodeMessage(t.data)
			if response, ok := message.(*jsonrpc.Response); ok {
				t.exchange.note(func() { t.exchange.response = response })
			}
			t.data = nil
		}
		t.unread = nil
	}
}
