package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/app"
	"github.com/twokey/twokey/client"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
)

// ending is all that a shell would see of a program.
type ending struct {
	code           int
	stdout, stderr string
}

// runProgram runs a program to its end, with the tests' password on standard input.
func (r *rig) runProgram(program string, args ...string) ending {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), testenv.Patience)
	defer cancel()
	var stdout, stderr strings.Builder
	cmd := r.Command(ctx, program, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(password+"\n"), &stdout, &stderr
	err := cmd.Run()
	if _, exited := errors.AsType[*exec.ExitError](err); !exited {
		testenv.Must(r.t, err)
	}
	return ending{cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

// prints checks the exit code, and that the pattern matches the whole of standard output.
func (e ending) prints(t *testing.T, code int, pattern string) string {
	t.Helper()
	if e.code != code || !regexp.MustCompile(`\A(?:`+pattern+`)\z`).MatchString(e.stdout) {
		t.Fatalf("got exit %d and %q, want exit %d and %q\n%s", e.code, e.stdout, code, pattern, e.stderr)
	}
	return strings.TrimSpace(e.stdout)
}

// refuses checks for exit 1, the cause on standard error, and nothing that a script could take for a result.
func (e ending) refuses(t *testing.T, cause ...string) {
	t.Helper()
	e.prints(t, 1, "")
	testenv.Contains(t, e.stderr, cause...)
}

// formUser uses the console's forms without a browser.
type formUser struct {
	t    *testing.T
	http *http.Client
}

func newFormUser(t *testing.T) formUser {
	t.Helper()
	jar, err := cookiejar.New(nil)
	testenv.Must(t, err)
	return formUser{t, &http.Client{Jar: jar}}
}

// visit posts a form, or gets the page if there is none, and returns where the redirects lead.
func (u formUser) visit(address string, form url.Values) (status int, page string) {
	u.t.Helper()
	method := http.MethodPost
	if form == nil {
		method = http.MethodGet
	}
	request, err := http.NewRequestWithContext(u.t.Context(), method, address, strings.NewReader(form.Encode()))
	testenv.Must(u.t, err)
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	response, err := u.http.Do(request)
	testenv.Must(u.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	testenv.Must(u.t, err)
	return response.StatusCode, string(body)
}

// submit posts a form that must lead to a signed-in page.
func (u formUser) submit(address string, form url.Values) formUser {
	u.t.Helper()
	status, page := u.visit(address, form)
	testenv.Contains(u.t, page, "/signout")
	testenv.Equal(u.t, status, http.StatusOK)
	return u
}

func (u formUser) approve(action *api.Action) {
	u.t.Helper()
	u.submit(action.ReviewURL+"/votes", url.Values{"vote": {"approve"}, "review_digest": {action.ReviewDigest}})
}

func TestTheCommandLineListsPeopleAndChangesAgents(t *testing.T) {
	t.Parallel()
	r := embedded(t)
	r.runProgram("twokey", "user", "add", "ana@example.com", "--role", "reviewer", "--group", "Customer Support, finance").refuses(t, "has a space")
	r.addPerson("ana", "--role", "reviewer", "--group", "support, finance")
	testenv.Equal(t, strings.Fields(r.twokey("user", "list"))[5:], []string{"ana@example.com", "-", "active", "reviewer", "finance,support"})

	added := r.runProgram("twokey", "agent", "add", "night", "--profile", "support", "--owner", "aan@example.com")
	testenv.Contains(t, added.stderr, "No account has the address aan@example.com")
	r.runProgram("twokey", "agent", "change", "night").refuses(t, "--profile or --owner")
	r.runProgram("twokey", "agent", "change", "day", "--owner", "").refuses(t, "No agent is named")
	testenv.Lacks(t, r.runProgram("twokey", "agent", "change", "night", "--owner", "ana@example.com").stderr, "No account")
	testenv.Contains(t, r.runProgram("twokey", "agent", "change", "night", "--profile", "sales").stderr, `no profile "sales"`)
	testenv.Equal(t, strings.Fields(r.twokey("agent", "list"))[4:], []string{"night", "active", "sales", "ana@example.com"})
	r.twokey("agent", "change", "night", "--owner", "")
	testenv.Lacks(t, r.twokey("agent", "list"), "ana@")
}

func TestTheStarterPolicyPutsAnEndpointBehindTwoPeople(t *testing.T) {
	t.Parallel()
	r := embedded(t)
	testenv.Must(t, os.Remove(filepath.Join(r.Dir, "twokey.yaml")))
	r.runProgram("twokey", "policy", "check").refuses(t, "write a policy with `twokey init`")
	r.runProgram("twokey", "init").prints(t, 0, `Wrote twokey\.yaml\. .*\n`)
	testenv.Contains(t, r.runProgram("twokey", "agent", "add", "lost", "--profile", "helpdesk").stderr, `twokey.yaml has no profile "helpdesk"`)
	r.runProgram("twokey", "policy", "check").prints(t, 0, `twokey\.yaml is valid, as version \S+\n`)
	r.runProgram("twokey", "user", "add", "ana@example.com", "--role", "reviewer", "--password-stdin").prints(t, 0, "")
	key := r.runProgram("twokey", "agent", "add", "bot", "--profile", "support").prints(t, 0, `twk_agent_[\w-]+\n`)
	r.server = r.startServer()
	r.agent = client.New(r.server.URL, key)
	invitation := r.runProgram("twokey", "user", "add", "ben@example.com", "--role", "reviewer", "--base-url", r.server.URL).
		prints(t, 0, regexp.QuoteMeta(r.server.URL)+`/invitations/[\w-]+\n`)

	order := r.newOrder()
	lookup := r.propose(api.Submission{Tool: "get_order", Arguments: fmt.Appendf(nil, `{"order_id": %q}`, order)})
	testenv.Equal(t, lookup.Status, api.StatusSucceeded)
	testenv.Contains(t, string(lookup.Output), order)

	action := r.propose(refund("refund_order", order, 250))
	newFormUser(t).submit(r.server.URL+"/signin", url.Values{"email": {"ana@example.com"}, "password": {password}}).approve(action)
	testenv.Equal(t, r.current(action.ID).Approvals, api.Approvals{Needed: 2, Given: 1})
	r.paid()
	newFormUser(t).submit(invitation, url.Values{"password": {password}}).approve(action)
	testenv.Equal(t, r.finished(action.ID).Status, api.StatusSucceeded)
	r.paid(25000)
}

func TestInitLeavesAnExistingPolicyAlone(t *testing.T) {
	t.Parallel()
	r := embedded(t)
	r.writePolicy("# mine\n")
	r.runProgram("twokey", "init").refuses(t, "twokey.yaml exists already")
	testenv.Equal(t, r.policyText(), "# mine\n")
}

func TestPolicyCheckListsEveryProblemWithItsLine(t *testing.T) {
	t.Parallel()
	r := embedded(t)
	testenv.Must(t, os.WriteFile(filepath.Join(r.Dir, "bad.yaml"), []byte(`version: 1
tools:
  ping: {effects: [read], http: {method: GET, url: "${SHOP_URL}/ping"}}
rules:
  - name: nobody
    decision: ask
    approvers: [{count: 0}]
  - name: misspelt
    decision: ask
    aprovers: [{count: 2}]
`), 0o600))
	r.runProgram("twokey", "policy", "check", "bad.yaml").prints(t, 1, `bad\.yaml:7: .*count.*\nbad\.yaml:10: .*aprovers.*\n`)
}

func TestATokenWorksUntilItsHolderIsDisabled(t *testing.T) {
	t.Parallel()
	r := embedded(t)
	server := r.startServer()
	r.twokey("user", "add", "ana@example.com", "--role", "auditor")
	ana := client.New(server.URL, r.runProgram("twokey", "user", "token", "Ana@Example.com").prints(t, 0, `twk_user_[\w-]+\n`))
	_, err := ana.Events(t.Context(), "", "")
	testenv.Must(t, err)

	r.runProgram("twokey", "user", "disable", "ana@example.com").prints(t, 0, "")
	_, err = ana.Events(t.Context(), "", "")
	testenv.Equal(t, api.ProblemCodeOf(err), api.ProblemUnauthenticated)
	r.runProgram("twokey", "user", "token", "ana@example.com").refuses(t, "is disabled")
}

func TestAnAgentsOwnerCannotApproveItsActions(t *testing.T) {
	t.Parallel()
	r := embedded(t)
	r.server = r.startServer()
	owner := r.tokenReviewer("support")
	r.agent = client.New(r.server.URL, r.twokey("agent", "add", "bot", "--profile", "support", "--owner", "support@example.com"))
	action := r.propose(refund("refund_order", r.newOrder(), 500))
	_, err := owner.Vote(t.Context(), action.ID, api.Ballot{Vote: api.Approve, ReviewDigest: action.ReviewDigest})
	testenv.Equal(t, api.ProblemCodeOf(err), api.ProblemSelfApproval)
	r.paid()
}

func TestAuditVerifyNamesTheFirstChangedEvent(t *testing.T) {
	t.Parallel()
	r := embedded(t).start()
	testenv.Equal(t, r.propose(refund("refund_order", r.newOrder(), 20)).Status, api.StatusSucceeded)
	testenv.Must(t, r.server.Stop())
	r.runProgram("twokey", "audit", "verify").prints(t, 0, `The audit log verifies: [1-9]\d* sealed events, and 0 not yet sealed\.\n(?s:.*)`)

	db, err := models.OpenSQLite(t.Context(), app.DatabaseFile(filepath.Join(r.Dir, "twokey-data")))
	testenv.Must(t, err)
	err = db.Write(t.Context(), func(tx *models.Tx) error {
		return errors.Join(
			tx.Exec("DROP TRIGGER events_no_update").Error,
			tx.Exec("UPDATE events SET body = (SELECT body FROM events WHERE id = 1) WHERE id IN (3, 5)").Error)
	})
	testenv.Must(t, errors.Join(err, db.Close()))
	r.runProgram("twokey", "audit", "verify").refuses(t, "broken at event 3:")
}

func TestACommandInAnEmptyFolderSetsNothingUp(t *testing.T) {
	t.Parallel()
	r := embedded(t)
	for _, line := range []string{"audit verify", "user disable ana@example.com", "agent revoke bot"} {
		r.runProgram("twokey", strings.Fields(line)...).refuses(t, "there is no deployment here")
	}
	// A setting may stand before, within or after a command's name.
	for _, line := range []string{"--data-dir typo audit verify", "audit --data-dir typo verify", "audit verify --data-dir typo"} {
		r.runProgram("twokey", strings.Fields(line)...).refuses(t, "there is no deployment here", "typo")
	}
	testenv.Equal(t, namesIn(t, r.Dir), []string{"twokey.yaml"})
}

func TestMistakesOnTheCommandLineAreExplained(t *testing.T) {
	t.Parallel()
	r := embedded(t)
	r.twokey("user", "add", "ana@example.com", "--role", "reviewer")
	r.twokey("agent", "add", "bot", "--profile", "support")
	for _, mistake := range []struct{ line, cause string }{
		{"user add ben@example.com", "at least one role"},
		{"user add ben@example.com --role boss", `"boss" is not a role`},
		{"user add ben --role admin", "not an e-mail address"},
		{"user add ANA@example.com --role admin", "already has an account"},
		{"user token", "wrong number of arguments"},
		{"user token ben@example.com", "No one has the address"},
		{"user disable ben@example.com", "No one has the address"},
		{"user tokn ana@example.com", `no command "tokn"`},
		{"agnet add bot --profile support", `no command "agnet"`},
		{"agent", "needs a command"},
		{"agent add other", "profile"},
		{"agent add bot --profile support", "exists already"},
		{"policy check nowhere.yaml", "nowhere.yaml"},
		{"init --force", "twokey init --help"},
	} {
		t.Log("twokey", mistake.line)
		r.runProgram("twokey", strings.Fields(mistake.line)...).refuses(t, mistake.cause)
	}
	_, err := r.Twokey(t.Context(), "short\n", "user", "add", "ben@example.com", "--role", "admin", "--password-stdin")
	testenv.Contains(t, fmt.Sprint(err), "exit status 1", "A password needs")
}

func namesIn(t *testing.T, folder string) (names []string) {
	t.Helper()
	entries, err := os.ReadDir(folder)
	testenv.Must(t, err)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}
