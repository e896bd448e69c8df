package chaos

import (
	"fmt"
	"slices"
	"time"

	"github.com/twokey/twokey/api"
)

// rule is a promise that a run is held to.
type rule string

const (
	atMostOnce    rule = "no effect happens twice"
	asSubmitted   rule = "every effect is one that was submitted"
	enoughVotes   rule = "no effect without enough distinct valid approvals"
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
	atMostOnce, asSubmitted, enoughVotes, notCalledOff, inTime, sameTarget,
	oneAtATime, nothingLost, everyoneEnds, trueOutcome, auditVerifies, noMishap,
}

// violations holds the cases that break each rule.
type violations map[rule][]string

func (v violations) add(broken rule, format string, args ...any) {
	v[broken] = append(v[broken], fmt.Sprintf(format, args...))
}

// check judges a record. A time in it is only ever a bound, so a slow machine breaks no rule.
func check(r *record) violations {
	v := violations{}
	effects, lastPaid := map[string][]effect{}, map[string]effect{}
	for _, e := range r.ledger {
		if last := lastPaid[e.Order]; last.Ticket != e.Ticket && last.at.After(e.read) {
			v.add(oneAtATime, "%s was paid on a read from before %s was", e.key, last.key)
		}
		effects[e.Ticket], lastPaid[e.Order] = append(effects[e.Ticket], e), e
	}
	for _, a := range r.actions {
		v.checkEnd(a, len(effects[a.Ticket]))
		v.checkStored(a, r)
		for _, e := range effects[a.Ticket] {
			v.checkEffect(a, e)
		}
		delete(effects, a.Ticket)
	}
	for ticket := range effects {
		v.add(asSubmitted, "%s was paid, and never submitted", ticket)
	}
	if r.audit != nil {
		v.add(auditVerifies, "%v", r.audit)
	}
	for _, mishap := range r.mishaps {
		v.add(noMishap, "%v", mishap)
	}
	return v
}

func (v violations) checkEnd(a *action, effects int) {
	if effects > 1 {
		v.add(atMostOnce, "%s was paid %d times", a.id, effects)
	}
	switch {
	case a.end == "":
		v.add(everyoneEnds, "%s (%s, %s) did not end", a.id, a.Ticket, a.race)
	case (a.end == api.StatusSucceeded) != (effects > 0):
		v.add(trueOutcome, "%s ended %s, and was paid %d times", a.id, a.end, effects)
	}
}

func (v violations) checkStored(a *action, r *record) {
	held := r.stored[a.Ticket]
	switch i := slices.IndexFunc(held, func(s stored) bool { return s.id == a.id }); {
	case len(held) > 1:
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
	switch i := slices.IndexFunc(a.reviews, func(r *review) bool { return r.revision == a.revision }); {
	case a.Amount >= forbidden:
		v.add(enoughVotes, "%s was paid, and the policy denies it", a.id)
	case i >= 0:
		v.checkReview(a, a.reviews[i], e)
	case a.Amount > allowed || len(a.reviews) > 0:
		v.add(enoughVotes, "%s was paid, and no one saw that revision", e.key)
	}
}

func (v violations) checkReview(a *action, r *review, e effect) {
	var approvers, punctual []string
	var approvedBy time.Time
	for _, cast := range r.votes {
		if cast.vote != api.Approve || cast.voter == requester || cast.sent.After(e.firstCall) {
			continue
		}
		if approvers = append(approvers, cast.voter); cast.sent.Before(r.deadline) {
			punctual = append(punctual, cast.voter)
		}
		if cast.acknowledged.After(approvedBy) {
			approvedBy = cast.acknowledged
		}
	}
	// The commit comes after the read that the call relies on, and at most inFlight before the call.
	runBy := approvedBy.Add(runWithin)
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
	return quorum(approvers) || (a.Amount <= allowed && len(approvers) > 0)
}

func (a *action) rejected() bool {
	return slices.ContainsFunc(a.reviews, func(r *review) bool {
		return slices.ContainsFunc(r.votes, func(cast vote) bool { return cast.vote == api.Reject })
	})
}
