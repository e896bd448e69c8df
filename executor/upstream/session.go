package upstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// startTimeout leaves a command such as npx the time to fetch its server.
const startTimeout = time.Minute

// Limits on what an upstream can make us hold.
const (
	maxMessage     = 64 << 20
	maxCatalogue   = 4 << 20
	maxTools       = 1000
	maxDescription = 8 << 10
	maxFault       = 300
)

var errTooLarge = fmt.Errorf("it sent a message of more than %d MiB", maxMessage>>20)

// lastWithInitialize is the last version of MCP in which a client's first request is `initialize`.
const lastWithInitialize = "2025-11-25"

// session is one connection to an upstream.
type session struct {
	server Server
	wire   mcp.Connection
	client *mcp.ClientSession
	// life lasts until the wire is cut.
	life    context.Context
	endLife context.CancelFunc
	// ended is closed when the connection has broken, and endedBy then says how.
	ended   chan struct{}
	endedBy error
	// calls counts those that have borrowed the session, and working those that have been sent.
	calls   sync.WaitGroup
	working atomic.Int64
}

// connect begins a session. A program is first spoken to as the TypeScript client does, with `initialize`, since many
// exit or fall silent on any request before that. One that will not have it is started again, and offered the newest protocol.
func connect(ctx context.Context, server Server, log *slog.Logger, onChange func()) (*session, error) {
	try := func(version string) (*session, error) {
		s, err := dial(server, log)
		if err != nil {
			return nil, err
		}
		if err := s.begin(ctx, version, onChange); err != nil {
			return nil, s.end(err)
		}
		return s, nil
	}
	if server.Send == nil {
		s, err := try(lastWithInitialize)
		if err == nil || ctx.Err() != nil || errors.Is(err, context.DeadlineExceeded) {
			return s, err
		}
	}
	return try("")
}

func dial(server Server, log *slog.Logger) (s *session, err error) {
	s = &session{server: server, ended: make(chan struct{})}
	s.life, s.endLife = context.WithCancel(context.Background())
	if server.Send != nil {
		s.wire, err = dialHTTP(server)
	} else {
		s.wire, err = dialCommand(server, log)
	}
	return s, err
}

// Connect makes the session a transport. Holding the wire ourselves lets us cut it, whatever the client is waiting for.
func (s *session) Connect(context.Context) (mcp.Connection, error) { return s.wire, nil }

func (s *session) begin(ctx context.Context, version string, onChange func()) (err error) {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, func() { _ = s.cut() })()

	client := mcp.NewClient(&mcp.Implementation{Name: "twokey", Version: "1"}, &mcp.ClientOptions{
		Capabilities: &mcp.ClientCapabilities{}, // The default offers roots.
		// Or the client sends a call again whenever its answer asks for input.
		MultiRoundTrip:         &mcp.MultiRoundTripOptions{Disabled: true},
		ToolListChangedHandler: func(context.Context, *mcp.ToolListChangedRequest) { onChange() },
	})
	client.AddSendingMiddleware(neverRepeat, s.endListening)
	if s.client, err = client.Connect(ctx, s, &mcp.ClientSessionOptions{ProtocolVersion: version}); err != nil {
		return cmp.Or(ctx.Err(), err)
	}
	go func() {
		s.endedBy = cmp.Or(s.client.Wait(), errors.New("it closed the connection"))
		close(s.ended)
	}()
	return nil
}

// neverRepeat keeps the client from listing the tools and sending a call again when its headers are refused.
func neverRepeat(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, request mcp.Request) (mcp.Result, error) {
		if x, isCall := exchangeOf(ctx); isCall && strings.HasPrefix(method, "tools/") && x.begun.Swap(true) {
			return nil, errors.New("a call is sent only once")
		}
		return next(ctx, method, request)
	}
}

// endListening is for the one request that the client makes with no deadline, and that closing the wire leaves waiting.
func (s *session) endListening(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, request mcp.Request) (mcp.Result, error) {
		if method == "subscriptions/listen" {
			ctx = s.life
		}
		return next(ctx, method, request)
	}
}

func (s *session) cut() error {
	defer s.endLife()
	return s.wire.Close()
}

// end closes the session. It returns the cause, with how the process ended if that failed.
func (s *session) end(cause error) error {
	err := s.cut()
	if s.client != nil {
		_ = s.client.Close() // The wire has said what there is to say.
	}
	if exit, ok := errors.AsType[exitError](err); ok {
		return fmt.Errorf("%w (%w)", exit, cause)
	}
	return cause
}

// start returns the start of what the server said, without its secrets.
func (s Server) start(text []byte, most int) []byte {
	return s.Redact(text[:min(len(text), most)], len(text) > most)
}

func (s Server) clean(text string, most int) string {
	return strings.ToValidUTF8(string(s.start([]byte(text), most)), "")
}

func (s Server) explain(err error) string {
	if failure, ok := errors.AsType[sendError](err); ok {
		return failure.Error()
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return "it did not answer in time"
	}
	return strings.Join(strings.Fields(s.clean(err.Error(), maxFault)), " ")
}
