package store

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/grants"
	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

// Running totals keep the cost of a limit the same, however many actions count towards it. Each follows from the rows
// of those actions, and changes in the transaction that changes them: by an action's share afterwards, less its share before.

// Counted lists the statuses in which an action has taken effect or still may.
var Counted = []api.Status{api.StatusPending, api.StatusApproved, api.StatusRunning, api.StatusSucceeded, api.StatusUnknown}

// sliceShifts gives the lengths of the slices of time that a bucket is totalled by, in bits of an Instant:
// about a second, two minutes and five hours. They are a stored format.
var sliceShifts = []int64{20, 27, 34}

// bucketShares returns what an action adds to its buckets, each in a slice of one microsecond.
func bucketShares(state State) (shares []models.BucketTotal) {
	a := state.Action
	if !slices.Contains(Counted, a.Status) {
		return nil
	}
	for _, tally := range state.Tallies {
		shares = append(shares, models.BucketTotal{
			Bucket: tally.Bucket, Slice: int64(tally.AuthorizedAt), Currency: a.Currency, Tool: a.Tool, Profile: a.Profile,
			Count: 1, High: a.AmountMinor >> models.SumShift, Low: a.AmountMinor & (1<<models.SumShift - 1),
		})
	}
	return shares
}

func negated(shares []models.BucketTotal) []models.BucketTotal {
	for i, share := range shares {
		shares[i].Count, shares[i].High, shares[i].Low = -share.Count, -share.High, -share.Low
	}
	return shares
}

// addToBuckets adds shares to the stored totals. It goes in sorted order, so that two transactions cannot deadlock.
func addToBuckets(q *models.Batch, shares []models.BucketTotal) {
	sums := map[models.BucketTotal]models.BucketTotal{}
	for _, share := range shares {
		for _, shift := range sliceShifts {
			key := share
			key.Shift, key.Slice, key.Count, key.High, key.Low = shift, share.Slice>>shift, 0, 0, 0
			sum := cmp.Or(sums[key], key)
			sum.Count, sum.High, sum.Low = sum.Count+share.Count, sum.High+share.High, sum.Low+share.Low
			sums[key] = sum
		}
	}
	var rows []models.BucketTotal
	for key, sum := range sums {
		if sum != key {
			rows = append(rows, sum)
		}
	}
	slices.SortFunc(rows, func(a, b models.BucketTotal) int {
		return cmp.Or(cmp.Compare(a.Shift, b.Shift), cmp.Compare(a.Slice, b.Slice),
			slices.Compare([]string{a.Bucket, a.Currency, a.Tool, a.Profile}, []string{b.Bucket, b.Currency, b.Tool, b.Profile}))
	})
	models.Insert(q, `ON CONFLICT (bucket, shift, slice, currency, tool, profile) DO UPDATE SET
		count = bucket_totals.count + excluded.count, high = bucket_totals.high + excluded.high, low = bucket_totals.low + excluded.low`, rows...)
}

// loadWindows asks for each window as all that came after its start, less all that came after its end.
// The two are one statement, since an action can stop counting at any moment.
func (e *entry) loadWindows(q *models.Batch) {
	e.windows = make([][]models.BucketTotal, len(e.facts.Loaded.Windows))
	e.oldest = make([]models.Instant, len(e.windows))
	for i, window := range e.facts.Loaded.Windows {
		parts, args := totalsAfter("1", window.Bucket.Key, window.After)
		if window.UpTo < e.facts.Now {
			later, laterArgs := totalsAfter("-1", window.Bucket.Key, window.UpTo)
			parts, args = append(parts, later...), append(args, laterArgs...)
		}
		q.Query(func(row models.Scanner) error {
			var sum models.BucketTotal
			err := row.Scan(&sum.Currency, &sum.Tool, &sum.Profile, &sum.Count, &sum.High, &sum.Low)
			e.windows[i] = append(e.windows[i], sum)
			return err
		}, `SELECT currency, tool, profile, CAST(SUM(sign * count) AS BIGINT), CAST(SUM(sign * high) AS BIGINT), CAST(SUM(sign * low) AS BIGINT)
			FROM (`+strings.Join(parts, " UNION ALL ")+`) AS parts GROUP BY currency, tool, profile`, args...)
		if window.Denies {
			window.loadOldest(q, &e.oldest[i])
		}
	}
}

// loadOldest asks for the end of the first of the shortest slices in which something counts.
func (w Window) loadOldest(q *models.Batch, oldest *models.Instant) {
	shift := sliceShifts[0]
	where, args := "", []any{w.Bucket.Key, shift, int64(w.After) >> shift, w.Currency}
	for i, names := range [][]string{w.Tools, w.Profiles} {
		if len(names) > 0 {
			where += " AND " + []string{"tool", "profile"}[i] + " IN (?" + strings.Repeat(", ?", len(names)-1) + ")"
			args = append(args, lists.Map(names, func(name string) any { return name })...)
		}
	}
	q.Query(func(row models.Scanner) error {
		var slice int64
		err := row.Scan(&slice)
		*oldest = models.Instant((slice + 1) << shift)
		return err
	}, `SELECT slice FROM bucket_totals WHERE bucket = ? AND shift = ? AND slice >= ? AND currency = ? AND count > 0`+where+`
		ORDER BY slice LIMIT 1`, args...)
}

// totalsAfter returns queries that together cover a bucket from a time on: single
// tallies up to the end of that second, and then ever longer slices.
func totalsAfter(sign, bucket string, after models.Instant) (parts []string, args []any) {
	at := int64(after)
	parts = []string{`SELECT ` + sign + ` AS sign, currency, tool, profile, 1 AS count, amount_minor >> 24 AS high, amount_minor & 16777215 AS low
		FROM tallies CROSS JOIN actions WHERE bucket = ? AND tallies.authorized_at > ? AND tallies.authorized_at < ? AND id = action_id
		AND status || '' IN ('pending', 'approved', 'running', 'succeeded', 'unknown')`}
	args = []any{bucket, at, (at>>sliceShifts[0] + 1) << sliceShifts[0]}
	for i, shift := range sliceShifts {
		end := int64(math.MaxInt64)
		if i+1 < len(sliceShifts) {
			longer := sliceShifts[i+1]
			end = (at>>longer + 1) << (longer - shift)
		}
		parts = append(parts, `SELECT `+sign+`, currency, tool, profile, count, high, low
			FROM bucket_totals WHERE bucket = ? AND shift = ? AND slice > ? AND slice < ?`)
		args = append(args, bucket, shift, at>>shift, end)
	}
	return parts, args
}

// total adds up what counts in the window, of its stored totals and of shares that are not stored yet.
func (w Window) total(stored, unstored []models.BucketTotal, oldest models.Instant) policy.Usage {
	unstored = slices.DeleteFunc(slices.Clone(unstored), func(share models.BucketTotal) bool {
		return share.Bucket != w.Bucket.Key || share.Slice <= int64(w.After) || share.Slice > int64(w.UpTo)
	})
	var count, high, low int64
	for _, part := range slices.Concat(stored, unstored) {
		if part.Currency == w.Currency && slices.Contains(w.Tools, part.Tool) && (len(w.Profiles) == 0 || slices.Contains(w.Profiles, part.Profile)) {
			count, high, low = count+part.Count, high+part.High, low+part.Low
			if w.Denies {
				oldest = cmp.Or(oldest, models.Instant(part.Slice)) // Only a share that is not stored has its slice.
			}
		}
	}
	// The cap keeps the total inside an int64, and is far above any limit.
	return policy.Usage{Count: count, Minor: min(high, 1<<(62-models.SumShift))<<models.SumShift + low, Oldest: *cmp.Or(oldest.TimeOrNil(), &time.Time{})}
}

// runShare returns what an action adds to the totals of its run.
func runShare(a *models.Action) models.RunTotal {
	share := models.RunTotal{RunID: a.RunID, Tool: a.Tool}
	if a.RunID == "" || a.AuthorizedAt == 0 {
		return share
	}
	if !slices.Contains(grants.Unspent, a.Status) {
		share.Calls = 1
	}
	if a.Reviewed() {
		share.Parked = 1
	}
	return share
}

// addToRuns is addToBuckets for runs.
func addToRuns(q *models.Batch, shares []models.RunTotal) {
	shares = slices.DeleteFunc(shares, func(share models.RunTotal) bool { return share.Calls == 0 && share.Parked == 0 })
	slices.SortFunc(shares, func(a, b models.RunTotal) int {
		return cmp.Or(cmp.Compare(a.RunID, b.RunID), cmp.Compare(a.Tool, b.Tool))
	})
	var rows []models.RunTotal
	for _, share := range shares {
		if n := len(rows) - 1; n >= 0 && rows[n].RunID == share.RunID && rows[n].Tool == share.Tool {
			rows[n].Calls, rows[n].Parked = rows[n].Calls+share.Calls, rows[n].Parked+share.Parked
		} else {
			rows = append(rows, share)
		}
	}
	models.Insert(q, `ON CONFLICT (run_id, tool) DO UPDATE
		SET calls = run_totals.calls + excluded.calls, parked = run_totals.parked + excluded.parked`, rows...)
}
