package e2e

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/client"
	"github.com/twokey/twokey/internal/testenv"
)

// callOverMCP sends one tools/call as a bare HTTP request, and returns the answer.
func (r *rig) callOverMCP(call api.Submission, key string) string {
	r.t.Helper()
	body := fmt.Sprintf(`{"jsonrpc": "2.0", "id": 7, "method": "tools/call", "params": {"name": %q, "arguments": %s}}`, call.Tool, call.Arguments)
	request, err := http.NewRequestWithContext(r.t.Context(), http.MethodPost, r.server.URL+"/mcp", strings.NewReader(body))
	testenv.Must(r.t, err)
	request.Header = http.Header{
		"Authorization": {"Bearer " + r.agentKey}, "Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"},
		"Idempotency-Key": {key},
	}
	response, err := http.DefaultClient.Do(request)
	testenv.Must(r.t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	testenv.Must(r.t, err)
	return string(answer)
}

func TestAnMCPCallWhoseAnswerWasLostIsPaidOnce(t *testing.T) {
	t.Parallel()
	r := embedded(t)
	r.Env = append(r.Env, "TWOKEY_MCP_WAIT=2s")
	call := refund("refund_order", r.start().newOrder(), 20)
	// Twokey sends the result, and cannot know that a proxy then turns it into a 502.
	testenv.Eventually(t, "the refund is answered", func() bool { return strings.Contains(r.callOverMCP(call, ""), `"status":"succeeded"`) })
	var again string
	testenv.Eventually(t, "the repeat is answered", func() bool {
		again = r.callOverMCP(call, "")
		return !strings.Contains(again, `"status":"submitted"`)
	})
	testenv.Contains(t, again, "likely_duplicate", "is succeeded", "reference for it is "+r.shop.Ledger()[0].ID, "Review link")
	r.paid(2000)

	for range 2 {
		testenv.Eventually(t, "a second refund is answered", func() bool { return strings.Contains(r.callOverMCP(call, "meant"), `"status":"succeeded"`) })
	}
	r.paid(2000, 2000)
}

func TestARetryAfterARestoreReachesTheShopWithTheSameKey(t *testing.T) {
	t.Parallel()
	r := embedded(t).start()
	call := refund("refund_order", r.newOrder(), 20)
	r.twokey("backup", "copy.db")
	first, err := r.agent.Do(t.Context(), call, client.Options{IdempotencyKey: "t1"})
	testenv.Must(t, err)
	testenv.Must(t, r.server.Stop())

	r.putFile("restored/secret", r.readFile("twokey-data/secret"))
	r.Env = append(r.Env, "TWOKEY_DATA_DIR=restored")
	r.twokey("restore", "copy.db")
	r.twokey("resume", "--yes")
	retry, err := client.New(r.startServer().URL, r.agentKey).Do(t.Context(), call, client.Options{IdempotencyKey: "t1"})
	testenv.Must(t, err)
	testenv.NotEqual(t, retry.ID, first.ID)
	testenv.Equal(t, []string{retry.IdempotencyKey, retry.Reference}, []string{first.IdempotencyKey, first.Reference})
	r.paid(2000)
}
