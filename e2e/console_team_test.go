package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
)

func TestARefundGoesThroughALeadAQuestionAnEscalationAndFinance(t *testing.T) {
	t.Parallel()
	axe, browser, r := axeSource(t), openChromium(t), embedded(t)
	r.writePolicy(strings.Replace(r.policyText(), "\n    approvers: [{group: support}, {group: finance}]", `
    approvers: [{group: leads}, {person: away@example.com}, {group: finance}]
    in_order: true
    escalate: {after: 2h, to: directors}`, 1))
	r.start()
	r.twokey("user", "add", "away@example.com", "--role", "reviewer")
	action := r.propose(refund("refund_order", r.newOrder(), 2000))
	opens := func(name, group string) *tab {
		p := browser.newTab()
		p.signIn(action.ReviewURL, r.addReviewer(name, group))
		p.live()
		return p
	}
	lead, director, finance := opens("lee", "leads"), opens("dana", "directors"), opens("fay", "finance")
	finance.sees("#why-not", "It is not your turn yet; leads is next.")
	director.sees("#why-not", "This escalates to directors")
	lead.sees(".seats", "not asked yet")
	lead.audit(axe)

	lead.fill("#note-form textarea", "Did the goods come back?")
	lead.click("#ask-agent")
	asked := r.await(action.ID, func(a *api.Action) bool { return strings.Contains(a.Message, "Did the goods come back?") })
	_, err := r.agent.AddNote(t.Context(), action.ID, api.NewNote{Text: "Yes, on Monday."})
	testenv.Must(t, err)
	lead.sees("#notes .answer", "Yes, on Monday.")
	lead.sees("#notes .answer", "Unverified")
	testenv.Equal(t, asked.ReviewDigest, action.ReviewDigest)
	lead.click("#approve")
	finance.sees("#why-not", "away@example.com is next")

	// Two hours pass.
	twoHours := models.Instant(0).Add(2 * time.Hour)
	dbtest.Exec(t, r.openDatabase(), "UPDATE actions SET parked_at = parked_at - ?, escalates_at = escalates_at - ?", twoHours, twoHours)
	director.sees("[data-escalation]", "Escalated")
	director.sees("[data-count=mine]", "1")
	director.click("#approve")
	finance.sees(".seats", "by escalation")
	finance.sees("[data-count=mine]", "1")
	finance.audit(axe)
	r.paid()

	finance.click("#approve")
	testenv.Equal(t, r.finished(action.ID).Status, api.StatusSucceeded)
	r.paid(200000)
	finance.open(action.ReviewURL + "/evidence")
	finance.sees("main", "Counted: away@example.com (by escalation)")
	finance.sees("main", "Escalated to directors")
	r.twokey("audit", "verify")
}
