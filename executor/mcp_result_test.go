package executor_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/twokey/twokey/executor"
	"github.com/twokey/twokey/internal/egress"
	"github.com/twokey/twokey/internal/mcpresult"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/policy/calls"
)

func TestAnAnswerOf18MBIsASuccessThatIsCutShort(t *testing.T) {
	eachTransport(t, func(t *testing.T, b *bench) {
		result := b.do("deluge")
		testenv.Equal(t, fmt.Sprint(result.Outcome, result.Truncated, len(result.Output)), fmt.Sprint(executor.Succeeded, true, egress.MaxAnswer))
		testenv.Equal(t, b.do("nothing").Outcome, executor.Succeeded)
	})
}

func TestAnAnswerPastTheLimitOfAMessageSaysSo(t *testing.T) {
	t.Parallel()
	b := overHTTP(t, mcp.StreamableHTTPOptions{Stateless: true})
	b.intercept.Store(reply(http.StatusOK, `"result":{"content":[{"type":"text","text":"`+strings.Repeat("x", 64<<20)+`"}]}`))
	result := b.do("nothing")
	testenv.Equal(t, result.Outcome, executor.Uncertain)
	testenv.Contains(t, result.Cause, "more than 64 MiB")
}

func TestAResultIsKeptAsItWasSentButForSecretsAndWhatDoesNotFit(t *testing.T) {
	t.Parallel()
	b := overHTTP(t, mcp.StreamableHTTPOptions{Stateless: true})
	blob := func(text string) string {
		return `{"content":[{"type":"resource","resource":{"uri":"a:b","blob":"` + base64.StdEncoding.EncodeToString([]byte(text)) + `"}}]}`
	}
	const whole = `{"content":[{"type":"text","text":"one","annotations":{"priority":1}},{"type":"audio","data":"AAAA","mimeType":"audio/wav",` +
		`"_meta":{"n":9007199254740993}},{"type":"resource_link","uri":"a:b","name":"b"}],"structuredContent":{"id":9007199254740993}}`
	large := strings.Repeat("A", egress.MaxAnswer)
	for _, c := range []struct {
		sent, kept string
		truncated  bool
	}{
		{sent: whole, kept: whole},
		{sent: blob("key=" + upstreamToken), kept: blob("key=${TOKEN}")},
		{
			sent: `{"content":[],"structuredContent":{"` + upstreamToken + `":"{\"a\":\"the-upstream\\u0027s-token\"}"}}`,
			kept: `{"content":[],"structuredContent":{"${TOKEN}":"{\"a\":\"${TOKEN}\"}"}}`,
		},
		{sent: `{"structuredContent":{"a":1,"a":"\ud800"}}`, kept: "{\"content\":[],\"structuredContent\":{\"a\":\"\uFFFD\"}}"},
		{sent: `{"content":[{"type":"text","text":"done"}],"structuredContent":null}`, kept: "done"},
		// A client would refuse the whole result for one of these.
		{sent: `{"content":[{"type":"video"}]}`, kept: `{"type":"video"}`},
		{sent: `{"content":[{"type":"image","data":"data:,","mimeType":"a"}]}`, kept: `{"type":"image","data":"data:,","mimeType":"a"}`},
		{sent: `{"content":[{"type":"text","text":"done"}],"structuredContent":{"a":"` + large + `"}}`, kept: "done", truncated: true},
		{
			sent:      `{"content":[{"type":"image","mimeType":"a","data":"` + large + `"},{"type":"text","text":"done"}]}`,
			kept:      `{"content":[{"type":"text","text":"[Left out: image content of 1048617 bytes.]"},{"type":"text","text":"done"}]}`,
			truncated: true,
		},
	} {
		b.intercept.Store(reply(http.StatusOK, `"result":`+c.sent))
		result := b.do("nothing")
		testenv.Equal(t, fmt.Sprint(result.Outcome, result.Truncated, string(result.Output)), fmt.Sprint(executor.Succeeded, c.truncated, c.kept))
		testenv.Equal(t, result.Rich, strings.HasPrefix(c.kept, `{"content"`))
		if result.Rich {
			testenv.Equal(t, string(mcpresult.Parse(result.Output).JSON()), c.kept)
		}
	}
}

func TestAnEventThatIsNoMessageIsPassedOver(t *testing.T) {
	t.Parallel()
	b := overHTTP(t, mcp.StreamableHTTPOptions{Stateless: true})
	b.intercept.Store(new(withHeader("Content-Type", "text/event-stream", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, "data: ping\r\n\r\n")
		b.handler.Load().ServeHTTP(w, r)
	})))
	testenv.Equal(t, string(b.do("nothing").Output), "done")
}

func TestAnArgumentThatTheUpstreamWantsInAHeaderIsSentThere(t *testing.T) {
	t.Parallel()
	b := overHTTP(t, mcp.StreamableHTTPOptions{Stateless: true})
	testenv.Must(t, os.WriteFile(b.ledger+".changed", nil, 0o600))
	b.do("nothing")
	b.intercept.Store(new(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		(*reply(http.StatusOK, `"result":{"content":[{"type":"text","text":"`+r.Header.Get("Mcp-Param-Do")+`"}]}`))(w, r)
	})))
	result := b.Run(t.Context(), calls.Call{TimeoutMillis: testenv.Patience.Milliseconds(), MCP: &calls.MCP{
		Upstream: "up", Config: b.upstream.Config, Tool: "act", Schema: b.state().Catalogue[0].SchemaDigest(), Arguments: []byte(`{"do":"it"}`),
	}}, "key")
	testenv.Equal(t, string(result.Output), "it")
}
