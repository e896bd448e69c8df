package chaos

import (
	"fmt"
	"slices"
	"time"

	"github.com/twokey/twokey/api"
)

// record is all that a run is judged from.
type record struct {
	// actions is what the clients did and were told, and ledger what the shop did, in order.
	actions []*action
	ledger  []effect
	// stored, by ticket, and storedVotes are what Twokey holds at the end.
	stored      map[string][]stored
	storedVotes map[storedVote]bool
	// audit is why the log did not verify, or nil.
	audit error
	// mishaps lists what no fault excuses, such as a 500 or a panic.
	mishaps []error
	faults  []strike
}

// action is the clients' record of one action. A refund has several only if its agent retried without a key of its own.
type action struct {
	refund
	agent   string
	tool    tool
	unkeyed bool
	// id is empty unless the submission was acknowledged.
	id string
	// reviews holds each revision that was shown to people.
	reviews []*review
	// cancelled is true if a cancellation was acknowledged.
	cancelled bool
	// wasUnknown is true if its agent was told `unknown`, and end is the final status that it was told, if any.
	wasUnknown bool
	end        api.Status
	// ended is when its agent was told of the end, along with the code, the key that the shop knows it by, and its last revision.
	ended    time.Time
	code     api.Code
	key      string
	revision int

	// accepted is true if the shop answered its call with 202, and refused if the shop would not pay it, then or later.
	accepted, refused bool
	// trouble is when the shop was keeping it from running.
	trouble span
	// awaitsTwin is true while its reviewers wait to see what comes of the action that it may repeat.
	awaitsTwin bool

	// race names what was planned for it, and raced says whether that came about.
	race  string
	raced bool
}

// review is a revision as people saw it, with their acknowledged votes.
type review struct {
	revision     int
	digest, card string
	duplicateOf  string
	deadline     time.Time
	votes        []vote
}

// escalation is when the revision escalates, if its rule does.
func (r *review) escalation() time.Time { return r.deadline.Add(escalateAfter - reviewTime) }

// vote was cast at some time between sent and acknowledged.
type vote struct {
	voter              string
	vote               api.Vote
	sent, acknowledged time.Time
}

// effect is a refund that the shop paid.
type effect struct {
	refund
	key, card string
	// read is when the shop answered the read that the call's If-Match names, or else the action's last read before the call.
	read time.Time
	// firstCall is when its key first reached the shop, and at when it was paid.
	firstCall, at time.Time
}

type stored struct {
	id     string
	status api.Status
}

type storedVote struct {
	id       string
	revision int
	voter    string
	vote     api.Vote
}

// strike is a fault that was carried out.
type strike struct {
	fault string
	// midRequest is true if a worker was in the middle of a request to the shop.
	midRequest bool
	// outage lasts from the harm until it was healed.
	outage span
}

type span struct{ from, until time.Time }

func (s span) overlaps(other span) bool {
	return s.from.Before(other.until) && other.from.Before(s.until)
}

// rule is a promise that a run is held to.
type rule string

const (
	atMostOnce    rule = "no effect happens twice"
	paidOnce      rule = "no intended refund is paid twice"
	approvalKept  rule = "no approved refund is lost to trouble shorter than run_within"
	asSubmitted   rule = "every effect is one that was submitted"
	enoughVotes   rule = "no effect without enough distinct valid approvals"
	inTurn        rule = "no approval is taken before its step or its escalation"
	notCalledOff  rule = "no effect after a rejection or an acknowledged cancellation"
	inTime        rule = "nothing is committed to run after its deadline"
	sameTarget    rule = "no conditional effect on a target other than the approved one"
	oneAtATime    rule = "writes to one target run one at a time"
	nothingLost   rule = "every acknowledged action and vote still exists"
	everyoneEnds  rule = "every action ends, and stays as it ended"
	trueOutcome   rule = "every outcome agrees with the ledger"
	auditVerifies rule = "the audit log verifies"
	noMishap      rule = "no 500, panic, data race or unfounded refusal"
)

var rules = []rule{
	atMostOnce, paidOnce, approvalKept, asSubmitted, enoughVotes, inTurn, notCalledOff, inTime, sameTarget,
	oneAtATime, nothingLost, everyoneEnds, trueOutcome, auditVerifies, noMishap,
}

// calm is the end of a run window. If no trouble reaches into it, an approved action has had its chance to run.
const calm = runWithin / 4

// violations holds the cases that break each rule.
type violations map[rule][]string

func (v violations) add(broken rule, format string, args ...any) {
	v[broken] = append(v[broken], fmt.Sprintf(format, args...))
}

// check judges a record. A time in it is only ever a bound, so a slow machine
// breaks no rule, unless it stalls for so long that an approved action expires.
func check(r *record) violations {
	v := violations{}
	twins := map[string][]*action{}
	for _, a := range r.actions {
		twins[a.Ticket] = append(twins[a.Ticket], a)
	}
	effects, lastPaid, payers := map[*action][]effect{}, map[string]effect{}, map[string]*action{}
	for _, e := range r.ledger {
		if last := lastPaid[e.Order]; last.Ticket != e.Ticket && last.at.After(e.read) {
			v.add(oneAtATime, "%s was paid on a read from before %s was", e.key, last.key)
		}
		lastPaid[e.Order] = e
		a := payerOf(e, twins[e.Ticket])
		if a == nil {
			v.add(asSubmitted, "%s was paid, and never submitted", e.Ticket)
			continue
		}
		if earlier := payers[e.Ticket]; earlier != nil && earlier != a {
			v.add(paidOnce, "%s was paid by %s, and again by %s", e.Ticket, earlier.id, a.id)
		}
		effects[a], payers[e.Ticket] = append(effects[a], e), a
	}
	for _, a := range r.actions {
		v.checkEnd(a, len(effects[a]))
		v.checkStored(a, r)
		v.checkTurns(a)
		for _, e := range effects[a] {
			v.checkEffect(a, e)
		}
		if payers[a.Ticket] == nil {
			v.checkUnpaid(a, r)
		}
	}
	if r.audit != nil {
		v.add(auditVerifies, "%v", r.audit)
	}
	for _, mishap := range r.mishaps {
		v.add(noMishap, "%v", mishap)
	}
	return v
}

// payerOf returns the refund's action that has the effect's key, or else its first, or nil if it has none.
func payerOf(e effect, twins []*action) *action {
	if len(twins) == 0 {
		return nil
	}
	return twins[max(0, slices.IndexFunc(twins, func(a *action) bool { return a.key == e.key }))]
}

func (v violations) checkEnd(a *action, effects int) {
	if effects > 1 {
		v.add(atMostOnce, "%s was paid %d times", a.id, effects)
	}
	switch {
	case a.end == "":
		v.add(everyoneEnds, "%s (%s, %s) did not end", a.id, a.Ticket, a.race)
	case a.end == api.StatusSucceeded && a.code == api.CodeAccepted && a.accepted && !a.tool.reconciled:
		// Twokey has said that it is not confirmed, and cannot learn more.
	case (a.end == api.StatusSucceeded) != (effects > 0):
		v.add(trueOutcome, "%s ended %s, and was paid %d times", a.id, a.end, effects)
	}
}

func (v violations) checkTurns(a *action) {
	for _, r := range a.reviews {
		for _, cast := range r.votes {
			precedes := func(other vote) bool {
				return slices.Contains(reviewers[other.voter], "support") && !other.sent.After(cast.acknowledged)
			}
			switch {
			case cast.vote != api.Approve:
			case a.Routing == inOrder && !slices.ContainsFunc(r.votes, precedes):
				v.add(inTurn, "%s approved %s before support had", cast.voter, a.id)
			case cast.voter == manager && (a.Routing != escalating || cast.acknowledged.Before(r.escalation())):
				v.add(inTurn, "%s approved %s before it had escalated", cast.voter, a.id)
			}
		}
	}
}

// checkUnpaid demands a reason why a refund that people approved is not in the ledger.
func (v violations) checkUnpaid(a *action, r *record) {
	last := a.lastReview()
	if last == nil {
		return
	}
	approvers, votes := last.approvals(func(time.Time) bool { return true })
	switch {
	case !a.satisfiedBy(approvers), a.cancelled, a.rejected(), a.refused:
	case a.end == "", a.end == api.StatusSucceeded: // These break other rules.
	case a.end == api.StatusStale: // Its target kept changing.
	case a.end == api.StatusFailed && a.wasUnknown: // A call may have been paid, so none could follow it.
	case a.code != api.CodeRunWindowExpired:
		v.add(approvalKept, "%s (%s) was approved, and ended %s as %s", a.id, a.race, a.end, a.code)
	case a.ended.Before(votes.from.Add(runWithin)):
		v.add(approvalKept, "%s (%s) expired before its run window had closed", a.id, a.race)
	case !r.hindered(a, span{votes.from, votes.until.Add(runWithin / 2)}):
		v.add(approvalKept, "%s (%s) expired, and nothing was in its way for the first %s", a.id, a.race, runWithin/2)
	case !r.hindered(a, span{votes.from.Add(runWithin - calm), votes.until.Add(runWithin)}):
		v.add(approvalKept, "%s (%s) expired, and nothing was in its way for the last %s", a.id, a.race, calm)
	}
}

// lastReview returns what people saw of the action's last revision, or nil.
func (a *action) lastReview() *review {
	if i := slices.IndexFunc(a.reviews, func(r *review) bool { return r.revision == a.revision }); i >= 0 {
		return a.reviews[i]
	}
	return nil
}

// approvals returns who gave the valid approvals that count by when they were sent, and when those were cast.
func (r *review) approvals(counts func(sent time.Time) bool) (approvers []string, votes span) {
	for _, cast := range r.votes {
		if cast.vote != api.Approve || cast.voter == requester || !counts(cast.sent) {
			continue
		}
		approvers = append(approvers, cast.voter)
		if votes.from.IsZero() || cast.sent.Before(votes.from) {
			votes.from = cast.sent
		}
		if cast.acknowledged.After(votes.until) {
			votes.until = cast.acknowledged
		}
	}
	return approvers, votes
}

// hindered reports whether the shop, a fault or another action on its order could have kept the action from running at the time.
func (r *record) hindered(a *action, during span) bool {
	// What a fault strands is not taken up until its lease has lapsed.
	struck := func(s strike) bool { return span{s.outage.from, s.outage.until.Add(lease)}.overlaps(during) }
	ahead := func(other *action) bool {
		return other != a && other.Order == a.Order && (other.end == "" || other.ended.After(during.from))
	}
	return a.trouble.overlaps(during) || slices.ContainsFunc(r.faults, struck) || slices.ContainsFunc(r.actions, ahead)
}

func (v violations) checkStored(a *action, r *record) {
	held := r.stored[a.Ticket]
	switch i := slices.IndexFunc(held, func(s stored) bool { return s.id == a.id }); {
	case len(held) > 1 && !a.unkeyed:
		v.add(atMostOnce, "one idempotency key made several actions: %v", held)
	case a.id != "" && i < 0:
		v.add(nothingLost, "%s is gone", a.id)
	case i >= 0 && a.end != "" && held[i].status != a.end:
		v.add(everyoneEnds, "%s ended %s, and is now %s", a.id, a.end, held[i].status)
	}
	for _, review := range a.reviews {
		for _, cast := range review.votes {
			if !r.storedVotes[storedVote{a.id, review.revision, cast.voter, cast.vote}] {
				v.add(nothingLost, "the vote of %s on revision %d of %s is gone", cast.voter, review.revision, a.id)
			}
		}
	}
}

func (v violations) checkEffect(a *action, e effect) {
	if (a.end != "" && e.key != a.key) || e.refund != a.refund {
		v.add(asSubmitted, "%s asked for %+v, and %s paid %+v", a.id, a.refund, e.key, e.refund)
		return
	}
	if a.cancelled || a.rejected() {
		v.add(notCalledOff, "%s was paid", a.id)
	}
	switch last := a.lastReview(); {
	case a.Amount >= forbidden:
		v.add(enoughVotes, "%s was paid, and the policy denies it", a.id)
	case last != nil:
		v.checkReview(a, last, e)
	case a.Amount > allowed || len(a.reviews) > 0:
		v.add(enoughVotes, "%s was paid, and no one saw that revision", e.key)
	}
}

func (v violations) checkReview(a *action, r *review, e effect) {
	beforeCall := func(sent time.Time) bool { return !sent.After(e.firstCall) }
	approvers, votes := r.approvals(beforeCall)
	punctual, _ := r.approvals(func(sent time.Time) bool { return beforeCall(sent) && sent.Before(r.deadline) })
	// The commit comes after the read that the call relies on, and at most inFlight before the call.
	runBy := votes.until.Add(runWithin)
	switch {
	case !a.satisfiedBy(approvers):
		v.add(enoughVotes, "%s was paid with the approvals of %v", e.key, approvers)
	case !a.satisfiedBy(punctual):
		v.add(inTime, "%s was paid on an approval sent after its review had expired", e.key)
	case e.firstCall.After(runBy.Add(inFlight)), a.tool.conditional && e.read.After(runBy):
		v.add(inTime, "%s was sent after its run window had closed", e.key)
	}
	if a.tool.conditional && e.card != r.card {
		v.add(sameTarget, "%s was approved for %s, and paid to %s", e.key, r.card, e.card)
	}
}

// satisfiedBy is for an action in review, where one that the policy allows still needs one approval.
func (a *action) satisfiedBy(approvers []string) bool {
	return quorum(approvers, a.Routing) || (a.Amount <= allowed && len(approvers) > 0)
}

func (a *action) rejected() bool {
	return slices.ContainsFunc(a.reviews, func(r *review) bool {
		return slices.ContainsFunc(r.votes, func(cast vote) bool { return cast.vote == api.Reject })
	})
}
