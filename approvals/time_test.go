package approvals_test

import (
	"fmt"
	"regexp"
	"testing"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy/replay"
)

// freezeAfter denies every refund that is checked after a time.
func freezeAfter(at models.Instant) string {
	return fmt.Sprintf(`
  - {name: freeze, tools: [refund], when: "now > timestamp('%s')", decision: deny, message: Frozen.}`, at.Time().Format(time.RFC3339Nano))
}

func TestAFreezeHoldsAtTheLastCheckAndLeavesWaitingActionsAlone(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		a := w.is(w.refund("a", medium), api.StatusPending, api.CodeApprovalRequired)
		w.publish(usualRules + freezeAfter(a.ParkedAt))
		w.is(w.process(a), api.StatusPending, api.CodeApprovalRequired)
		testenv.Equal(t, w.is(w.process(w.approve(a, w.rex)), api.StatusDenied, api.CodePolicyViolation).Detail, "Frozen.")
		w.shop.saw(0, 0)
	})
}

func TestTheTimeOfSubmissionIsTheSameAtEachCheckAndInTheAnswer(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.publish(`
  - {name: review, tools: [notify], decision: ask}`, edit{`url: "SHOP/tools/notify/"`, `url: "SHOP/tools/notify/", body: "{'at': submitted_at}", output: submitted_at.getFullYear()`})
		a := w.is(w.propose(proposal("notify", "{}")), api.StatusPending, api.CodeApprovalRequired)
		a = w.is(w.process(w.approve(a, w.rex)), api.StatusSucceeded)
		testenv.Equal(t, a.Revision, 1)
		testenv.Equal(t, string(a.Output), fmt.Sprint(a.CreatedAt.Time().Year()))
	})
}

func TestAReplayGoesByTheTimeOfEachActionUnlessOneIsSupposed(t *testing.T) {
	onSQLite(t, func(t *testing.T, w *world) {
		first := w.is(w.refund("a", small), api.StatusSucceeded)
		w.is(w.refund("b", small), api.StatusSucceeded)
		for stopped, times := range []replay.Times{{Now: first.CreatedAt.Time()}, {}, {SubmittedAt: time.Now().Add(time.Hour)}} {
			report, err := w.Replay(w.ctx, w.load(usualRules+freezeAfter(first.AuthorizedAt)), time.Hour, times)
			testenv.Must(t, err)
			testenv.Equal(t, report.Stopped.Count, stopped)
		}
	})
}

func TestARefusalByOverNamesWhenTheOldestActionLeavesTheWindow(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.publish(allowSmall + `
  - {name: cap, tools: [refund], profiles: [support], over: {window: 24h, amount: 100}, decision: deny}`)
		first := w.is(w.refund("a", 60), api.StatusSucceeded)
		w.is(w.refund("b", 30), api.StatusSucceeded)
		detail := w.is(w.refund("c", 20), api.StatusDenied, api.CodePolicyViolation).Detail
		testenv.Contains(t, detail, "The rule cap forbids it. The limit is 100 USD in 1d, and 10 USD is left. There is more room from ")
		from, err := time.Parse(time.RFC3339, regexp.MustCompile(`\S+Z`).FindString(detail))
		testenv.Must(t, err)
		late := from.Sub(first.AuthorizedAt.Add(24 * time.Hour).Time())
		testenv.True(t, late > 0 && late < 3*time.Second)
	})
}
