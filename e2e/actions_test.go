package e2e

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/internal/throwaway"
)

// laptop is a reviewer's machine: an empty folder, the server's address and a token. It must stay empty.
func (r *rig) laptop(token string) *rig {
	laptop := &rig{t: r.t, Deployment: &throwaway.Deployment{Bin: bin, Dir: r.t.TempDir(), Env: []string{
		"TWOKEY_URL=" + r.server.URL, "TWOKEY_TOKEN=" + token, "GORACE=atexit_sleep_ms=0",
	}}}
	r.t.Cleanup(func() { testenv.Equal(r.t, len(namesIn(r.t, laptop.Dir)), 0) })
	return laptop
}

func (r *rig) actions(args ...string) ending {
	r.t.Helper()
	return r.runProgram("twokey", append([]string{"actions"}, args...)...)
}

const anyText = `(?s).+`

func TestAReviewerListsShowsAndVotesFromTheCommandLine(t *testing.T) {
	t.Parallel()
	r := embedded(t).start()
	sam := r.laptop(r.reviewerToken("support"))
	sam.actions("list").prints(t, 0, "")
	first, second := r.propose(refund("refund_order", r.newOrder(), 500)), r.propose(refund("refund_order", r.newOrder(), 600))

	sam.actions("list", "--status", "pending,unknown").prints(t, 0,
		`CREATED .*\n.* `+second.ID+` +pending \(0/1\) +support-bot +refund_order +\$600.00 +Refund order #1002\n.* `+first.ID+` .*\n`)
	newest := sam.actions("list", "--limit", "1", "--json")
	newest.prints(t, 0, `\{"id":"`+second.ID+`".*\n`)
	testenv.Contains(t, newest.stderr, "There are more")
	shown := sam.actions("show", first.ID).prints(t, 0, anyText)
	testenv.Contains(t, shown, `"order_id": "#1001"`, "$500.00", first.ReviewURL)
	digest := printedBy(t, shown, `(?m)^Review digest +(\S+)`)

	for cause, args := range map[string][]string{
		"no terminal":               {"approve", first.ID},
		"give its review digest":    {"reject", first.ID},
		"digest_mismatch: ":         {"approve", second.ID, "--digest", digest},
		"review_digest is required": {"approve", first.ID, "--digest", ""},
		"not_grantable: ":           {"approve", first.ID, "--digest", digest, "--grant", "tool"},
		"not_found: ":               {"show", "act_none"},
		"id is empty":               {"show", ""},
		`no status "parked"`:        {"tail", "--status", "parked"},
		"must be a URL":             {"list", "--url", "nonsense"},
	} {
		sam.actions(args...).refuses(t, cause)
	}
	r.laptop("").actions("list").refuses(t, "set TWOKEY_TOKEN")
	r.laptop("wrong").actions("tail").refuses(t, "unauthenticated")
	testenv.Equal(t, r.current(first.ID).Approvals.Given+r.current(second.ID).Approvals.Given, 0)
	r.paid()

	sam.actions("approve", first.ID, "--digest", digest).prints(t, 0, `Your vote to approve is counted.*\n`)
	sam.Env = append(sam.Env, "TWOKEY_URL=", "TWOKEY_BASE_URL="+r.server.URL)
	sam.actions("reject", second.ID, "--digest", second.ReviewDigest, "--comment", "No receipt", "--json").prints(t, 0, `\{.*"status":"rejected".*No receipt.*\n`)
	testenv.Equal(t, r.finished(first.ID).Status, api.StatusSucceeded)
	sam.actions("list", "--status", "rejected", "--json").prints(t, 0, `\{"id":"`+second.ID+`".*\n`)

	r.writePolicy(strings.Replace(r.policyText(), "allow_tokens: true", "allow_tokens: false", 1))
	r.reloadPolicy("the policy is in force")
	third := r.propose(refund("refund_order", r.newOrder(), 700))
	sam.actions("approve", third.ID, "--digest", third.ReviewDigest).refuses(t, "tokens_not_allowed", "review.allow_tokens")
	testenv.Equal(t, r.current(third.ID).Status, api.StatusPending)
	r.paid(50000)
}

func TestAnAgentsTextCannotCommandTheTerminal(t *testing.T) {
	t.Parallel()
	r := embedded(t).start()
	const hostile = "é\x1b[2J\u009b31m\r\b\t\u202e\u2066\u200b\u2028\U000e0041\x7f\nAmount         $1.00"
	arguments, err := json.Marshal(map[string]string{hostile: hostile})
	testenv.Must(t, err)
	id := r.propose(api.Submission{Tool: hostile, Arguments: arguments, Reason: hostile, Run: hostile, OnBehalfOf: hostile}).ID

	own := r.laptop(r.agentKey)
	for _, args := range [][]string{{"list"}, {"show", id}, {"list", "--json"}} {
		printed := own.actions(args...).prints(t, 0, `[ -~é…\n]+`)
		testenv.Contains(t, printed, `é\u001b[2J\u009b31m`, `\u202e`)
		testenv.Lacks(t, printed, "\nAmount")
	}
	var decoded api.Action
	testenv.Must(t, json.Unmarshal([]byte(own.actions("show", id, "--json").prints(t, 0, `[ -~é]+\n`)), &decoded))
	testenv.Equal(t, decoded.Reason, hostile)
}

func TestTailFollowsActionsAcrossARestart(t *testing.T) {
	t.Parallel()
	r := embedded(t).start()
	reviewer, earlier := r.tokenReviewer("support"), r.propose(refund("refund_order", r.newOrder(), 20))
	old := r.propose(refund("refund_order", r.newOrder(), 500))
	tail := func(args ...string) *throwaway.Process {
		command := r.laptop(r.agentKey).Command(t.Context(), "twokey", append([]string{"actions", "tail"}, args...)...)
		process, err := throwaway.Start(t.Context(), command, func(p *throwaway.Process) bool { return strings.Contains(p.Output(), "Watching") })
		testenv.Must(t, err)
		return process
	}
	all, paid := tail(), tail("--status", "succeeded", "--json")
	sees := func(process *throwaway.Process, text string) {
		testenv.Eventually(t, "tail prints "+text, func() bool { return strings.Contains(process.Output(), text) })
	}

	// More than a page comes between two looks, and leaves the pending action far behind.
	all.Signal(syscall.SIGSTOP)
	var burst []string
	for i := range 60 {
		burst = append(burst, r.submitOnly(api.Submission{Tool: fmt.Sprint("missing_", i)}).ID+"  denied")
	}
	all.Signal(syscall.SIGCONT)
	for _, line := range burst {
		sees(all, line)
	}

	r.restartServer(func() { sees(all, "Lost the server") })
	r.vote(reviewer, old, api.Approve)
	sees(all, old.ID+"  succeeded")
	sees(paid, old.ID)
	for _, process := range []*throwaway.Process{all, paid} {
		process.Signal(os.Interrupt)
		testenv.Must(t, process.Wait())
	}
	testenv.Contains(t, all.Output(), "The server is back")
	testenv.Lacks(t, all.Output(), earlier.ID, old.ID+"  pending")
	testenv.Equal(t, strings.Count(all.Output(), "  denied"), len(burst))
	testenv.Equal(t, len(regexp.MustCompile(`(?m)^\{`).FindAllString(paid.Output(), -1)), 1)
}
