package approvals

import (
	"context"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/digest"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
	"github.com/twokey/twokey/policy/calls"
)

// A request is an action whose tool is Twokey itself. Package requests stands in for its policy and its executor.
// Its effect is in the same database, so its last check, its effect and its result are one transaction.

// RequestLifetime is how long a request waits for a decision.
const RequestLifetime = 72 * time.Hour

// Finding is what a request would do now, and who may decide it.
type Finding struct {
	Facts calls.Facts
	Terms models.Terms
	// Refusal says why it can no longer be done, or is empty.
	Refusal string
}

// HandleRequests names what takes a request as far as it can go. Call it before the worker runs.
func (w *Worker) HandleRequests(process func(ctx context.Context, id string) error) {
	w.processRequest = process
}

// RequestTx gives commands to requests inside a caller's transaction. Call Committed once that has.
type RequestTx struct {
	Store *store.Store
	Tx    *models.Tx
	after []func()
}

// Committed lets go of the jobs and wake-ups.
func (r *RequestTx) Committed() {
	for _, release := range r.after {
		release()
	}
}

func (r *RequestTx) apply(request store.Request) (*models.Action, error) {
	results, release, err := r.Store.ApplyIn(r.Tx, request)
	if err != nil {
		return nil, err
	}
	r.after = append(r.after, release)
	return results[0].After, nil
}

// Ask stores a draft, and sends it to review.
func (r *RequestTx) Ask(actor string, draft *models.Action, found Finding) (*models.Action, error) {
	request := requestFor("", ask{byActor(actor), found})
	request.Draft = draft
	return r.apply(request)
}

// Check holds an open request against a fresh finding. If it comes back running, make the change and call Settle.
func (r *RequestTx) Check(id string, found Finding) (*models.Action, error) {
	return r.apply(requestFor(id, checkRequest{Finding: found}))
}

// Settle ends a running request. failure is empty if the change was made.
func (r *RequestTx) Settle(id string, handover *models.Handover, failure string) (*models.Action, error) {
	return r.apply(requestFor(id, settleRequest{handover: handover, failure: failure}))
}

// Close notes that a rejected request needs no more work.
func (r *RequestTx) Close(id string) error {
	_, err := r.apply(requestFor(id, closeRequest{}))
	return err
}

// Collect notes that a request's secret has been made, which it never is again.
func (r *RequestTx) Collect(actor, id string) (*models.Action, error) {
	return r.apply(requestFor(id, collectSecret{byActor(actor)}))
}

type ask struct {
	byActor
	Finding
}

func (c ask) decide(d *decision) error {
	d.nameDraft()
	d.recordSubmission(audit.Details{})
	d.actor = audit.System
	d.park(d.judgementOf(c.Finding), api.CodeApprovalRequired)
	return nil
}

func (d *decision) judgementOf(found Finding) judgement {
	d.Action.Terms = found.Terms
	e := &evaluation{
		seen: d.Action.Clone(), assessment: &policy.Assessment{Facts: found.Facts},
		targetDigest: digest.Target(found.Facts), reviewDigest: digest.Review(d.Action, found.Facts),
	}
	return judgement{evaluation: e, Verdict: policy.Verdict{Expires: RequestLifetime}}
}

// checkRequest is check for a request. No pause, budget or rule of the policy bears on it.
type checkRequest struct {
	bySystem
	Finding
}

func (checkRequest) needs(store.State, models.Instant) store.Needs {
	return store.Needs{Votes: true, Grants: true}
}

func (c checkRequest) decide(d *decision) error {
	a := d.Action
	d.expireIfLate()
	switch {
	case a.Status != api.StatusPending && a.Status != api.StatusApproved:
		return nil
	case !digest.Intact(a):
		d.move(api.StatusDenied, cause{code: refusalChanged.Code, detail: refusalChanged.Reason})
		return nil
	case c.Refusal != "":
		d.move(api.StatusDenied, cause{code: api.CodeRequirementFailed, detail: c.Refusal})
		return nil
	}
	switch j := d.judgementOf(c.Finding); {
	case j.reviewDigest != a.ReviewDigest:
		d.reviewAgain(j)
	case d.keepVotes(j):
		if a.Status == api.StatusPending {
			d.move(api.StatusApproved, cause{})
		}
		d.start(c.Facts, "", 0)
	}
	return nil
}

type settleRequest struct {
	bySystem
	handover *models.Handover
	failure  string
}

func (c settleRequest) decide(d *decision) error {
	if c.failure != "" {
		d.move(api.StatusFailed, cause{code: api.CodeToolError, detail: c.failure})
		return nil
	}
	d.Action.Terms.Handover = c.handover
	d.move(api.StatusSucceeded, cause{})
	return nil
}

type closeRequest struct{ bySystem }

func (closeRequest) decide(d *decision) error {
	d.deferUntil(0)
	return nil
}

type collectSecret struct{ byActor }

func (collectSecret) decide(d *decision) error {
	d.require(d.Action.Terms.Handover != nil, "it has no secret to collect")
	d.Action.Terms.Handover = nil
	d.record(audit.Collected, audit.Details{}, nil)
	return nil
}
