package approvals

import (
	"slices"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/selection"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

// decide gives the action its place in the order of authorization, and the verdict that follows from it.
func (c *change) decide(assessment *policy.Assessment) (policy.Verdict, error) {
	if err := c.takePlace(assessment); err != nil {
		return policy.Verdict{}, err
	}
	return assessment.Decide(c.usageBefore(c.action.AuthorizedAt, assessment.Facts))
}

// usageBefore returns a function that totals the other actions up to a place in the order.
func (c *change) usageBefore(place models.Instant, facts policy.Facts) func(policy.Limit) (policy.Usage, error) {
	return func(limit policy.Limit) (policy.Usage, error) {
		var sums struct{ Count, High, Low int64 }
		err := store.InScope(c.tx.DB, limit.Scope).Joins("JOIN tallies ON tallies.action_id = actions.id").
			Where("bucket = ? AND tallies.authorized_at > ? AND tallies.authorized_at <= ?", limit.Bucket.Key, place.Add(-limit.Window), place).
			Where("currency = ? AND id <> ?", amountOf(facts).Currency, c.action.ID).
			Select(selection.Sums).Scan(&sums).Error
		// The cap keeps the total inside an int64, and is far above any limit.
		return policy.Usage{Count: sums.Count, Minor: min(sums.High, 1<<(62-selection.SumShift))<<selection.SumShift + sums.Low}, err
	}
}

// takePlace keeps the action's place, unless its amount or a bucket has changed.
// Those behind it were counted against the old ones, so it then goes to the back.
func (c *change) takePlace(assessment *policy.Assessment) error {
	a := c.action
	moved := a.Status == api.StatusSubmitted || amountOf(assessment.Facts) != api.Amount{Minor: a.AmountMinor, Currency: a.Currency}
	var stored []models.Tally
	if a.AuthorizedAt != 0 && (moved || len(assessment.Buckets) > 0) {
		if err := c.tx.Where("action_id = ?", a.ID).Find(&stored).Error; err != nil {
			return err
		}
	}
	missing := slices.DeleteFunc(slices.Clone(assessment.Buckets), func(bucket policy.Bucket) bool {
		return slices.ContainsFunc(stored, func(tally models.Tally) bool { return tally.Bucket == bucket.Key })
	})
	if !moved && len(missing) == 0 {
		return nil
	}
	a.AuthorizedAt, c.dirty = c.now, true
	if len(stored) > 0 {
		if err := c.tx.Where("action_id = ?", a.ID).Delete(&models.Tally{}).Error; err != nil {
			return err
		}
	}
	store.AddTallies(c.tx, a, assessment.Buckets...)
	return nil
}

func amountOf(facts policy.Facts) api.Amount {
	if facts.Amount == nil {
		return api.Amount{}
	}
	return *facts.Amount
}
