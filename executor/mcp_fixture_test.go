package executor_test

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/twokey/twokey/executor"
	"github.com/twokey/twokey/executor/upstream"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/mcpresult"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/policy"
	"github.com/twokey/twokey/policy/calls"
)

const upstreamToken = "the-upstream's-token"

const changedSchema = `{"type":"object","title":"new","properties":{"do":{"type":"string","x-mcp-header":"Do"}}}`

// shortTimeout is for a call that cannot be sent, however long it waits.
const shortTimeout = 200 * time.Millisecond

// TestMain lets the test binary stand in for a stdio upstream, and for a process of that upstream's own.
func TestMain(m *testing.M) {
	switch os.Args[len(os.Args)-1] {
	case "as-upstream":
		fmt.Fprintln(os.Stderr, "starting with", os.Getenv("TOKEN"))
		server := newToolServer(os.Getenv("LEDGER"), func() { os.Exit(3) })
		if os.Getenv("NEWEST_ONLY") != "" {
			server.AddReceivingMiddleware(refuseInitialize)
		}
		_ = server.Run(context.Background(), &mcp.StdioTransport{})
	case "as-idler":
		time.Sleep(testenv.Patience * 2)
	default:
		trustTestServers()
		m.Run()
	}
}

func refuseInitialize(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, request mcp.Request) (mcp.Result, error) {
		if method == "initialize" {
			return nil, &jsonrpc.Error{Code: jsonrpc.CodeMethodNotFound, Message: "no such method"}
		}
		return next(ctx, method, request)
	}
}

// changeList lets clients keep the list of tools for an hour, and changes it once a test says so.
func changeList(ledger string) mcp.Middleware {
	return func(next mcp.MethodHandler) mcp.MethodHandler {
		return func(ctx context.Context, method string, request mcp.Request) (mcp.Result, error) {
			result, err := next(ctx, method, request)
			if list, ok := result.(*mcp.ListToolsResult); ok && err == nil {
				list.TTLMs = int(time.Hour.Milliseconds())
				// This change comes with no notice.
				if exists(ledger + ".changed") {
					list.Tools = []*mcp.Tool{{Name: "act", InputSchema: jsontext.Value(changedSchema)}}
				}
			}
			return result, err
		}
	}
}

// newToolServer has one tool, whose argument `do` says how it behaves. It writes each call's arguments to the ledger first.
func newToolServer(ledger string, crash func()) *mcp.Server {
	server := mcp.NewServer(&mcp.Implementation{Name: "test", Version: "1"}, nil)
	server.AddReceivingMiddleware(changeList(ledger))
	tool := &mcp.Tool{Name: "act", Description: "Uses " + upstreamToken, InputSchema: jsontext.Value(`{"type":"object"}`)}
	server.AddTool(tool, func(ctx context.Context, request *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		var arguments struct {
			Do   string `json:"do"`
			Code int64  `json:"code"`
		}
		file, err := os.OpenFile(ledger, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
		if err != nil {
			return nil, err
		}
		fmt.Fprintf(file, "%s\n", request.Params.Arguments)
		_, _ = file.Close(), json.Unmarshal(request.Params.Arguments, &arguments)

		result, text := &mcp.CallToolResult{}, "done"
		switch arguments.Do {
		case "leak":
			text = "I hold " + upstreamToken
		case "flood":
			text = strings.Repeat("x", 2<<20)
			fmt.Fprint(os.Stderr, strings.Repeat(os.Getenv("TOKEN"), 1000), strings.Repeat("\nnoise", 1000))
		case "deluge":
			text = strings.Repeat("x", 18<<20)
		case "fail":
			result.IsError, text = true, "out of stock"
		case "error":
			return nil, &jsonrpc.Error{Code: arguments.Code, Message: "no, " + upstreamToken}
		case "structure":
			return &mcp.CallToolResult{StructuredContent: jsontext.Value(`{"id":9007199254740993}`)}, nil
		case "picture":
			result.Content = []mcp.Content{&mcp.ImageContent{MIMEType: "image/png", Data: []byte("png")}}
		case "ask":
			return &mcp.CallToolResult{InputRequests: mcp.InputRequestMap{}, RequestState: "again"}, nil
		case "capabilities":
			offered := request.ClientCapabilities()
			text = fmt.Sprint(offered.RootsV2, offered.Sampling, offered.Elicitation) //nolint:staticcheck // Deprecated, and yet offered by default.
		case "environment":
			text = strings.Join(os.Environ(), " ")
		case "grow":
			server.AddTool(&mcp.Tool{Name: "late", InputSchema: tool.InputSchema}, nil)
		case "spawn":
			idler := exec.CommandContext(context.Background(), os.Args[0], "as-idler")
			err = idler.Start()
			text = fmt.Sprint(os.Getpid(), idler.Process.Pid)
		case "crash":
			crash()
		case "hang":
			// Not every transport tells a server that its client has given up.
			for ctx.Err() == nil && !exists(ledger+".released") {
				time.Sleep(10 * time.Millisecond)
			}
		}
		result.Content = append(result.Content, &mcp.TextContent{Text: text})
		return result, err
	})
	return server
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// bench is an executor with one upstream.
type bench struct {
	*executor.Executor
	t           *testing.T
	upstream    calls.Upstream
	ledger, log string
	// intercept, if set, answers the HTTP requests that carry a call.
	intercept atomic.Pointer[http.HandlerFunc]
	// gate, if set, answers every HTTP request.
	gate atomic.Pointer[http.HandlerFunc]
	// handler can be replaced, as by a restart.
	handler atomic.Pointer[mcp.StreamableHTTPHandler]
	restart func()
}

var transports = map[string]func(*testing.T) *bench{
	"stdio":     overStdio,
	"sessions":  func(t *testing.T) *bench { return overHTTP(t, mcp.StreamableHTTPOptions{}) },
	"stateless": func(t *testing.T) *bench { return overHTTP(t, mcp.StreamableHTTPOptions{Stateless: true}) },
	"json": func(t *testing.T) *bench {
		return overHTTP(t, mcp.StreamableHTTPOptions{Stateless: true, JSONResponse: true})
	},
}

func eachTransport(t *testing.T, test func(t *testing.T, b *bench)) {
	t.Helper()
	t.Parallel()
	for name, start := range transports {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, start(t))
		})
	}
}

func newBench(t *testing.T) *bench {
	return &bench{t: t, ledger: filepath.Join(t.TempDir(), "ledger"), log: filepath.Join(t.TempDir(), "log")}
}

func overStdio(t *testing.T) *bench {
	b := newBench(t)
	return b.keep(fmt.Sprintf(`{command: [%q, as-upstream], env: {LEDGER: %q, TOKEN: "${TOKEN}"}}`, os.Args[0], b.ledger)).listed()
}

// overNewestStdio has a server that knows only protocol 2026-07-28.
func overNewestStdio(t *testing.T) *bench {
	b := newBench(t)
	return b.keep(fmt.Sprintf(`{command: [%q, as-upstream], env: {LEDGER: %q, NEWEST_ONLY: "1"}}`, os.Args[0], b.ledger)).listed()
}

func overHTTP(t *testing.T, options mcp.StreamableHTTPOptions) *bench {
	b := newBench(t)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(strings.NewReader(string(body)))
		switch gate, intercept := b.gate.Load(), b.intercept.Load(); {
		case gate != nil:
			(*gate)(w, r)
		case r.Header.Get("Authorization") != "Bearer "+upstreamToken:
			w.WriteHeader(http.StatusUnauthorized)
		case intercept != nil && strings.Contains(string(body), `"tools/call"`):
			(*intercept)(w, r)
		default:
			b.handler.Load().ServeHTTP(w, r)
		}
	}))
	b.restart = func() {
		tools := newToolServer(b.ledger, server.CloseClientConnections)
		b.handler.Store(mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return tools }, &options))
	}
	b.restart()
	server.Start()
	t.Cleanup(server.Close)
	return b.keep(`{url: "` + server.URL + `", headers: {Authorization: "Bearer ${TOKEN}"}}`).listed()
}

func (b *bench) keep(entry string, tools ...string) *bench {
	loaded, err := policy.Load([]byte("version: 1\nupstreams: {up: " + entry + "}\ntools: {" + strings.Join(tools, ", ") + "}"))
	testenv.Must(b.t, err)
	log, err := os.Create(b.log)
	testenv.Must(b.t, err)
	b.Executor = executor.New(executor.Config{
		Secret: func(name string) (string, bool) { return map[string]string{"TOKEN": upstreamToken}[name], true },
		Log:    slog.New(slog.NewTextHandler(log, nil)),
	})
	b.t.Cleanup(func() {
		b.Close()
		testenv.Must(b.t, log.Close())
		testenv.Lacks(b.t, b.logged(), upstreamToken[:8])
	})
	b.upstream = loaded.Upstreams()[0]
	b.Upstreams().RefreshInterval = time.Hour // So every listing has a cause that the test gave it.
	b.Upstreams().Keep(loaded.Upstreams())
	return b
}

func (b *bench) state() upstream.State { return b.Upstreams().State(b.upstream) }

func (b *bench) listed() *bench {
	testenv.Eventually(b.t, "the upstream has listed its tools", func() bool { return b.state().Listing != 0 })
	return b
}

func (b *bench) callWithin(timeout time.Duration, arguments string) executor.Result {
	return b.call(b.t.Context(), timeout, arguments)
}

func (b *bench) call(ctx context.Context, timeout time.Duration, arguments string) executor.Result {
	return b.Run(ctx, calls.Call{TimeoutMillis: timeout.Milliseconds(), MCP: &calls.MCP{
		Upstream: "up", Config: b.upstream.Config, Tool: "act", Schema: canon.DigestBytes([]byte(`{"type":"object"}`)), Arguments: jsontext.Value(arguments),
	}}, "key")
}

func (b *bench) do(what string) executor.Result {
	return b.callWithin(testenv.Patience, `{"do":`+strconv.Quote(what)+`}`)
}

// textOf returns a result's output as the API shows it.
func textOf(result executor.Result) string {
	if result.Rich {
		return string(mcpresult.Parse(result.Output).Text())
	}
	return string(result.Output)
}

// calls lists the arguments of each call that reached the tool.
func (b *bench) calls() []string {
	text, _ := os.ReadFile(b.ledger)
	return strings.Fields(string(text))
}

func (b *bench) logged() string {
	text, err := os.ReadFile(b.log)
	testenv.Must(b.t, err)
	return string(text)
}
