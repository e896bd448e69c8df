package store_test

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

// tallied is a tally with its action.
type tallied struct {
	ID, Bucket, Tool, Profile, Currency string
	Status                              api.Status
	AmountMinor                         int64
	AuthorizedAt                        models.Instant
}

// sumOver adds up a window one action at a time.
func sumOver(rows map[string]tallied, except string, w store.Window) (sum policy.Usage) {
	for _, row := range rows {
		counts := slices.Contains([]api.Status{"pending", "approved", "running", "succeeded", "unknown"}, row.Status)
		inScope := slices.Contains(w.Tools, row.Tool) && (w.Profiles == nil || slices.Contains(w.Profiles, row.Profile))
		inTime := w.After < row.AuthorizedAt && row.AuthorizedAt <= w.UpTo
		if counts && inScope && inTime && row.ID != except && row.Bucket == w.Bucket.Key && row.Currency == w.Currency {
			sum.Count, sum.Minor = sum.Count+1, sum.Minor+row.AmountMinor
		}
	}
	return sum
}

// dice draws the rows and windows of a test.
type dice struct{ *rand.Rand }

func oneOf[T any](d dice, values ...T) T { return values[d.IntN(len(values))] }

// time is in 2024, and mostly at or beside the start of a slice of some length.
func (d dice) time() models.Instant {
	at := int64(100_000) << 34
	for _, shift := range []int{34, 27, 20} {
		at += oneOf[int64](d, -1, 0, 0, 1, 5) << shift
	}
	return models.Instant(at + oneOf(d, -1, 0, 1, d.Int64N(1<<20)))
}

func (d dice) window(now models.Instant) store.Window {
	one, other := d.time(), oneOf(d, d.time(), d.time(), now)
	scope := policy.Scope{Tools: oneOf(d, []string{"refund"}, []string{"refund", "pay"}), Profiles: oneOf(d, nil, nil, []string{"support"})}
	return store.Window{
		Limit:    policy.Limit{Scope: scope, Bucket: policy.Bucket{Key: oneOf(d, "a", "a", "b")}},
		Currency: oneOf(d, "USD", "USD", "JPY"), After: min(one, other), UpTo: max(one, other),
	}
}

// change gives an action another status, amount or place, and returns it as it is then.
func (d dice) change(c *store.Change) tallied {
	a := c.Action
	a.Status = oneOf[api.Status](d, "pending", "approved", "running", "succeeded", "unknown", "submitted", "cancelled", "failed")
	if len(c.Tallies) == 0 {
		a.Tool, a.Profile = oneOf(d, "refund", "refund", "pay"), oneOf(d, "support", "sales")
	}
	if len(c.Tallies) == 0 || d.IntN(2) == 0 {
		a.AmountMinor, a.Currency = oneOf(d, 1, 1<<24-1, 1<<24, d.Int64N(1<<50)), oneOf(d, "USD", "USD", "JPY")
		c.Tallies = []models.Tally{{ActionID: a.ID, Per: "per", Bucket: oneOf(d, "a", "a", "b"), AuthorizedAt: d.time()}}
	}
	return tallied{a.ID, c.Tallies[0].Bucket, a.Tool, a.Profile, a.Currency, a.Status, a.AmountMinor, c.Tallies[0].AuthorizedAt}
}

// Each command asks for some windows and then changes its action, so it must count those before it in its own batch too.
func TestAWindowsTotalIsTheSumOfItsActions(t *testing.T) {
	each(t, func(t *testing.T, r *rig) {
		d, ids, rows := dice{rand.New(rand.NewPCG(1, 2))}, r.add(60), map[string]tallied{}
		var got, want []policy.Usage
		for range 12 {
			var requests []store.Request
			for _, i := range d.Perm(len(ids))[:25] {
				request := changing(ids[i], func(change *store.Change, facts store.Facts) {
					got = append(got, facts.Usage...)
					for _, window := range facts.Loaded.Windows {
						want = append(want, sumOver(rows, ids[i], window))
					}
					rows[ids[i]] = d.change(change)
				})
				request.Needs = func(_ store.State, now models.Instant) store.Needs {
					return store.Needs{Windows: []store.Window{d.window(now), d.window(now), d.window(now)}}
				}
				requests = append(requests, request)
			}
			testenv.Must(t, errors.Join(r.together(requests...)...))
			testenv.Equal(t, got, want)
		}
		testenv.Less(t, len(want)/2, len(slices.DeleteFunc(want, func(sum policy.Usage) bool { return sum.Count == 0 })))

		var stored []tallied
		testenv.Must(t, r.db.Read(t.Context()).Raw(`SELECT id, bucket, tool, profile, currency, status, amount_minor, tallies.authorized_at
			FROM tallies JOIN actions ON id = action_id`).Scan(&stored).Error)
		testenv.Equal(t, len(stored), len(rows))
		for _, row := range stored {
			testenv.Equal(t, row, rows[row.ID])
		}
	})
}
