package approvals

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/digest"
	"github.com/twokey/twokey/executor"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
	"github.com/twokey/twokey/policy/calls"
)

// evaluation is what a worker learned about an action outside any transaction.
type evaluation struct {
	seen   *models.Action
	policy *policy.Policy
	limits policy.RunLimits

	// Exactly one of these is set.
	assessment *policy.Assessment
	refusal    *calls.Refusal
	trouble    error // why it could not be assessed for now

	// These follow from the assessment.
	targetDigest, reviewDigest string
	claims                     []string
	// readAt is when the targets were read, if they come from the stored revision.
	readAt models.Instant
	// reviewed is what reviewers saw, if that has another digest.
	reviewed *calls.Facts
}

// evaluate holds an action against a policy. It reads the targets afresh, unless the action is pending.
func (w *Worker) evaluate(ctx context.Context, a *models.Action, inForce *policy.Policy) (e evaluation, err error) {
	e.seen = a
	if e.policy, err = w.member.PolicyFor(ctx, inForce, a.Tool); err != nil {
		return e, err
	}
	proposal := digest.Proposal(a)
	var run *models.Run
	if a.RunID != "" {
		if run, err = w.store.FindRun(ctx, a.Origin(), a.Run); err != nil {
			return e, err
		}
	}
	// The digest covers the run's name, so an action cannot be moved into a run that has a grant.
	if !digest.Intact(a) || (a.RunID != "" && (run == nil || run.ID != a.RunID)) {
		e.refusal = refusalChanged
		return e, nil
	}
	if run != nil {
		proposal.Task, proposal.Narrowing = run.Task, run.Narrowing
	}
	e.limits = e.policy.RunLimits(a.Profile, proposal.Narrowing.Budget)

	var assessment *policy.Assessment
	if a.Status == api.StatusPending {
		// A freeze that is on while a policy is published says nothing of the time at which the action will run.
		assessment, err = w.assessPending(ctx, &e, proposal.At(time.Time{}, a.ParkedAt.Time()))
	} else {
		proposal.Clock = w.store.Clock(ctx)
		assessment, err = e.policy.Assess(ctx, proposal, w.member.Reader())
	}
	if err := e.conclude(assessment, err, &w.timing); err != nil || e.assessment == nil {
		return e, cmp.Or(err, ctx.Err()) // A read that stopping cut short says nothing about the target.
	}
	if !a.Reviewed() || a.Status == api.StatusSubmitted || e.reviewDigest == a.ReviewDigest {
		return e, nil
	}
	revision, err := w.store.ReadRevision(ctx, a)
	if revision != nil {
		e.reviewed = &revision.Facts
	}
	return e, err
}

// conclude takes in what the policy's Assess returned. It returns an error that says nothing about the action.
func (e *evaluation) conclude(assessment *policy.Assessment, err error, timing *Timing) error {
	refusal, refused := errors.AsType[*calls.Refusal](err)
	_, unavailable := errors.AsType[*policy.UnavailableError](err)
	switch {
	case unavailable, refused && waitsOut(e.seen, refusal, timing):
		e.trouble = err
	case refused:
		e.refusal = refusal
	case err != nil:
		return err
	default:
		e.assessment, e.claims, e.targetDigest = assessment, digest.Claims(e.seen, assessment.Facts), digest.Target(assessment.Facts)
		e.reviewDigest = digest.ReviewOf(e.seen, e.seen.ActionDigest, e.targetDigest, assessment.Facts)
	}
	return nil
}

// assessPending goes by the facts that reviewers are looking at. The targets are read afresh before the action runs.
func (w *Worker) assessPending(ctx context.Context, e *evaluation, proposal policy.Proposal) (*policy.Assessment, error) {
	revision, err := w.store.ReadRevision(ctx, e.seen)
	if err != nil {
		return nil, err
	}
	reader := &storedReader{Reader: w.member.Reader(), turn: sync.OnceValue(w.reassessments.turn)}
	if revision != nil && w.store.GenuineRevision(revision) {
		reader.stored = revision.Facts.Targets
	}
	assessment, err := e.policy.Assess(ctx, proposal, reader)
	if refusal, refused := errors.AsType[*calls.Refusal](err); refused && refusal.Code == api.CodePolicyError && reader.recalled {
		// The policy may use a field that the target has gained since it was read.
		reader.stored, reader.recalled = nil, false
		assessment, err = e.policy.Assess(ctx, proposal, reader)
	}
	if err == nil && reader.recalled {
		e.readAt, assessment.Facts.Call.IfMatch = revision.ReadAt, revision.Facts.Call.IfMatch
	}
	return assessment, err
}

// storedReader answers from stored targets. It sends only the requests
// that those do not answer: a hook's, and that of a target whose definition has changed.
type storedReader struct {
	policy.Reader
	stored policy.Recall
	// turn is asked before the first request, and recalled is set once a stored target is used.
	turn     func() error
	recalled bool
}

func (r *storedReader) Read(ctx context.Context, request calls.Request) (calls.Document, error) {
	if document, err := r.stored.Read(ctx, request); err == nil {
		r.recalled = true
		return document, nil
	}
	if err := r.turn(); err != nil {
		return calls.Document{}, err
	}
	return r.Reader.Read(ctx, request)
}

// A worker sends requests for at most reassessRate pending actions a second, so that a new policy cannot flood a service.
const reassessRate = 4

// pacer spreads out the requests that are made for pending actions. No one waits in a slot for a turn.
type pacer struct{ allowed, queued *rate.Limiter }

func newPacer() pacer {
	return pacer{allowed: rate.NewLimiter(reassessRate, reassessRate), queued: rate.NewLimiter(reassessRate, 1)}
}

// turn returns nil, or an error that says when to come back. Each caller that is turned away is given a later time.
func (p pacer) turn() error {
	if p.allowed.Allow() {
		return nil
	}
	return &executor.BusyError{Cause: "other pending actions come first", RetryAfter: max(p.queued.Reserve().Delay(), time.Second/reassessRate)}
}
