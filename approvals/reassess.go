package approvals

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/executor"
	"github.com/twokey/twokey/policy"
)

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

// storedReader answers from the facts that reviewers are looking at. It sends only the requests
// that those do not answer: a hook's, and that of a target whose definition has changed.
type storedReader struct {
	policy.Reader
	stored policy.Recall
	// turn is asked before the first request, and recalled is set once a stored target is used.
	turn     func() error
	recalled bool
}

func (r *storedReader) Read(ctx context.Context, request policy.Request) (policy.Document, error) {
	if document, err := r.stored.Read(ctx, request); err == nil {
		r.recalled = true
		return document, nil
	}
	if err := r.turn(); err != nil {
		return policy.Document{}, err
	}
	return r.Reader.Read(ctx, request)
}

// assessPending holds a pending action against the policy in force. Its targets are read afresh before it runs.
func (w *Worker) assessPending(ctx context.Context, f *finding, proposal policy.Proposal) error {
	revision, err := store.Revision(w.store.DB.Read(ctx), f.seen.ID, f.seen.Revision)
	if err != nil {
		return err
	}
	reader := &storedReader{Reader: w.member.Reader(), turn: sync.OnceValue(w.reassessments.turn)}
	if revision != nil && w.store.GenuineRevision(revision) {
		reader.stored = revision.Facts.Targets
	}
	f.assessment, err = f.policy.Assess(ctx, proposal, reader)
	if refusal, refused := errors.AsType[*policy.Refusal](err); refused && refusal.Code == api.CodePolicyError && reader.recalled {
		// The policy may use a field that the target has gained since it was read.
		reader.stored, reader.recalled = nil, false
		f.assessment, err = f.policy.Assess(ctx, proposal, reader)
	}
	if err == nil && reader.recalled {
		f.readAt, f.assessment.Facts.Call.IfMatch = revision.ReadAt, revision.Facts.Call.IfMatch
	}
	return err
}
