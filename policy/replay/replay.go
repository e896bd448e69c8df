// Package replay runs a candidate policy over actions that were decided earlier, and reports what would change.
// It reads no target and asks no hook.
package replay

import (
	"cmp"
	"container/heap"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/mask"
	"github.com/twokey/twokey/policy"
	"github.com/twokey/twokey/policy/calls"
)

// Action is a stored action, as its agent proposed it.
type Action struct {
	ID string
	// At is its place in the order that `over` rules count by.
	At       time.Time
	Proposal policy.Proposal
	// Facts is nil if none were stored.
	Facts *calls.Facts
	// Sensitive names the arguments that were sensitive then.
	Sensitive []string

	// Gap says why there is no decision to compare with, if there is none.
	Gap           Gap
	Decision      policy.Decision
	PolicyVersion string
	// Terms is unknown, and empty, if reviewers edited the action.
	Terms           Terms
	Edited, Granted bool

	Status api.Status
	Ran    bool
	// Counted is the amount that it added to totals, after any edit. It did so from At
	// until Released, which is zero if it has taken effect or still may.
	Counted  api.Amount
	Released time.Time
}

// Replay holds the candidate's running totals. Give it actions in the order of At.
type Replay struct {
	candidate *policy.Policy
	times     Times
	// supposed holds the candidate as it applies to each tool.
	supposed map[string]*policy.Policy
	ledger   ledger
	report   Report
}

// Times stands in for the `submitted_at` and `now` of every action, where set. Totals still go by the real times.
type Times struct{ SubmittedAt, Now time.Time }

// proposalOf is as of the action's authorization, unless other times are supposed.
func (r *Replay) proposalOf(a Action) policy.Proposal {
	return a.Proposal.At(r.times.SubmittedAt, cmp.Or(r.times.Now, r.times.SubmittedAt, a.At))
}

// New starts a replay.
func New(candidate *policy.Policy, times Times) *Replay {
	return &Replay{
		candidate: candidate,
		times:     times,
		supposed:  map[string]*policy.Policy{},
		ledger:    ledger{totals: map[account]policy.Usage{}},
		report:    Report{Candidate: candidate.Version, Changes: map[Change]*Group{}, NotReplayed: map[Gap]*Group{}},
	}
}

// Lead is how long before the first action to compare the totals must start.
func (r *Replay) Lead() (longest time.Duration) {
	for _, scope := range r.candidate.Scopes() {
		longest = max(longest, scope.Window)
	}
	return longest
}

// policyFor returns the candidate. An action that has facts got past its upstream's
// own schema, if it has an upstream, so the tool is supposed to be on offer.
func (r *Replay) policyFor(a Action) *policy.Policy {
	tool := a.Proposal.Tool
	if a.Facts == nil {
		return r.candidate
	}
	if r.supposed[tool] == nil {
		supposed, err := r.candidate.Supposing(tool)
		if err != nil {
			return r.candidate // It has no list of the upstream's tools, so the action is reported as a gap.
		}
		r.supposed[tool] = supposed
	}
	return r.supposed[tool]
}

// Count adds an action to the totals as it really went, without comparing it.
func (r *Replay) Count(a Action) {
	r.ledger.advance(a.At)
	if a.Facts != nil {
		r.ledger.add(r.policyFor(a).Shares(r.proposalOf(a), a.Facts.Targets), a.Counted, a.At, a.Released)
	}
}

// Compare puts an action to the candidate, and adds it to the totals as the candidate's verdict would have.
func (r *Replay) Compare(ctx context.Context, a Action) error {
	r.ledger.advance(a.At)
	var now policy.Outcome
	if a.Gap == "" {
		var err error
		now, err = r.policyFor(a).Try(ctx, r.proposalOf(a), policy.Stored{Facts: a.Facts}, r.ledger.total)
		switch unread, isUnread := errors.AsType[*policy.UnavailableError](err); {
		case isUnread && unread.Rule != "":
			a.Gap = GapHook
		case isUnread:
			a.Gap = GapTargets
		case err != nil:
			return err
		}
	}
	if a.Gap != "" {
		r.report.skip(a)
		r.Count(a)
		return nil
	}
	r.report.compare(a, now)
	if now.Decision == policy.Deny {
		return nil
	}
	var amount api.Amount
	if now.Facts.Amount != nil {
		amount = *now.Facts.Amount
	}
	// What people and tools did stands, unless the candidate would not have left it to them.
	switch unasked := a.Decision == policy.Ask && now.Decision == policy.Allow; {
	case a.Decision == policy.Deny, unasked && !a.Ran:
		a.Released = time.Time{}
	case a.Edited && !unasked && a.Counted.Currency == amount.Currency:
		amount = a.Counted
	}
	r.ledger.add(r.policyFor(a).Shares(r.proposalOf(a), now.Facts.Targets), amount, a.At, a.Released)
	return nil
}

// Explain explains what the candidate says of an action, given the totals so far.
// It masks what either the candidate or the policy of the time calls sensitive.
func (r *Replay) Explain(ctx context.Context, a Action) (policy.Explanation, error) {
	r.ledger.advance(a.At)
	sensitive := slices.Concat(a.Sensitive, r.candidate.Handling(a.Proposal.Tool).Sensitive)
	return r.policyFor(a).Explain(ctx, r.proposalOf(a), policy.Stored{Facts: a.Facts}, r.ledger.total, mask.New(sensitive, a.Proposal.Arguments))
}

// Report returns what has been found so far.
func (r *Replay) Report() Report { return r.report }

// ledger keeps the totals of `over` rules as time passes. It holds only what is inside a window.
type ledger struct {
	totals  map[account]policy.Usage
	entries entries
}

type account struct{ rule, bucket, currency string }

type entry struct {
	account account
	minor   int64
	until   time.Time
}

func (l *ledger) total(rule string, bucket policy.Bucket, currency string) (policy.Usage, error) {
	return l.totals[account{rule, bucket.Key, currency}], nil
}

// add counts an amount until it leaves each window, or until it is released, if that is set and sooner.
func (l *ledger) add(shares []policy.Share, amount api.Amount, at, released time.Time) {
	for _, share := range shares {
		e := entry{account{share.Rule, share.Bucket.Key, amount.Currency}, amount.Minor, at.Add(share.Window)}
		if !released.IsZero() && released.Before(e.until) {
			e.until = released
		}
		l.post(e, 1)
		heap.Push(&l.entries, e)
	}
}

func (l *ledger) advance(now time.Time) {
	for len(l.entries) > 0 && !l.entries[0].until.After(now) {
		l.post(l.entries[0], -1)
		heap.Pop(&l.entries)
	}
}

func (l *ledger) post(e entry, sign int64) {
	total := l.totals[e.account]
	l.totals[e.account] = policy.Usage{Count: total.Count + sign, Minor: total.Minor + sign*e.minor}
	if total.Count+sign == 0 {
		delete(l.totals, e.account)
	}
}

// entries is a heap, with the first to end on top.
type entries []entry

func (h *entries) Len() int           { return len(*h) }
func (h *entries) Less(i, j int) bool { return (*h)[i].until.Before((*h)[j].until) }
func (h *entries) Swap(i, j int)      { (*h)[i], (*h)[j] = (*h)[j], (*h)[i] }
func (h *entries) Push(e any)         { *h = append(*h, e.(entry)) }

func (h *entries) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
