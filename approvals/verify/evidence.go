package verify

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/describe"
	"github.com/twokey/twokey/approvals/internal/digest"
	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/approvals/masking"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/approvals/votes"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/models"
)

// maxRefusals bounds the one kind of event that anyone with a credential can add at will.
const maxRefusals = 200

// Evidence is the record of how one action was decided, as of one moment. Sensitive values are masked throughout.
type Evidence struct {
	// Action holds only what the log vouches for.
	Action *models.Action
	// StructuredOutput is what the log has of an upstream's structured content.
	StructuredOutput []byte
	// Issuer and Client are those of the access token that it was submitted with, or empty.
	Issuer, Client string
	Revisions      []*RevisionEvidence
	// Events holds every event but the refused votes that Omitted counts. Of a payload, only the text is kept.
	Events  []audit.Record
	Omitted int
	// FailedCheck is what Twokey read when it ended the action, or nil.
	FailedCheck *describe.FailedCheck
	// Fault says how the stored rows disagree with the log, or is empty.
	Fault   string
	TakenAt time.Time
}

// RevisionEvidence is one revision: what was shown, who voted on it, and how it was checked again.
type RevisionEvidence struct {
	Number int
	// Shown is nil if the action was erased, or ended before policy had worked out its facts.
	Shown *models.Revision
	// Verdict is the event that first sent it to review or decided it, and Edit the one that began it. Either may be nil.
	Verdict, Edit *audit.Record
	Votes         []VoteEvidence
	Revalidations []audit.Record
}

// VoteEvidence is a vote with its events, which are nil if the log lacks them.
type VoteEvidence struct {
	votes.Cast
	Casting, Withdrawal *audit.Record
	// Signed is nil unless the vote has a passkey's signature.
	Signed *votes.Signed
}

// Evidence returns the record of an action that the caller may see.
func (s *Service) Evidence(ctx context.Context, caller auth.Caller, id string) (*Evidence, error) {
	now, err := s.store.DB.Now(ctx)
	if err != nil {
		return nil, err
	}
	e := &Evidence{TakenAt: now.Time()}
	var shown []*models.Revision
	var cast []votes.Cast
	var passkeys []models.Passkey
	var expected *expectedState
	err = s.store.DB.Snapshot(ctx, func(view *gorm.DB) (err error) {
		if e.Action, err = store.GetIn(view, caller, id); err != nil {
			return err
		}
		if err := view.Where("action_id = ?", id).Order("number").Find(&shown).Error; err != nil {
			return err
		}
		if cast, err = s.store.CastVotes(view, id); err != nil {
			return err
		}
		if passkeys, err = s.store.Passkeys(view, id); err != nil {
			return err
		}
		expected, err = s.loadEvents(view, e)
		return err
	})
	if err != nil {
		return nil, err
	}
	m := masking.Of(e.Action)
	shown = slices.DeleteFunc(shown, func(revision *models.Revision) bool { return !s.store.GenuineRevision(revision) })
	e.Action, e.Issuer, e.Client = expected.vouched(shown), expected.first.Details.Issuer, expected.first.Details.Client
	e.StructuredOutput = m.Document(expected.output.StructuredOutput)
	for i := range e.Events {
		e.Events[i].Payload.Text = m.Text(e.Events[i].Payload.Text)
		e.fileEvent(&e.Events[i])
	}
	for _, revision := range shown {
		revision.Arguments, revision.Facts = m.Arguments(revision.Arguments), masking.Facts(m, revision.Facts)
		e.revision(revision.Number).Shown = revision
	}
	for _, vote := range cast {
		vote.Comment = m.Text(vote.Comment)
		e.fileVote(vote, vote.CheckSignature(passkeys))
	}
	slices.SortFunc(e.Revisions, func(a, b *RevisionEvidence) int { return a.Number - b.Number })
	return e, nil
}

func (s *Service) loadEvents(view *gorm.DB, e *Evidence) (*expectedState, error) {
	expected, refusals := newExpectedState(e.Action), 0
	err := s.reconcile(view, []*expectedState{expected}, func(record audit.Record) {
		if facts := record.Payload.Facts; facts != nil && describe.EndedByCheck(record.Details.Status) {
			e.FailedCheck = &describe.FailedCheck{Facts: masking.Facts(masking.Of(e.Action), *facts), At: record.At}
		}
		if audit.Type(record.Type) == audit.VoteRefused {
			if refusals++; refusals > maxRefusals {
				e.Omitted++
				return
			}
		}
		record.Payload = audit.Payload{Text: record.Payload.Text}
		e.Events = append(e.Events, record)
	})
	if mismatch, ok := errors.AsType[*MismatchError](err); ok {
		e.Fault, err = mismatch.Cause, nil
	}
	return expected, err
}

func (e *Evidence) revision(number int) *RevisionEvidence {
	i := slices.IndexFunc(e.Revisions, func(r *RevisionEvidence) bool { return r.Number == number })
	if i < 0 {
		i, e.Revisions = len(e.Revisions), append(e.Revisions, &RevisionEvidence{Number: number})
	}
	return e.Revisions[i]
}

func (e *Evidence) fileEvent(record *audit.Record) {
	kind := audit.Type(record.Type)
	if kind == audit.Tampered {
		return
	}
	r := e.revision(record.Details.Revision)
	switch kind {
	case audit.Edited:
		r.Edit = record
	case audit.Reassessed, audit.Became(api.StatusRunning):
		r.Revalidations = append(r.Revalidations, *record)
	case audit.Became(api.StatusApproved):
		if r.Verdict == nil {
			r.Verdict = record
		}
	case audit.Became(api.StatusPending), audit.Became(api.StatusDenied), audit.Became(api.StatusStale):
		switch {
		case r.Verdict != nil:
			r.Revalidations = append(r.Revalidations, *record)
		case r.Number > 1 && r.Edit == nil:
			// The check that began this revision is the one that the last revision failed.
			previous := e.revision(r.Number - 1)
			previous.Revalidations = append(previous.Revalidations, *record)
		}
		// An allowed action can be sent to review at its last check, within the same revision.
		if r.Verdict == nil || (r.Verdict.Details.Status == api.StatusApproved && record.Details.Status == api.StatusPending) {
			r.Verdict = record
		}
	}
}

func (e *Evidence) fileVote(vote votes.Cast, signed *votes.Signed) {
	if signed != nil && !signed.Valid {
		e.Fault = cmp.Or(e.Fault, "the signature of the vote "+strconv.Quote(vote.ID)+" does not verify")
	}
	find := func(kind audit.Type) *audit.Record {
		for i, record := range e.Events {
			if audit.Type(record.Type) == kind && record.Details.VoteID == vote.ID {
				return &e.Events[i]
			}
		}
		return nil
	}
	r := e.revision(vote.Revision)
	r.Votes = append(r.Votes, VoteEvidence{
		Cast: vote, Casting: find(audit.VoteCast), Withdrawal: find(audit.VoteWithdrawn), Signed: signed,
	})
}

// vouched returns the action as its events and sealed revisions tell it, for the evidence page. It starts from nothing,
// so that a column which no event vouches for cannot be shown. It takes from the row only what it has checked.
func (st *expectedState) vouched(sealed []*models.Revision) *models.Action {
	row, first, moved := st.action, st.first, st.moved
	submission := cmp.Or(first.Payload.Submission, &api.Submission{})
	a := &models.Action{
		ID: row.ID, Agent: st.agent(), Owner: first.Details.Owner, Tool: first.Details.Tool,
		OnBehalfOf: submission.OnBehalfOf, Run: submission.Run, Reason: submission.Reason, Identity: first.Details.Identity,
		CreatedAt: models.InstantOf(first.At), TaintedBy: first.Details.TaintedBy, Sensitive: row.Sensitive,
		Status: st.last.Details.Status, Code: st.code, Revision: st.last.Details.Revision, Detail: moved.Payload.Text,
		AmountMinor: st.amount.Minor, Currency: st.amount.Currency, GrantID: moved.Details.GrantID,
		Terms:  models.Terms{Rules: moved.Details.Rules, Reasons: st.reasons, Findings: moved.Details.Findings, ByAgent: moved.Details.ByAgent},
		Output: st.output.Output, OutputTruncated: st.truncated, ErasedAt: st.erasedAt,
	}
	if a.Status.Done() {
		a.FinishedAt, a.DecidedBy = models.InstantOf(moved.At), st.endedBy()
	}
	if !st.held {
		a.RunBy = models.InstantOf(moved.Details.Deadline)
	}
	if started := st.started; started.ID != 0 {
		a.StartedAt = models.InstantOf(started.At)
		a.CallKey = cmp.Or(started.Details.IdempotencyKey, a.ID+"-"+strconv.Itoa(started.Details.Revision))
	}
	if st.erased != 0 {
		return a
	}
	// Older events do not say that an answer was cut off. To show it as whole would claim more than to take the row's word.
	a.OutputTruncated = a.OutputTruncated || row.OutputTruncated
	if digest.Action(row) == st.argued.Details.ActionDigest {
		a.Arguments = masking.Of(row).Arguments(row.Arguments)
	}
	if outputMatches(row, st.output) && referenceMatches(row, moved.Payload.Reference) {
		a.Reference = row.Reference
	}
	if shown := st.summarized(sealed); shown != nil {
		a.Summary = shown.Facts.Summary
		if len(a.Output) > 0 {
			a.Source = shown.Facts.Call.Source
		}
	}
	m := masking.Of(row) // The policy may have made an argument sensitive since the events were written.
	for _, text := range []*string{&a.OnBehalfOf, &a.Run, &a.Reason, &a.Summary, &a.Detail, &a.Reference, &a.Source} {
		*text = m.Text(*text)
	}
	a.IdentityAliases = lists.Map(first.Payload.Aliases, m.Text)
	a.Output, a.Terms.Reasons = m.Document(a.Output), masking.Reasons(m, a.Terms.Reasons)
	return a
}

// summarized returns the revision that gives the action its summary: the latest, unless an edit has come since.
func (st *expectedState) summarized(revisions []*models.Revision) *models.Revision {
	for _, revision := range slices.Backward(revisions) {
		if revision.ActionID == st.action.ID && revision.Number >= st.argued.Details.Revision {
			return revision
		}
	}
	return nil
}

// endedBy names the person or agent who gave the action its status, or is empty if Twokey did.
func (st *expectedState) endedBy() string {
	if st.moved.Actor == audit.System {
		return ""
	}
	return auth.ActorName(st.moved.Actor)
}

// agent names who submitted the action. Whatever no agent did is a request.
func (st *expectedState) agent() string {
	if name, ok := strings.CutPrefix(st.first.Actor, "agent:"); ok || st.first.ID == 0 {
		return name
	}
	return models.RequestAgent
}
