package approvals

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/internal/audit"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

// pendingReread is the pause before a pending action's targets are tried again.
// It never fails for want of them, since they are read once more before it runs.
const pendingReread = 30 * time.Second

// errPolicyReplaced sends a worker back to assess the action under the new policy.
var errPolicyReplaced = errors.New("another policy was published")

var refusalChanged = &policy.Refusal{
	Code: api.CodeActionChanged, Reason: "The stored action no longer matches the digest taken when it was submitted.",
}

// finding is what a worker learned about an action outside any transaction.
type finding struct {
	seen   *models.Action
	policy *policy.Policy
	// run is nil for an action that names none.
	run    *models.Run
	limits policy.RunLimits
	// Exactly one of these is set.
	assessment *policy.Assessment
	refusal    *policy.Refusal
	unread     *policy.UnavailableError
}

// examine reads the action's targets afresh, and evaluates the policy in force.
func (w *Worker) examine(ctx context.Context, action *models.Action) (f finding, err error) {
	f.seen = action
	if f.policy, err = w.policyFor(ctx, action.Tool); err != nil {
		return f, err
	}
	proposal := proposalOf(action)
	if action.RunID != "" {
		if f.run, err = runNamed(w.db.Read(ctx), action.Agent, action.Run); err != nil {
			return f, err
		}
	}
	// The digest covers the run's name, so an action cannot be moved into a run that has a grant.
	if !intact(action) || (action.RunID != "" && (f.run == nil || f.run.ID != action.RunID)) {
		f.run, f.refusal = nil, refusalChanged
		return f, nil
	}
	if f.run != nil {
		proposal.Task, proposal.Narrowing = f.run.Task, f.run.Narrowing
	}
	f.limits = f.policy.RunLimits(action.Profile, proposal.Narrowing.Budget)
	f.assessment, err = f.policy.Assess(ctx, proposal, sharedReader{w.executor, w})
	if errors.As(err, &f.refusal) || errors.As(err, &f.unread) {
		err = ctx.Err() // A read that stopping cut short says nothing about the target.
	}
	return f, err
}

// conclude applies a finding in one transaction, and calls cleared if nothing
// stands in the action's way. A finding that events have overtaken is dropped.
func (w *Worker) conclude(ctx context.Context, f finding, cleared func(*change) error) (*models.Action, error) {
	var (
		publication *models.Answer[models.Publication]
		halt        func() (*policy.Refusal, error)
		mayRepeat   func(claims []string) (string, error)
	)
	first := prelude{locks: f.lock, reads: func(c *change) {
		publication, halt, mayRepeat = lastPublication(c.tx.DB), askHalt(c.tx.DB, f.seen), c.askRepeats(f.seen)
		if f.seen.Reviewed() {
			c.askVotes()
		}
	}}
	return w.changeAfter(ctx, f.seen.ID, audit.System, first, func(c *change) error {
		if inForce, err := w.policyOf(c.tx.DB, publication); err != nil {
			return err
		} else if !inForce.Same(f.policy) {
			return errPolicyReplaced
		}
		if err := c.expireIfLate(); err != nil || f.overtaken(c.action) {
			return err
		}
		refusal, err := halt()
		if refusal == nil && err == nil {
			refusal, err = c.restrain(f)
		}
		if err != nil {
			return err
		}
		if !intact(c.action) || c.action.ActionDigest != f.seen.ActionDigest {
			refusal = refusalChanged
		}
		c.action.Sensitive = lists.Union(c.action.Sensitive, f.policy.Handling(c.action.Tool).Sensitive)
		switch refusal = cmp.Or(refusal, f.refusal); {
		case refusal != nil:
			c.action.PolicyVersion = f.policy.Version
			return c.move(api.StatusDenied, cause{code: refusal.Code, detail: refusal.Reason})
		case f.unread != nil:
			return c.rereadLater(f.unread, w.timing.Reread)
		}
		if proceed, err := c.judge(f, mayRepeat); err != nil || !proceed {
			return err
		}
		return cleared(c)
	})
}

func (f finding) lock(tx *models.Tx) {
	tx.LockShared(policyLock)
	if f.assessment != nil {
		buckets := lists.Map(f.assessment.Buckets, func(bucket policy.Bucket) string { return bucket.Key })
		tx.Lock(append(buckets, f.budgetLocks()...)...)
	}
}

func (f finding) overtaken(now *models.Action) bool {
	return now.Status != f.seen.Status || now.Revision != f.seen.Revision || now.Lease != f.seen.Lease ||
		(f.unread != nil && now.ReadFailures != f.seen.ReadFailures) ||
		(now.Status == api.StatusPending && now.DueAt == 0)
}

func (c *change) rereadLater(unread *policy.UnavailableError, pauses []time.Duration) error {
	a := c.action
	switch {
	case a.Status == api.StatusPending:
		c.rest(c.now.Add(pendingReread))
		return nil
	case a.Lease == "" && c.now < a.BusyUntil:
		return nil // A repeated job came during the pause, and must not use up a try.
	case a.ReadFailures >= len(pauses):
		return c.move(api.StatusFailed, cause{code: api.CodeTargetUnavailable, detail: unread.Error()})
	}
	c.rest(c.now.Add(pauses[a.ReadFailures]))
	a.ReadFailures++
	return c.record(audit.TargetUnread, audit.Details{Attempt: a.ReadFailures}, &audit.Payload{Text: unread.Error()})
}
