package approvals_test

import (
	"slices"

	"github.com/twokey/twokey/api"
)

// model is docs/lifecycle.md for refunds under usualRules, with a conditional call. It shares no code with the product.
type model struct {
	idempotent bool
	actions    []*modelAction
	// queue holds the actions that have or wait for a target, in the order of approval.
	queue []*modelAction
}

type modelOrder struct {
	id            string
	card, version int
	// settled is true once an unknown action on it has turned out to have succeeded.
	settled bool
}

type modelAction struct {
	id     string
	order  *modelOrder
	amount float64

	status            api.Status
	revision, changes int
	// reviewed is true once it was sent to review, and card is the one that reviewers saw last.
	reviewed bool
	card     int
	votes    map[string]api.Vote
	// duplicate is true once an unknown action on its order has turned out to have succeeded, until it is next sent to review.
	duplicate bool
	// unchecked is true after a withdrawal. The check that follows goes by the stored facts.
	unchecked bool

	// version is that of the order when the call was first sent.
	attempts, version int
	lingering, putOff bool
	calls, effects    int
}

// conduct is how the shop treats a call.
type conduct string

const (
	pays           conduct = "pays"
	declines       conduct = "declines"
	putsOff        conduct = "answers 429"
	breaks         conduct = "answers 500"
	paysAndBreaks  conduct = "pays and answers 500"
	paysAndHangsUp conduct = "pays and hangs up"
	isOvertaken    conduct = "is overtaken by another write"
)

const excessive = 9_000_000

var modelGroups = map[string][]string{"sam": {"support"}, "sue": {"support"}, "fay": {"finance"}, "bo": {"support", "finance"}}

func (m *model) set(a *modelAction, status api.Status) {
	a.status, a.unchecked = status, false
	switch status {
	case api.StatusApproved:
		m.queue = append(m.queue, a)
	case api.StatusRunning, api.StatusUnknown:
	default:
		m.queue = slices.DeleteFunc(m.queue, func(other *modelAction) bool { return other == a })
	}
}

func (m *model) park(a *modelAction) {
	a.reviewed, a.card, a.duplicate = true, a.order.card, false
	m.set(a, api.StatusPending)
}

// revise voids the votes of an action that was found changed at the last moment, and reports whether it gets another revision.
func (m *model) revise(a *modelAction) bool {
	if a.changes++; a.changes == 4 {
		m.set(a, api.StatusStale)
		return false
	}
	a.revision, a.votes = a.revision+1, map[string]api.Vote{}
	return true
}

// work takes an action as far as it goes without a person.
func (m *model) work(a *modelAction, shop conduct) {
	switch a.status {
	case api.StatusSubmitted:
		switch {
		case a.amount == excessive:
			m.set(a, api.StatusDenied)
		case a.amount == small && !a.reviewed && !a.duplicate:
			m.set(a, api.StatusApproved)
			m.work(a, shop)
		default:
			m.park(a)
		}
	case api.StatusPending:
		if a.unchecked && a.duplicate {
			a.revision, a.votes = a.revision+1, map[string]api.Vote{}
			a.duplicate = false
		}
		a.unchecked = false
	case api.StatusApproved:
		switch first := slices.IndexFunc(m.queue, func(other *modelAction) bool { return other.order == a.order }); {
		case m.queue[first] != a:
		case !a.duplicate && (!a.reviewed || a.card == a.order.card):
			a.attempts, a.version = 0, a.order.version
			m.call(a, shop)
		case !a.reviewed || m.revise(a):
			m.park(a)
		}
	case api.StatusRunning:
		m.call(a, shop)
	}
}

func (m *model) call(a *modelAction, shop conduct) {
	a.attempts, a.calls, a.lingering = a.attempts+1, a.calls+1, a.lingering || shop == paysAndHangsUp
	if shop == isOvertaken {
		a.order.version++
	}
	if !slices.Contains([]conduct{declines, putsOff, breaks}, shop) && a.effects == 0 && a.version == a.order.version {
		a.effects, a.order.version = 1, a.order.version+1
	}
	switch {
	case (shop == pays || shop == isOvertaken) && a.effects == 1:
		m.set(a, api.StatusSucceeded)
	case a.attempts == 1 && shop == putsOff && a.reviewed:
		a.status, a.putOff = api.StatusApproved, true
	case a.attempts == 1 && (shop == declines || shop == putsOff):
		m.set(a, api.StatusFailed)
	case a.attempts == 1 && shop == isOvertaken:
		if m.revise(a) {
			m.set(a, api.StatusSubmitted)
			m.work(a, pays)
		}
	case m.idempotent && a.attempts <= len(frozen().Resend):
		m.set(a, api.StatusRunning)
	default:
		m.set(a, api.StatusUnknown)
	}
}

// openSeats tries every way to seat the approvers.
func (a *modelAction) openSeats() int {
	open := 1
	if a.amount == large {
		open = 2
	}
	for one, vote := range a.votes {
		if vote != api.Approve {
			continue
		}
		if a.amount != large {
			return 0
		}
		open = 1
		for other := range a.votes {
			if other != one && slices.Contains(modelGroups[one], "support") && slices.Contains(modelGroups[other], "finance") {
				return 0
			}
		}
	}
	return open
}

func (m *model) vote(a *modelAction, voter string, vote api.Vote, current bool) (accepted bool) {
	eligible := len(modelGroups[voter]) > 0 || (voter == "rex" && a.amount != large)
	earlier, open := a.votes[voter], a.openSeats()
	switch {
	case !current:
		return false
	case earlier == vote || earlier == both:
		return true
	case a.status != api.StatusPending || !eligible:
		return false
	case vote == api.Reject:
		if a.votes[voter] = vote; earlier != "" {
			a.votes[voter] = both
		}
		m.set(a, api.StatusRejected)
		return true
	}
	switch a.votes[voter] = vote; a.openSeats() {
	case open:
		delete(a.votes, voter)
		return false
	case 0:
		m.set(a, api.StatusApproved)
	}
	return true
}

// both stands for an approval and then a rejection.
const both api.Vote = "both"

func (m *model) withdraw(a *modelAction, voter string) (accepted bool) {
	if a.votes[voter] != api.Approve || (a.status != api.StatusPending && a.status != api.StatusApproved) {
		return false
	}
	if delete(a.votes, voter); a.status == api.StatusApproved {
		m.set(a, api.StatusPending)
		a.unchecked = true
	}
	return true
}

func (m *model) cancel(a *modelAction) (accepted bool) {
	if accepted = slices.Contains([]api.Status{api.StatusSubmitted, api.StatusPending, api.StatusApproved, api.StatusCancelled}, a.status); accepted {
		m.set(a, api.StatusCancelled)
	}
	return accepted
}

func (m *model) resolve(a *modelAction, outcome api.Status) (accepted bool) {
	if a.status != api.StatusUnknown || (outcome == api.StatusFailed && a.lingering) {
		return false
	}
	m.set(a, outcome)
	if outcome == api.StatusSucceeded {
		a.order.settled = true
		for _, other := range m.actions {
			other.duplicate = other.duplicate || other.order == a.order
		}
	}
	return true
}
