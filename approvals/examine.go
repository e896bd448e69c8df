package approvals

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/digest"
	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/approvals/masking"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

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
	trouble    error // why it could not be assessed for now

	// readAt is when the targets were read, if they come from the stored revision.
	readAt models.Instant
}

// examine evaluates the policy in force. It reads the targets afresh, unless the action is pending.
func (w *Worker) examine(ctx context.Context, action *models.Action) (f finding, err error) {
	f.seen = action
	if f.policy, err = w.member.PolicyFor(ctx, action.Tool); err != nil {
		return f, err
	}
	proposal := digest.Proposal(action)
	if action.RunID != "" {
		if f.run, err = store.RunNamed(w.store.DB.Read(ctx), action.Agent, action.Run); err != nil {
			return f, err
		}
	}
	// The digest covers the run's name, so an action cannot be moved into a run that has a grant.
	if !digest.Intact(action) || (action.RunID != "" && (f.run == nil || f.run.ID != action.RunID)) {
		f.run, f.refusal = nil, refusalChanged
		return f, nil
	}
	if f.run != nil {
		proposal.Task, proposal.Narrowing = f.run.Task, f.run.Narrowing
	}
	f.limits = f.policy.RunLimits(action.Profile, proposal.Narrowing.Budget)
	if action.Status == api.StatusPending {
		err = w.assessPending(ctx, &f, proposal)
	} else {
		f.assessment, err = f.policy.Assess(ctx, proposal, w.member.Reader())
	}
	refusal, refused := errors.AsType[*policy.Refusal](err)
	_, unavailable := errors.AsType[*policy.UnavailableError](err)
	switch {
	case unavailable, refused && w.waitsOut(action, refusal):
		f.trouble = err
	case refused:
		f.refusal = refusal
	default:
		return f, err
	}
	return f, ctx.Err() // A read that stopping cut short says nothing about the target.
}

// waitsOut reports whether a refusal may pass, and is no reason yet to throw away people's work. A service
// that is restarting can answer 404, or with a document on which expressions fail. A pending action outlasts
// that, since its last check is still to come. Any other is denied once the refusal has held for a few tries.
func (w *Worker) waitsOut(a *models.Action, refusal *policy.Refusal) bool {
	switch {
	case !a.Reviewed():
		return false
	case refusal.Trouble != nil:
		return true
	case refusal.Code != api.CodeTargetNotFound && refusal.Code != api.CodePolicyError:
		return false
	}
	return a.Status == api.StatusPending || a.Delay != masking.Storable(a, refusal.Reason) || a.ReadFailures <= len(w.timing.Reread)
}

// conclude applies a finding in one transaction, and calls cleared if nothing
// stands in the action's way. A finding that events have overtaken is dropped.
func (w *Worker) conclude(ctx context.Context, f finding, cleared func(*change) error) (*models.Action, error) {
	var (
		publication *models.Answer[models.Publication]
		askedHalt   func() (halt, error)
		past        func(claims []string) (precedents, error)
	)
	first := prelude{locks: f.lock, reads: func(c *change) {
		publication, askedHalt, past = store.LastPublication(c.tx.DB), askHalt(c.tx.DB, f.seen), c.askPrecedents(f)
		if f.seen.Reviewed() {
			c.askVotes()
		}
	}}
	return w.changeAfter(ctx, f.seen.ID, audit.System, first, func(c *change) error {
		if inForce, err := w.store.PolicyOf(c.tx.DB, publication); err != nil {
			return err
		} else if !inForce.Same(f.policy) {
			return errPolicyReplaced
		}
		if err := c.expireIfLate(); err != nil || f.overtaken(c.action) {
			return err
		}
		halted, err := askedHalt()
		if err != nil {
			return err
		}
		if halted.holds(c.action) {
			return c.holdFor(halted.pause)
		}
		refusal := halted.denies(c.action)
		if refusal == nil {
			if refusal, err = c.restrain(f); err != nil {
				return err
			}
		}
		if !digest.Intact(c.action) || c.action.ActionDigest != f.seen.ActionDigest {
			refusal = refusalChanged
		}
		c.action.Sensitive = lists.Union(c.action.Sensitive, f.policy.Handling(c.action.Tool).Sensitive)
		switch refusal = cmp.Or(refusal, f.refusal); {
		case refusal != nil:
			c.action.PolicyVersion = f.policy.Version
			if refusal.Code == api.CodePaused && f.assessment != nil {
				// Someone will want to know afterwards which requests the pause turned away.
				return c.deny(judgement{facts: f.assessment.Facts, readAt: c.now}, refusal)
			}
			return c.move(api.StatusDenied, cause{code: refusal.Code, detail: refusal.Reason, payload: audit.Payload{Facts: refusal.Facts}})
		case f.trouble != nil:
			return w.rereadLater(c, f.trouble)
		}
		if proceed, err := c.judge(f, past); err != nil || !proceed {
			return err
		}
		return cleared(c)
	})
}

func (f finding) lock(tx *models.Tx) {
	tx.LockShared(store.PolicyLock)
	if f.assessment != nil {
		buckets := lists.Map(f.assessment.Buckets, func(bucket policy.Bucket) string { return bucket.Key })
		names := slices.Concat(buckets, f.budgetLocks())
		if mustNotRepeat(f.seen, f.assessment.Once) {
			names = append(names, "repeats of "+f.seen.Fingerprint)
		}
		tx.Lock(names...)
	}
}

func (f finding) overtaken(now *models.Action) bool {
	return now.Status != f.seen.Status || now.Revision != f.seen.Revision || now.Lease != f.seen.Lease ||
		(f.trouble != nil && now.ReadFailures != f.seen.ReadFailures) ||
		(now.Status == api.StatusPending && now.DueAt == 0)
}
