package e2e

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/testenv"
)

func TestAPauseHoldsApprovedRefundsUntilAResumeRunsOrCancelsThem(t *testing.T) {
	t.Parallel()
	r := embedded(t).start()
	reviewer := r.tokenReviewer("support")
	p := openChromium(t).signIn(r.server.URL, r.addPerson("admin", "--role", "admin"))
	hold := func(dollars ...float64) (held []*api.Action) {
		for _, amount := range dollars {
			held = append(held, r.propose(refund("refund_order", r.newOrder(), amount)))
		}
		p.open(r.server.URL + "/admin")
		p.click("#open-pause")
		p.fill("#pause [name=reason]", "The bank is down")
		p.click("#pause .danger")
		p.sees("main", "Paused")
		for _, action := range held {
			r.vote(reviewer, action, api.Approve)
			r.await(action.ID, func(a *api.Action) bool { return strings.Contains(a.Message, "held until a pause is lifted") })
		}
		return held
	}

	unseen := r.propose(refund("refund_order", r.newOrder(), 204))
	held := hold(201, 202)
	p.open(held[0].ReviewURL)
	p.sees("#card-notices", "The bank is down")
	p.open(r.server.URL + "/admin")
	p.click("#open-resume-0")
	p.sees("#resume-0", "$202.00")
	p.click("[name=cancel][value=" + held[1].ID + "]")
	r.vote(reviewer, unseen, api.Approve)
	p.click("#resume-0 .primary")
	p.sees("main", "More has been approved since the list was shown")
	r.paid()
	p.click("#open-resume-0")
	p.click("[name=cancel][value=" + unseen.ID + "]")
	p.click("#resume-0 .primary")
	testenv.Equal(t, r.finished(unseen.ID).Status, api.StatusCancelled)
	testenv.Equal(t, r.finished(held[0].ID).Status, api.StatusSucceeded)
	testenv.Equal(t, r.finished(held[1].ID).Status, api.StatusCancelled)

	held = hold(203)
	asked := r.runProgram("twokey", "resume")
	testenv.Contains(t, asked.stdout+asked.stderr, held[0].ID, "$203.00", "nothing was resumed")
	r.twokey("resume", "--yes", "--cancel-held")
	testenv.Equal(t, r.finished(held[0].ID).Status, api.StatusCancelled)
	r.paid(20100)
	testenv.Contains(t, r.twokey("audit", "verify"), "The audit log verifies")
}

func TestTheCardSaysWhatARefundWaitsForAndThatItWasOnlyAccepted(t *testing.T) {
	t.Parallel()
	r := embedded(t).start()
	var busy atomic.Bool
	busy.Store(true)
	r.intercept.Store(new(interceptor(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		if busy.Load() {
			w.Header().Set("Retry-After", "1")
			w.WriteHeader(http.StatusTooManyRequests)
			return
		}
		w.WriteHeader(http.StatusAccepted)
	})))
	call := refund("refund_order", r.newOrder(), 201)
	action, sam := r.propose(call), r.addReviewer("sam", "support")
	p := openChromium(t).signIn(r.server.URL, sam)
	p.open(action.ReviewURL)
	p.live()
	r.vote(r.clientOf(sam), action, api.Approve)
	p.sees("#card-notices", "waiting to try again: the tool answered 429")
	busy.Store(false)
	p.sees("#card-header", "Accepted, not confirmed")
	p.open(r.server.URL + "/history")
	p.sees("[data-id="+action.ID+"]", "Accepted, not confirmed")
	p.open(r.propose(call).ReviewURL)
	p.sees("#card-notices", "The agent had made an identical call")
	small := refund("refund_order", r.newOrder(), 20)
	unasked := r.propose(small)
	p.open(r.propose(small).ReviewURL)
	p.sees("#card-notices", unasked.ID)
	p.sees("#card-notices", "Accepted, not confirmed")
	p.open(action.ReviewURL + "/evidence")
	p.sees("#evidence-result", r.current(action.ID).IdempotencyKey)
}
