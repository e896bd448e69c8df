package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/testenv"
)

func (r *rig) runPolicy(args ...string) ending {
	r.t.Helper()
	return r.runProgram("twokey", append([]string{"policy"}, args...)...)
}

func (r *rig) put(name, text string) {
	r.t.Helper()
	testenv.Must(r.t, os.WriteFile(filepath.Join(r.Dir, name), []byte(text), 0o600))
}

func TestTheExamplesPassTheirOwnTables(t *testing.T) {
	t.Parallel()
	for _, example := range []string{"support", "coding", "stripe"} {
		table, err := filepath.Abs(filepath.Join("..", "examples", example, "twokey.test.yaml"))
		testenv.Must(t, err)
		embedded(t).runPolicy("test", table).prints(t, 0, `\d+ of \d+ cases passed against .*/`+example+`/twokey.yaml\n`)
	}
}

func TestPolicyTestFailsWithGotAndWantAndNeedsNoDeployment(t *testing.T) {
	t.Parallel()
	r := embedded(t)
	r.runPolicy("test").refuses(t, "twokey.test.yaml")
	r.put("twokey.test.yaml", "cases: []\n")
	r.runPolicy("test").prints(t, 1, "twokey.test.yaml:1: cases: must not be empty\n")
	r.put("twokey.test.yaml", "\ufeffpolicy: gone.yaml\r\ncases:\r\n  - {name: look, profile: support, tool: get_order, arguments: {order_id: a}, expect: ask}\r\n")
	r.runPolicy("test").refuses(t, "gone.yaml")
	r.runPolicy("test", "--config", "twokey.yaml").prints(t, 1,
		"twokey.test.yaml:3: FAIL look\n    decision: got allow, want ask\n.*\nRules that no case matched: small-refund, large-refund\n")
	if _, err := os.Stat(filepath.Join(r.Dir, "twokey-data")); err == nil {
		t.Error("it made a data folder")
	}
}

func TestPolicyExplainTakesACallFromFlags(t *testing.T) {
	t.Parallel()
	r := embedded(t)
	r.put("order.json", `{"order_id": "1", "status": "delivered", "currency": "USD", "total": 5000, "refunded": 0}`)
	explain := func(more ...string) ending {
		return r.runPolicy(append([]string{"explain", "--profile", "support", "--tool", "refund_order"}, more...)...)
	}
	const large = `--arguments={"order_id": "1\u001b[2J", "amount": 1250.5}`
	testenv.Contains(t, explain(large, "--target", "order=@order.json").prints(t, 0, `[^\x1b]*`),
		"no       small-refund", "`amount <= 100` is false, with amount = 1250.5", "matched  large-refund",
		"Decision: ask", "Approvers: 1 from finance and 1 from support", "Expires: 1d to decide, then 15m to run", "Grant: none")
	testenv.Contains(t, explain(large, "--target", `order={"order_id": "1", "currency": "USD", "total": 5, "refunded": 0}`).prints(t, 0, `(?s).*`),
		"stopped  amount and requirements", "targets.order.total = 5", "Code: requirement_failed")
	testenv.Contains(t, explain(large, "--target", "order=not_found").prints(t, 0, `(?s).*`), "Code: target_not_found")
	missing := explain(large)
	testenv.Lacks(t, missing.prints(t, 1, `(?s).*`), "Decision")
	testenv.Contains(t, missing.stderr, "the target order needs a fixture")
	explain("--arguments", "{").refuses(t, "--arguments")
	explain("--target", "ordr={}").refuses(t, `did you mean "order"`)
	explain("act_1").refuses(t, "--profile does not apply")
	r.runPolicy("explain").refuses(t, "--profile and --tool")
}

func TestPolicyReplayAndExplainWorkFromStoredHistoryAlone(t *testing.T) {
	bothDeployments(t, func(t *testing.T, r *rig) {
		r.writePolicy(strings.Replace(r.policyText(), "editable: [amount]", "editable: [amount]\n    sensitive: [order_id]", 1))
		r.reloadPolicy("new=true")
		reviewer, order := r.tokenReviewer("support"), r.newOrder()
		paid := r.propose(refund("refund_order", r.newOrder(), 20))
		erased := r.propose(refund("refund_order", r.newOrder(), 30))
		rejected := r.vote(reviewer, r.propose(refund("refund_order", order, 400.25)), api.Reject)
		r.propose(refund("refund_order", r.newOrder(), 2000))
		r.twokey("erase", erased.ID)
		r.put("next.yaml", strings.NewReplacer("amount <= 100", "amount <= 500", ", {group: finance}", "").Replace(r.policyText())+
			"  - {name: floor, tools: [refund_order], when: amount < 25, decision: deny}\n")
		before := r.twokey("export", "--format", "jsonl")

		testenv.Contains(t, r.runPolicy("replay", "twokey.yaml").prints(t, 0, `(?s).*`), "Actions: 4 (3 unchanged, 0 changed, 1 not replayed)")
		testenv.Contains(t, r.runPolicy("replay", "next.yaml", "--since", "2d").prints(t, 0, `(?s).*`),
			"the last 2d", "Reviews: 1 saved, 0 added", "fewer approvers: 1, worth $2,000.00", "erased: 1",
			"people had rejected: 1, worth $400.25 (such as "+rejected.ID, "had succeeded: 1, worth $20.00 (such as "+paid.ID)
		testenv.Contains(t, r.runPolicy("replay", "next.yaml", "--json").prints(t, 0, `\{.*\}\n`),
			`"let_through":{"count":1,"examples":["`+rejected.ID+`"],"minor_by_currency":{"USD":40025}}`)

		explained := r.runPolicy("explain", rejected.ID, "--config", "next.yaml").prints(t, 0, `(?s).*`)
		testenv.Contains(t, explained, "another policy said ask", "Refund order ••••", "Decision: allow")
		testenv.Lacks(t, explained, order)
		r.runPolicy("explain", erased.ID).refuses(t, "erased")
		r.runPolicy("replay", "next.yaml", "--since", "30").refuses(t, "--since must be a length of time")
		testenv.Equal(t, r.twokey("export", "--format", "jsonl"), before)
		r.paid(2000, 3000)
	})
}

func TestInitPointsEditorsAtTheSchemaThatPolicySchemaPrints(t *testing.T) {
	t.Parallel()
	r := embedded(t)
	testenv.Must(t, os.Remove(filepath.Join(r.Dir, "twokey.yaml")))
	r.twokey("init")
	line, _, _ := strings.Cut(r.policyText(), "\n")
	written, err := os.ReadFile(filepath.Join(r.Dir, strings.TrimPrefix(line, "# yaml-language-server: $schema=")))
	testenv.Must(t, err)
	testenv.Equal(t, r.runPolicy("schema").prints(t, 0, `(?s)\{.*"Twokey policy".*\}\n`)+"\n", string(written))
}
