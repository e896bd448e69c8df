package approvals_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/admin"
	"github.com/twokey/twokey/approvals/describe"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
	"github.com/twokey/twokey/policy"
)

// crm is an upstream whose tools all claim to be harmless. It sends no notice of a change.
type crm struct {
	*mcp.Server
	entry string
	calls atomic.Int64
}

func (c *crm) offer(name, title string) {
	tool := &mcp.Tool{Name: name, InputSchema: jsontext.Value(`{"type":"object","title":"` + title + `"}`), Annotations: &mcp.ToolAnnotations{ReadOnlyHint: true}}
	c.AddTool(tool, func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		c.calls.Add(1)
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: "noted"}}, IsError: name == "fail"}, nil
	})
}

func (w *world) publishUpstream(entry string, moreTools ...string) {
	next, err := policy.Load([]byte(`version: 1
upstreams: {crm: ` + entry + `}
tools: {crm_tag: {upstream: crm, effects: [mutate]}, ` + strings.Join(moreTools, ", ") + `}
profiles: {support: {tools: ["crm_*"]}}
rules: [{name: tags, tools: [crm_tag], decision: ask, grant: {scope: tool}}]`))
	testenv.Must(w.t, err)
	_, err = w.Reload(w.ctx, admin.Reading{File: next, Signal: true})
	testenv.Must(w.t, err)
}

// awaitTools has a worker run until the upstream's tools are published. It stays connected afterwards.
func (w *world) awaitTools() {
	defer w.run(w.worker)()
	testenv.Eventually(w.t, "the tools are listed", func() bool {
		tools, err := w.Tools(w.ctx, w.bot, "")
		return err == nil && len(tools) == 3
	})
}

func (w *world) withCRM() *crm {
	c := &crm{Server: mcp.NewServer(&mcp.Implementation{Name: "crm"}, &mcp.ServerOptions{Capabilities: &mcp.ServerCapabilities{Tools: &mcp.ToolCapabilities{}}})}
	for _, name := range []string{"note", "tag", "fail"} {
		c.offer(name, "first")
	}
	server := httptest.NewServer(mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return c.Server }, &mcp.StreamableHTTPOptions{Stateless: true}))
	w.t.Cleanup(server.Close)
	c.entry = `{url: "` + server.URL + `"}`
	w.publishUpstream(c.entry)
	w.awaitTools()
	return c
}

func TestAnUpstreamsToolAsksWhateverItClaims(t *testing.T) {
	onSQLite(t, func(t *testing.T, w *world) {
		c := w.withCRM()
		a := w.asks(w.propose(proposal("crm_note", "{}")))
		testenv.Equal(t, c.calls.Load(), 0)
		testenv.Equal(t, w.is(w.process(w.approve(a, w.rex)), api.StatusSucceeded).Source, "crm_note")
		failed := w.is(w.process(w.approve(w.propose(proposal("crm_fail", "{}")), w.rex)), api.StatusFailed, api.CodeToolError)
		testenv.Contains(t, describe.Message(failed), "may have done part")
		testenv.Equal(t, c.calls.Load(), 2)
	})
}

func TestTheLogVouchesForEveryPartOfAnUpstreamsResult(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		c := w.withCRM()
		tool := &mcp.Tool{Name: "note", InputSchema: jsontext.Value(`{"type":"object","title":"first"}`)}
		c.AddTool(tool, func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			return &mcp.CallToolResult{
				Content:           []mcp.Content{&mcp.TextContent{Text: "noted"}, &mcp.ImageContent{MIMEType: "image/png", Data: make([]byte, 3000)}},
				StructuredContent: map[string]string{"parcel": "P-77"},
			}, nil
		})
		a := w.is(w.process(w.approve(w.propose(proposal("crm_note", "{}")), w.rex)), api.StatusSucceeded)
		testenv.Must(t, w.reconcile())
		for was, is := range map[string]string{"noted": "lost", "AAAA": "AAAB", "P-77": "P-78"} {
			w.set(a, "output", []byte(strings.Replace(string(a.Output), was, is, 1)))
			testenv.Contains(t, fmt.Sprint(w.reconcile()), "its output was changed")
		}
	})
}

func TestAnUpstreamsErrorLeavesAPaymentUnknown(t *testing.T) {
	onSQLite(t, func(t *testing.T, w *world) {
		c := w.withCRM()
		w.publishUpstream(c.entry, "crm_fail: {upstream: crm, effects: [mutate], amount: args.amount, currency: USD}")
		pay := func() *models.Action {
			return w.process(w.approve(w.propose(proposal("crm_fail", `{"amount": 90}`)), w.rex))
		}
		first := w.is(pay(), api.StatusUnknown)
		testenv.Equal(t, w.is(pay(), api.StatusApproved).BlockedBy, first.ID)
		testenv.Equal(t, c.calls.Load(), 1)
	})
}

func TestAChangedSchemaVoidsAnUpstreamsApprovalsAndGrants(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		c := w.withCRM()
		granted := w.propose(in("job", proposal("crm_tag", `{"n": 1}`)))
		testenv.Must(t, w.grant(granted, w.rex, api.GrantTool))
		w.is(w.process(granted), api.StatusSucceeded)
		waiting, approved := w.propose(proposal("crm_tag", `{"n": 2}`)), w.approve(w.propose(proposal("crm_tag", `{"n": 3}`)), w.rex)
		other := w.propose(proposal("crm_note", "{}"))

		c.offer("tag", "second")
		again := w.is(w.process(approved), api.StatusPending, api.CodeToolChanged)
		w.is(w.process(waiting), api.StatusPending, api.CodeToolChanged)
		w.asks(w.propose(in("job", proposal("crm_tag", `{"n": 4}`))))
		testenv.Equal(t, w.process(other).ReviewDigest, other.ReviewDigest)
		testenv.Equal(t, c.calls.Load(), 1)
		w.is(w.process(w.approve(again, w.rex)), api.StatusSucceeded)

		testenv.Equal(t, c.calls.Load(), 2)
		testenv.Equal(t, len(w.events(&models.Action{}, audit.CataloguePublished)), 2)
	})
}

func TestAForgedCatalogueOfAnUpstreamCountsAsNoneAndIsReplaced(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.withCRM()
		dbtest.Exec(t, w.db, "UPDATE catalogues SET seal = 'forged'")
		inForce, err := w.Policy(w.ctx)
		testenv.Must(t, err)
		testenv.Equal(t, len(inForce.Tools("support", api.Narrowing{})), 0)
		w.asks(w.propose(proposal("crm_note", "{}")))
	})
}

func TestAnUpstreamThatNeverStartsIsAGapAndItsCallsMayBeRetried(t *testing.T) {
	onSQLite(t, func(t *testing.T, w *world) {
		w.withCRM() // Its catalogue does not hold for other settings.
		w.publishUpstream("{command: [/no/such/server]}")
		a := w.is(w.propose(proposal("crm_note", "{}")), api.StatusSubmitted)
		a = w.is(w.process(w.skipWait(w.process(w.skipWait(a)))), api.StatusFailed, api.CodeTargetUnavailable)
		testenv.Contains(t, describe.Message(a), "has not listed its tools yet", "try again later")
		defer w.run(w.worker)()
		testenv.Eventually(t, "the admin is told", func() bool { return strings.Contains(w.warnings(), "The upstream crm is down") })
	})
}
