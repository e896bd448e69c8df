package bench

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// officeReference is the shop's id for every refund of the office policy.
const officeReference = "re_officereference"

// shop is every tool of every policy, and does as little as a tool can.
type shop struct {
	*httptest.Server
	// hanging counts the requests that hang, and release ends them.
	hanging atomic.Int64
	release func()

	mu sync.Mutex
	// refunds holds when each order's refunds arrived.
	refunds map[string][]time.Time
}

func newShop() *shop {
	open, release := context.WithCancel(context.Background())
	s := &shop{release: release, refunds: map[string][]time.Time{}}
	routes := http.NewServeMux()
	answer := func(pattern string, body func(*http.Request) string) {
		routes.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			w.Header().Set("ETag", `"1"`)
			fmt.Fprint(w, body(r))
		})
	}
	answer("GET /orders/{id}", func(r *http.Request) string {
		return fmt.Sprintf(`{"id":%q,"status":"delivered","currency":"USD","total":2000,"refunded":0}`, r.PathValue("id"))
	})
	answer("POST /orders/{id}/refunds", func(r *http.Request) string {
		arrived, order := time.Now(), r.PathValue("id")
		s.mu.Lock()
		defer s.mu.Unlock()
		s.refunds[order] = append(s.refunds[order], arrived)
		return fmt.Sprintf(`{"id":"re_%s"}`, order)
	})
	answer("/office/", func(*http.Request) string {
		return fmt.Sprintf(`{"status": "delivered", "refund_id": %q, "note": %q}`, officeReference, strings.Repeat("All is well. ", 20))
	})
	answer("GET /ledgers/{bytes}", func(r *http.Request) string {
		const entry = `{"sku":"desk-1042","price":1250.5,"state":"sent"},`
		size, _ := strconv.Atoi(r.PathValue("bytes"))
		return `{"entries":[` + strings.Repeat(entry, size/len(entry)) + `{}]}`
	})
	routes.HandleFunc("/look", func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) })
	routes.HandleFunc("/gush", func(w http.ResponseWriter, _ *http.Request) {
		for piece := []byte(strings.Repeat("x", 1<<16)); open.Err() == nil; {
			if _, err := w.Write(piece); err != nil {
				return
			}
		}
	})
	routes.HandleFunc("/hang", func(http.ResponseWriter, *http.Request) {
		s.hanging.Add(1)
		<-open.Done()
	})
	upstream := mcp.NewServer(&mcp.Implementation{Name: "shop"}, nil)
	upstream.AddTool(&mcp.Tool{Name: "echo", InputSchema: map[string]any{"type": "object"}},
		func(_ context.Context, request *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: string(request.Params.Arguments)}}}, nil
		})
	routes.Handle("/mcp", mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return upstream }, &mcp.StreamableHTTPOptions{Stateless: true}))
	s.Server = httptest.NewServer(routes)
	return s
}

// refundedAt returns when the order's one refund arrived.
func (s *shop) refundedAt(order string) (time.Time, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if count := len(s.refunds[order]); count != 1 {
		return time.Time{}, fmt.Errorf("order %s got %d refunds", order, count)
	}
	return s.refunds[order][0], nil
}
