package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/client"
	"github.com/twokey/twokey/internal/testenv"
)

const nextSecret = "the secret that comes after the first one"

// halfApproved is a started deployment with a refund of $2,000 that support has approved and finance has not.
type halfApproved struct {
	*rig
	action       *api.Action
	financeToken string
	calls        atomic.Int64
}

func newHalfApproved(r *rig) *halfApproved {
	h := &halfApproved{rig: r, financeToken: r.reviewerToken("finance")}
	// The shop would hide a second call behind its Idempotency-Key, so the calls are counted too.
	r.intercept.Store(new(interceptor(func(w http.ResponseWriter, request *http.Request, shop http.Handler) {
		h.calls.Add(1)
		shop.ServeHTTP(w, request)
	})))
	h.action = r.vote(r.tokenReviewer("support"), r.propose(refund("refund_order", r.newOrder(), 2000)), api.Approve)
	return h
}

func (h *halfApproved) approve() error {
	_, err := client.New(h.server.URL, h.financeToken).Vote(h.t.Context(), h.action.ID, api.Ballot{Vote: api.Approve, ReviewDigest: h.action.ReviewDigest})
	return err
}

// renewCredentials replaces those that a restore has suspended.
func (h *halfApproved) renewCredentials() {
	h.agent = client.New(h.server.URL, h.twokey("agent", "rotate", "support-bot"))
	h.financeToken = h.twokey("user", "token", "finance@example.com")
}

func (h *halfApproved) paysOnce() {
	h.t.Helper()
	testenv.Equal(h.t, h.calls.Load(), 0)
	testenv.Must(h.t, h.approve())
	testenv.Equal(h.t, h.finished(h.action.ID).Status, api.StatusSucceeded)
	h.paid(200000)
	testenv.Equal(h.t, h.calls.Load(), 1)
	testenv.Contains(h.t, h.twokey("audit", "verify"), "The audit log verifies")
}

func (r *rig) readFile(name string) string {
	r.t.Helper()
	content, err := os.ReadFile(filepath.Join(r.Dir, name))
	testenv.Must(r.t, err)
	return string(content)
}

func (r *rig) putFile(name, content string) {
	r.t.Helper()
	path := filepath.Join(r.Dir, name)
	testenv.Must(r.t, os.MkdirAll(filepath.Dir(path), 0o700))
	testenv.Must(r.t, os.WriteFile(path, []byte(content), 0o600))
}

func (r *rig) serverRefuses(cause string, args ...string) {
	r.t.Helper()
	r.runProgram("server", append(args, "--listen", "127.0.0.1:0")...).refuses(r.t, cause)
}

func TestABackupOfARunningServerIsRestoredPausedAndPaysOnce(t *testing.T) {
	t.Parallel()
	h := newHalfApproved(embedded(t).start())
	testenv.Contains(t, h.twokey("backup", "copy.db"), "verifies", "twokey-data/secret", "workspaces")
	info, err := os.Stat(filepath.Join(h.Dir, "copy.db"))
	testenv.Must(t, err)
	testenv.Equal(t, info.Mode().Perm(), 0o600)
	backup, secret := h.readFile("copy.db"), h.readFile("twokey-data/secret")
	h.runProgram("twokey", "backup", "copy.db").refuses(t, "exists")
	h.runProgram("twokey", "restore", "copy.db").refuses(t, "is in use")
	testenv.Must(t, h.server.Stop())
	h.runProgram("twokey", "restore", "copy.db").refuses(t, "replaces nothing")
	testenv.Equal(t, namesIn(t, h.Dir), []string{"copy.db", "twokey-data", "twokey.yaml"})

	h.putFile("by-hand/twokey.db", backup)
	h.putFile("by-hand/secret", secret)
	h.serverRefuses("is a backup", "--data-dir", "by-hand")

	h.Env = append(h.Env, "TWOKEY_DATA_DIR=restored")
	h.runProgram("twokey", "restore", "copy.db").refuses(t, "secret is missing")
	h.runProgram("twokey", "restore", "copy.db", "--secret", testenv.Secret).refuses(t, "not the one")
	h.putFile("restored/secret", secret)
	for _, content := range []string{"", "no database at all", backup[:len(backup)/2]} {
		h.putFile("bad.db", content)
		h.runProgram("twokey", "restore", "bad.db").refuses(t, "bad.db was not restored")
	}
	testenv.Equal(t, namesIn(t, filepath.Join(h.Dir, "restored")), []string{"in-use.lock", "secret"})
	testenv.Contains(t, h.twokey("restore", "copy.db"), h.action.ID+" is pending")
	testenv.True(t, h.readFile("copy.db") == backup)

	h.boot()
	testenv.ErrorIs(t, h.approve(), api.ProblemUnauthenticated)
	h.renewCredentials()
	testenv.Contains(t, h.current(h.action.ID).Message, "1 more approval", "may have run already")
	testenv.Equal(t, api.ProblemCodeOf(h.approve()), api.ProblemForbidden)
	testenv.Equal(t, h.propose(refund("refund_order", h.newOrder(), 20)).Code, api.CodePaused)
	h.twokey("resume", "--yes")
	h.paysOnce()
	testenv.Contains(t, h.twokey("audit", "export"), "database.restored", "audit.exported")
}

func TestAMigratedApprovalPaysOnceAndOnlyInPostgreSQL(t *testing.T) {
	t.Parallel()
	target := testenv.PostgresURL(t)
	h := newHalfApproved(embedded(t).start())
	h.runProgram("twokey", "migrate", "--to", target).refuses(t, "is in use")
	testenv.Must(t, h.server.Stop())
	h.runProgram("twokey", "migrate").refuses(t, "--to must name")
	h.twokey("secret", "rotate") // The retired keys must move too.
	secret := strings.TrimSpace(h.readFile("twokey-data/secret"))

	moved := h.runProgram("twokey", "migrate", "--to", target)
	moved.prints(t, 0, `(?s)Moved \d+ rows.*TWOKEY_DATABASE_URL.*TWOKEY_SECRET.*`)
	testenv.Contains(t, moved.stderr, "[####################]")
	testenv.Lacks(t, moved.stdout+moved.stderr, secret, target)
	h.serverRefuses("was moved to PostgreSQL")
	h.runProgram("twokey", "migrate", "--to", target).refuses(t, "was moved to PostgreSQL")

	before := h.Env
	h.Env = append(h.Env, "TWOKEY_DATABASE_URL="+target, "TWOKEY_SECRET="+secret)
	h.boot()
	h.paysOnce()
	testenv.Must(t, h.server.Stop())

	// On the way back, the embedded database still has the refund pending.
	h.Env = before
	h.twokey("restore", "--in-place")
	h.runProgram("twokey", "migrate", "--to", target).refuses(t, "not empty")
	h.boot()
	testenv.ErrorIs(t, h.approve(), api.ProblemUnauthenticated)
	h.renewCredentials()
	testenv.Contains(t, h.current(h.action.ID).Message, "may have run already")
	testenv.Equal(t, api.ProblemCodeOf(h.approve()), api.ProblemForbidden)
	testenv.Equal(t, h.calls.Load(), 1)
}

// keepProof stores what an auditor would, and returns the check that it all holds later.
func (r *rig) keepProof() (stillHolds func()) {
	key := r.twokey("audit", "key")
	r.putFile("checkpoint", r.twokey("audit", "checkpoint"))
	r.twokey("audit", "export", "--output", "before")
	return func() {
		r.twokey("audit", "export", "--output", "after")
		r.twokey("audit", "verify", "--checkpoint", "checkpoint")
		r.twokey("audit", "verify", "before", "--key", key, "--checkpoint", "checkpoint")
		r.twokey("audit", "verify", "after", "--key", r.twokey("audit", "key")+" "+key, "--checkpoint", "checkpoint")
		r.runProgram("twokey", "audit", "verify", "after", "--key", key).refuses(r.t, "not signed with this key")
	}
}

func TestTheEmbeddedSecretIsRotatedWhereverThatIsCutShort(t *testing.T) {
	t.Parallel()
	h := newHalfApproved(embedded(t).start())
	stillHolds, first := h.keepProof(), h.readFile("twokey-data/secret")
	h.runProgram("twokey", "secret", "rotate").refuses(t, "is in use")
	testenv.Must(t, h.server.Stop())

	// A crash before the commit leaves a secret that opens nothing.
	h.putFile("twokey-data/secret.new", nextSecret)
	output := h.twokey("secret", "rotate")
	second := h.readFile("twokey-data/secret")
	testenv.Lacks(t, output+second, strings.TrimSpace(first), nextSecret)
	testenv.Lacks(t, output, strings.TrimSpace(second))
	h.serverRefuses("not the one", "--secret", first)

	// A crash after the commit leaves the old secret in its place.
	h.putFile("twokey-data/secret.new", second)
	h.putFile("twokey-data/secret", first)
	h.twokey("audit", "key")
	testenv.Equal(t, h.readFile("twokey-data/secret"), second)

	h.twokey("secret", "rotate")
	h.boot()
	h.paysOnce()
	stillHolds()
}

func TestRotatingInPostgreSQLShutsOutAServerWithTheOldSecret(t *testing.T) {
	t.Parallel()
	r := distributed(t)
	r.agentKey = r.twokey("agent", "add", "support-bot", "--profile", "support")
	worker := r.boot()
	h := newHalfApproved(r)
	stillHolds := h.keepProof()
	h.runProgram("twokey", "secret", "rotate").refuses(t, "TWOKEY_NEW_SECRET")
	h.Env = append(h.Env, "TWOKEY_NEW_SECRET="+nextSecret)
	h.runProgram("twokey", "secret", "rotate").refuses(t, "a worker is running")
	testenv.Must(t, worker.Stop())
	testenv.Lacks(t, h.twokey("secret", "rotate"), nextSecret, testenv.Secret)
	testenv.Contains(t, h.twokey("secret", "rotate"), "already has the new secret")

	ballot := `{"vote": "approve", "review_digest": "` + h.action.ReviewDigest + `"}`
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, h.server.URL+"/v1/actions/"+h.action.ID+"/votes", strings.NewReader(ballot))
	testenv.Must(t, err)
	request.Header = http.Header{"Authorization": {"Bearer " + h.financeToken}, "Content-Type": {"application/json"}}
	answer, err := http.DefaultClient.Do(request)
	testenv.Must(t, err)
	testenv.Must(t, answer.Body.Close())
	ready, _ := newFormUser(t).visit(h.server.URL+"/readyz", nil)
	testenv.Equal(t, []int{answer.StatusCode, ready}, []int{http.StatusServiceUnavailable, http.StatusServiceUnavailable})
	h.runProgram("worker").refuses(t, "not the one")

	h.Env = append(h.Env, "TWOKEY_SECRET="+nextSecret, "TWOKEY_NEW_SECRET="+testenv.Secret)
	h.runProgram("twokey", "secret", "rotate").refuses(t, "has had before")
	h.boot()
	h.paysOnce()
	stillHolds()
}
