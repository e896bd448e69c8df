package replay

import (
	"container/heap"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/policy"
)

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
