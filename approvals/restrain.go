package approvals

import (
	"fmt"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/selection"
	"github.com/twokey/twokey/approvals/internal/words"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

// restrain returns why the action's run may not take this step, or nil. It is asked only until
// the action is first authorized, so nothing that people have approved fails for want of budget.
func (c *change) restrain(f finding) (*policy.Refusal, error) {
	switch {
	case c.action.AuthorizedAt != 0, f.run == nil && f.limits.RunsPerHour == 0:
		return nil, nil
	case f.run == nil:
		return &policy.Refusal{Code: api.CodeRunRequired, Reason: "This agent works within budgets, so every action must name its run."}, nil
	}
	for _, check := range []func(finding) (*policy.Refusal, error){c.justRejected, c.overBudget, c.looping} {
		if refusal, err := check(f); refusal != nil || err != nil {
			return refusal, err
		}
	}
	return nil, nil
}

func (c *change) justRejected(f finding) (*policy.Refusal, error) {
	a := c.action
	rejected, err := models.Find[models.Action](selection.Brief(store.InRun(c.tx.DB, a.RunID)).
		Where("? AND status = ? AND finished_at > ?", store.TwinOf(a), api.StatusRejected, c.now.Add(-f.limits.AfterRejection)).Order("id DESC"))
	if rejected == nil {
		return nil, err
	}
	// Whoever erases the comment either has done so by now, or waits and then finds this copy of it.
	c.tx.LockShared(commentLock(rejected.ID))
	if rejected.Detail, err = models.Values[string](c.tx.DB, "SELECT detail FROM actions WHERE id = ?", rejected.ID).One(); err != nil {
		return nil, err
	}
	return &policy.Refusal{Code: api.CodeAlreadyRejected, Reason: words.QuoteRejection(rejected)}, nil
}

func commentLock(rejectedID string) string { return "comment on " + rejectedID }

// looping counts the same call since the run last made progress, which is a successful write
// that it had not made before. So editing and testing can go on, and going round in a circle cannot.
func (c *change) looping(f finding) (*policy.Refusal, error) {
	a, most := c.action, f.limits.Repeats
	if most == nil {
		return nil, nil
	}
	progress := store.InRun(c.tx.DB, a.RunID).Select("MIN(step) AS step").
		Where("step < ? AND status = ? AND tool IN ? AND fingerprint <> ?", a.Step, api.StatusSucceeded, f.policy.Writers(), a.Fingerprint).
		Group("fingerprint")
	var earlier int64
	err := store.InRun(c.tx.DB, a.RunID).Where("fingerprint = ? AND step < ?", a.Fingerprint, a.Step).
		Where("step > (SELECT COALESCE(MAX(step), 0) FROM (?) AS progress)", progress).Count(&earlier).Error
	if err != nil || earlier < *most {
		return nil, err
	}
	reason := fmt.Sprintf("The run keeps making this same call, and its limit for repeats is %d.", *most)
	return &policy.Refusal{Code: api.CodeLoopDetected, Reason: reason}, nil
}
