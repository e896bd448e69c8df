package e2e

import (
	"bytes"
	"compress/gzip"
	"flag"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/client"
	"github.com/twokey/twokey/internal/testenv"
)

var recordFixture = flag.String("record-fixture", "", "write today's databases to testdata/fixtures/`name`, which must be new")

// TestRecordFixture adds a fixture. Those that exist stand for what users have stored, and are never changed.
func TestRecordFixture(t *testing.T) {
	if *recordFixture == "" {
		t.Skip("runs only with -record-fixture NAME")
	}
	folder := filepath.Join(fixturesFolder, *recordFixture)
	testenv.Must(t, os.Mkdir(folder, 0o750))
	for dialect, r := range map[string]*rig{"sqlite": embedded(t), "postgres": distributed(t)} {
		r.Env = append(r.Env, "TWOKEY_SECRET="+testenv.Secret)
		r.writePolicy(r.policyText() + fixtureRules)
		r.twokey("policy", "check")
		account, err := json.Marshal(r.start().liveAFixturesLife(), jsontext.WithIndent(" "))
		testenv.Must(t, err)
		testenv.Must(t, r.Close())
		writeCompressed(t, filepath.Join(folder, dialect+".json.gz"), account)
		writeCompressed(t, filepath.Join(folder, dialect+".data.gz"), r.dump())
	}
}

// fixtureRules go after the tests' own, so that grants and tallies have rows too.
const fixtureRules = `  - name: looking
    tools: [get_order]
    decision: ask
    grant: {scope: tool}
  - name: many-refunds
    tools: ["refund_*"]
    over: {per: targets.order.order_id, window: 24h, count: 5}
    decision: ask
`

// liveAFixturesLife leaves actions in every status that a stopped deployment holds for long.
func (r *rig) liveAFixturesLife() (kept fixture) {
	t, ctx := r.t, r.t.Context()
	kept.Policy, kept.AgentKey, kept.FinanceToken = r.policyText(), r.agentKey, r.reviewerToken("finance")
	kept.AuditorToken = r.twokey("user", "token", r.addPerson("audrey", "--role", "auditor", "--role", "admin"))
	support, finance := r.tokenReviewer("support"), client.New(r.server.URL, kept.FinanceToken)
	fresh := func(dollars float64) *api.Action { return r.propose(refund("refund_order", r.newOrder(), dollars)) }

	pending, err := r.agent.Submit(ctx, refund("refund_order", r.newOrder(), 2000), fixtureRepeatKey)
	testenv.Must(t, err)
	kept.Pending = r.vote(support, r.await(pending.ID, func(a *api.Action) bool { return a.Status == api.StatusPending }), api.Approve).ID

	r.finished(r.vote(finance, r.vote(support, fresh(1500), api.Approve), api.Approve).ID)
	r.vote(support, fresh(1500), api.Reject)
	fresh(9000)
	r.twokey("erase", fresh(50).ID)
	_, err = r.agent.Cancel(ctx, fresh(300).ID)
	testenv.Must(t, err)

	edited := fresh(400)
	_, err = support.Edit(ctx, edited.ID, api.Edit{ReviewDigest: edited.ReviewDigest, Arguments: []byte(`{"amount": 350}`), Comment: "Not the shipping. ✓"})
	testenv.Must(t, err)
	r.finished(r.vote(finance, r.await(edited.ID, func(a *api.Action) bool { return a.Status == api.StatusPending }), api.Approve).ID)

	granted := r.propose(api.Submission{Tool: "get_order", Arguments: []byte(`{"order_id": "#1001"}`), Run: "ticket-7"})
	_, err = support.Vote(ctx, granted.ID, api.Ballot{Vote: api.Approve, ReviewDigest: granted.ReviewDigest, Grant: api.GrantTool})
	testenv.Must(t, err)
	r.finished(granted.ID)

	r.intercept.Store(new(interceptor(func(_ http.ResponseWriter, request *http.Request, shop http.Handler) {
		shop.ServeHTTP(httptest.NewRecorder(), request)
		panic(http.ErrAbortHandler)
	})))
	unknown := r.propose(refund("refund_once", r.newOrder(), 60))
	testenv.Equal(t, unknown.Status, api.StatusUnknown)
	kept.Unknown = unknown.ID

	kept.Answers = map[string]jsontext.Value{}
	testenv.Eventually(t, "every event is sealed", func() bool {
		for _, path := range []string{"/v1/actions?limit=100", "/v1/audit/events?limit=100", "/v1/runs/" + granted.RunID} {
			kept.Answers[path] = r.answerTo(kept.AuditorToken, path)
		}
		return !strings.Contains(string(kept.Answers["/v1/audit/events?limit=100"]), `"position":null`)
	})
	return kept
}

// dump returns a stopped deployment's database: SQLite's file, or the SQL of pg_dump.
func (r *rig) dump() []byte {
	if r.database == "" {
		return []byte(r.readFile("twokey-data/twokey.db"))
	}
	var statements bytes.Buffer
	for line := range strings.Lines(runIn(r.t, r.Dir, "pg_dump", "--inserts", "--no-owner", "--no-privileges", r.database)) {
		if !strings.HasPrefix(line, `\restrict`) && !strings.HasPrefix(line, `\unrestrict`) { // Only psql knows these.
			statements.WriteString(line)
		}
	}
	return statements.Bytes()
}

func writeCompressed(t *testing.T, path string, content []byte) {
	t.Helper()
	var compressed bytes.Buffer
	writer := gzip.NewWriter(&compressed)
	_, err := writer.Write(content)
	testenv.Must(t, err)
	testenv.Must(t, writer.Close())
	testenv.Must(t, os.WriteFile(path, compressed.Bytes(), 0o600))
}

func readCompressed(t *testing.T, path string) []byte {
	t.Helper()
	reader, err := gzip.NewReader(strings.NewReader(textOf(t, path)))
	testenv.Must(t, err)
	content, err := io.ReadAll(reader)
	testenv.Must(t, err)
	return content
}
